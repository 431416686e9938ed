"""``key`` and ``per_key`` on a service."""

from collections import Counter, defaultdict
from contextlib import suppress
from operator import itemgetter

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import chanflow as cf
from tests.helpers import Gauge, echo, measuring_memory, run_virtually, start

tenant = itemgetter(0)


async def sleep(request):
    await trio.sleep(request[1])


async def test_a_hog_leaves_workers_for_others_even_with_the_queue_full(autojump_clock):
    options = {"workers": 4, "capacity": 10, "key": tenant, "per_key": 2}
    async with cf.open_service(sleep, **options) as service, trio.open_nursery() as nursery:
        hogs = [await start(nursery, service.call, ("hog", 60)) for _ in range(15)]
        await service.call(("quiet", 1))
        assert trio.current_time() == 1
    assert Counter(hog.ended_at for hog in hogs) == {0: 3} | {60 * n: 2 for n in range(1, 7)}


async def test_an_error_in_the_key_reaches_only_its_caller():
    async with cf.open_service(echo, key=tenant) as service:
        with pytest.raises(TypeError, match="unhashable"):
            await service.call([[]])
        assert await service.call("ok") == "ok"
    with pytest.raises(ValueError, match="needs key="):
        async with cf.open_service(echo, per_key=2):
            pass


async def test_keys_that_are_done_with_are_forgotten():
    async with cf.open_service(echo, key=str) as service:
        with measuring_memory() as memory:
            for number in range(10_000):
                await service.call(number)
    assert memory.kept < 100_000


@given(
    calls=st.lists(
        st.tuples(st.sampled_from("abc"), st.integers(1, 4), st.integers(0, 5), st.integers(1, 30)),
        max_size=25,
    ),
    workers=st.integers(1, 4),
    per_key=st.integers(1, 2),
    capacity=st.sampled_from([0, 2, 99]),
    overflow=st.sampled_from([cf.Reject(), cf.Block(), cf.DropOldest(), cf.DropNewest(1)]),
    order=st.sampled_from([cf.Fifo(), cf.Priority(itemgetter(1)), cf.RoundRobin(tenant)]),
    max_age=st.sampled_from([None, 3]),
)
def test_no_key_is_over_its_limit_and_no_worker_idles_needlessly(calls, workers, **options):
    running, waiting, per_key = defaultdict(Gauge), Counter(), options["per_key"]

    async def handler(request):
        with running[tenant(request)]:
            await sleep(request)

    async def call(service, request):
        await trio.sleep(request[2])
        waiting[tenant(request)] += 1
        with trio.move_on_after(request[3]), suppress(cf.Overloaded):
            await service.call(request)
        waiting[tenant(request)] -= 1

    async def main():
        async with cf.open_service(handler, workers, key=tenant, **options) as service:
            async with trio.open_nursery() as nursery:
                for request in calls:
                    nursery.start_soon(call, service, request)
                for second in range(36):
                    await trio.sleep_until(second + 0.5)
                    could_run = sum(min(per_key, count) for count in waiting.values())
                    assert sum(each.now for each in running.values()) == min(workers, could_run)
            statistics = service.statistics()
        assert (statistics.calls, statistics.waiting) == (len(calls), 0)

    run_virtually(main)
    assert all(each.peak <= per_key for each in running.values())
