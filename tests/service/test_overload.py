import itertools
import random
from contextlib import asynccontextmanager

import pytest
import trio

import chanflow as cf
from tests.service.overload import WORKERS, chanflow_service, goodput, simulate


@pytest.mark.parametrize("load", [2, 10])
def test_it_keeps_doing_useful_work(load):
    assert goodput(chanflow_service, load, seed=0) >= 0.9


def test_it_recovers_within_one_deadline():
    calls = simulate(chanflow_service, [(3, 100), (0.5, 100)], seed=0)
    assert not all(answered for asked, answered in calls if asked < 100)
    assert all(answered for asked, answered in calls if asked > 107)


async def test_a_hot_tenant_does_not_degrade_a_quiet_one(autojump_clock):
    async def handler(tenant):
        await trio.sleep(0.1)
        return "full"

    async def call(tenant):
        asked = trio.current_time()
        replies[tenant].append((await service.call(tenant), trio.current_time() - asked))

    replies = {"hot": [], "quiet": []}
    fairness = {"limits": [cf.Limit(32, cf.Reject(), key=str)], "order": cf.RoundRobin(str)}
    async with (
        cf.open_service(handler, fallback=lambda _: "degraded", **fairness) as service,
        trio.open_nursery() as nursery,
    ):
        for tenant in itertools.islice(itertools.cycle(["hot"] * 80 + ["quiet"]), 81 * 50):
            nursery.start_soon(call, tenant)
            await trio.sleep(0.0025)
    assert {reply for reply, _ in replies["hot"]} == {"full", "degraded"}
    assert [reply for reply, _ in replies["quiet"]] == ["full"] * 50
    assert max(seconds for _, seconds in replies["quiet"]) < 0.21  # its own call, and one more


@pytest.mark.parametrize("slow", [2, 0.9])
async def test_a_few_slow_calls_get_no_request_turned_away(slow, autojump_clock):
    async def call(seconds):
        with trio.move_on_after(1):
            await service.call(seconds)

    rng, mean = random.Random(0), 0.98 * 0.01 + 0.02 * min(1, slow)
    async with cf.open_service(trio.sleep) as service, trio.open_nursery() as nursery:
        for _ in range(8000):
            await trio.sleep(rng.expovariate(0.4 * 4 / mean))
            nursery.start_soon(call, slow if rng.random() < 0.02 else 0.01)
    statistics = service.statistics()
    assert statistics.deadline == 0 and statistics.queue.peak_buffer_used > 9


async def test_a_tenant_with_quick_calls_does_not_pay_for_a_hogs(autojump_clock):
    async def handler(tenant):
        await trio.sleep(60 if tenant == "hog" else 0.1)

    async def quiet():
        with trio.fail_after(1):
            await service.call("quiet")

    async with (
        cf.open_service(handler, key=str, per_key=2) as service,
        trio.open_nursery() as nursery,
    ):
        await quiet()
        for _ in range(40):
            nursery.start_soon(service.call, "hog")
        await trio.sleep(600.5)
        for _ in range(6):
            nursery.start_soon(quiet)
    assert service.statistics().completed == 47


@pytest.mark.parametrize("load", [2, 10])
def test_a_key_that_is_overloaded_keeps_doing_useful_work(load):
    @asynccontextmanager
    async def keyed(handler):
        async with cf.open_service(handler, 9, key=str, per_key=WORKERS) as service:
            yield service.call

    assert goodput(keyed, load, seed=0, length=150) >= 0.9


async def test_a_slow_spell_is_soon_forgotten(autojump_clock):
    async def call():
        with trio.fail_after(1):
            await service.call(0.05)

    async with cf.open_service(trio.sleep, 1) as service, trio.open_nursery() as nursery:
        for seconds in [5] * 200 + [0.05] * 3:
            await service.call(seconds)
        for _ in range(10):
            nursery.start_soon(call)
    assert service.statistics().completed == 213
