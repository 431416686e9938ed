"""timeout, retry, rate, key and resource."""

import gc
import itertools
import weakref
from collections import Counter
from contextlib import asynccontextmanager, suppress

import pytest
import trio

import chanflow as cf
from tests.helpers import (
    Boom,
    Gauge,
    echo,
    measuring_memory,
    notes,
    run_virtually,
    sleeper,
    until_error,
)


async def test_the_timeout_leaves_out_queueing(autojump_clock):
    flow = cf.source(range(20)).map(sleeper(0.3), workers=2, timeout=1, rate=cf.Rate(1, 5))
    assert await flow.collect() == list(range(20))


async def test_the_timeout_is_for_each_attempt(autojump_clock):
    flow = cf.source([1]).map(sleeper(9), timeout=1, retry=cf.Retry(3, backoff=lambda n: n))
    _, error = await until_error(flow)
    assert isinstance(error, trio.TooSlowError) and "after 3 attempts" in notes(error)
    assert trio.current_time() == 3 + 1 + 2


def test_backoff_doubles_with_jitter_up_to_a_cap_and_replays():
    async def main():
        times = []

        def fail(item):
            times.append(trio.current_time())
            raise Boom

        await until_error(cf.source([1]).map(fail, retry=cf.Retry(13)))
        return [after - before for before, after in itertools.pairwise(times)]

    waits = run_virtually(main)
    shares = [wait / min(0.1 * 2**n, 30) for n, wait in enumerate(waits)]
    assert len(set(shares)) == 12 and all(0.5 <= share <= 1 for share in shares)
    assert waits == run_virtually(main)


async def test_only_the_named_errors_are_retried_and_order_holds(autojump_clock):
    calls = []

    def flaky(item):
        calls.append(item)
        if item == "bad" or calls.count(item) == 1:
            raise (Boom if item == "bad" else OSError)()
        return item

    flow = cf.source(["a", "b", "bad"]).map(flaky, retry=cf.Retry(5, OSError))
    assert (await until_error(flow))[0] == ["a", "b"]
    assert calls == ["a", "a", "b", "b", "bad"]


async def test_a_backlog_and_retries_never_exceed_a_shared_rate(mock_clock):
    mock_clock.autojump_threshold = 0
    starts, attempts = [], Counter()

    async def call(item):
        starts.append(trio.current_time())
        attempts[item] += 1
        if len(starts) == 12:
            mock_clock.jump(30)  # the whole loop stalls
        if attempts[item] == 1 and item % 3 == 0:
            raise Boom

    options = {"workers": 30, "rate": cf.Rate(5, 0.7), "retry": cf.Retry(2)}
    flows = [cf.source(range(start, 100, 2)).map(call, **options) for start in (0, 1)]
    await cf.merge(*flows).collect()
    assert len(starts) == 134
    assert all(later - first >= 0.7 for first, later in zip(starts, starts[5:], strict=False))
    assert starts[-1] < 30 + 134 / 5 * 0.7 + 1


async def test_a_throttled_key_does_not_hold_the_others_up(autojump_clock):
    async def stamp(item):
        return item, trio.current_time()

    flow = cf.source("aaaaaaaab").map(stamp, workers=3, rate=cf.Rate(1, key=str))
    assert await flow.collect() == [*(("a", time) for time in range(8)), ("b", 0)]


async def test_a_rate_forgets_idle_keys(autojump_clock):
    with measuring_memory() as memory:
        rate = cf.Rate(1, key=int)
        await cf.source(range(5000)).for_each(sleeper(0.1), rate=rate)
    assert memory.kept < 300_000


async def test_equal_keys_run_in_order_and_a_hot_key_lets_others_pass(autojump_clock):
    log, running = [], Counter()

    async def work(item):
        running[item[0]] += 1
        assert running[item[0]] == 1
        await trio.sleep(1)
        running[item[0]] -= 1
        log.append((item, trio.current_time()))

    items = [("hot", n) for n in range(30)] + [("cold", 0), ("warm", 0)]
    await cf.source(items).for_each(work, workers=3, key=lambda item: item[0])
    assert [item for item, _ in log if item[0] == "hot"] == items[:30]
    assert dict(log)["cold", 0] == dict(log)["warm", 0] == 1


@pytest.mark.parametrize("options", [{"key": abs}, {"rate": cf.Rate(99, key=abs)}])
async def test_a_key_functions_error_is_that_items_failure(options):
    failures = []
    flow = cf.source([1, "x", 2]).map(echo, workers=2, on_error=failures.append, **options)
    assert await flow.collect() == [1, 2]
    assert [failure.item for failure in failures] == ["x"]


@pytest.mark.parametrize("end", ["exhausted", "early", "failed"])
async def test_each_worker_enters_and_exits_one_resource(end, autojump_clock):
    resources, used = Gauge(), set()

    @asynccontextmanager
    async def connect():
        with resources:
            try:
                yield resources.total
            finally:
                with trio.fail_after(5):
                    await trio.sleep(1)
                closed.append(True)

    async def query(connection, item):
        used.add(connection)
        await trio.sleep(1)
        return 1 / (item - 20) if end == "failed" else item

    closed = []
    flow = cf.source(range(30)).map(query, workers=3, resource=connect)
    await until_error(flow.take(5) if end == "early" else flow)
    assert (used, resources.now, len(closed)) == ({1, 2, 3}, 0, 3)


@pytest.mark.parametrize("when", ["enter", "exit"])
async def test_a_resources_error_comes_out_bare(when):
    @asynccontextmanager
    async def connect():
        if when == "exit":
            yield
        raise Boom

    flow = cf.source([1]).map(lambda _, item: echo(item), workers=3, resource=connect)
    results, error = await until_error(flow)
    assert isinstance(error, Boom) and results == ([1] if when == "exit" else [])


async def test_a_resource_cannot_swallow_a_cancellation(autojump_clock):
    @asynccontextmanager
    async def careless():
        with suppress(BaseException):
            yield

    flow = cf.source(range(9)).map(lambda _, item: sleeper(item)(item), resource=careless)
    assert await flow.take(1).collect() == [0]


async def test_no_item_starts_after_the_consumer_has_left(autojump_clock):
    async def work(item):
        assert not left
        await trio.sleep(1)

    for _ in range(20):
        left = False
        async with cf.source(range(99)).map(work, workers=8, window=8).open() as run:
            await run.receive()
            left = True
        assert run.statistics().stages[1].failed == 0


async def test_keyed_generators_survive_a_shrinking_pool(autojump_clock):
    class Swing:
        def scaler(self, minimum, maximum):
            sizes = itertools.cycle([3, 1, 1, 2, 1])
            return lambda sample: cf.Resize(next(sizes), "swing")

    async def repeat(item):
        for _ in range(5):
            await trio.sleep(0.07)
            yield item

    items = [0, 0, 1, 2, 0, 0, 3, 1, 1] * 5
    flow = cf.source(items, capacity=1).flat_map(repeat, key=int, workers=cf.Auto(1, 3, Swing()))
    with trio.fail_after(1000):
        assert await flow.collect() == [item for item in items for _ in range(5)]


def refuse(item):
    raise ValueError


async def refuse_later(item):
    await trio.lowlevel.checkpoint()
    raise ValueError


@pytest.mark.parametrize("retry", [None, cf.Retry(2, backoff=0)], ids=["once", "retried"])
@pytest.mark.parametrize(
    ("fn", "options"),
    [
        (refuse, {}),
        (refuse_later, {}),
        (refuse_later, {"workers": 2}),
        (refuse_later, {"timeout": 9}),
        (refuse, {"run_in": "thread"}),
        (refuse, {"run_in": "thread", "rate": cf.Rate(10**6)}),
        (int, {"run_in": "process"}),
        (int, {"run_in": "process", "timeout": 9}),
    ],
)
async def test_failed_items_need_no_garbage_collection(fn, options, retry):
    alive = weakref.WeakSet()

    def items():
        for number in range(500):
            alive.add(item := frozenset([number]))
            yield item

    gc.disable()
    try:
        await cf.source(items()).map(fn, on_error=id, retry=retry, **options).collect()
        assert len(alive) <= 200
    finally:
        gc.enable()


async def test_several_rates_and_weights_hold_at_once(autojump_clock):
    starts = []

    async def stamp(item):
        starts.append((trio.current_time(), item))

    rates = [cf.Rate(3), cf.Rate(20, 5, weigh=abs), cf.Rate(1, 0.5, key=lambda item: item % 2)]
    await cf.source([1, 9, 4, 0, 20, 2, 2, 7] * 10).for_each(stamp, workers=6, rate=rates)

    def within(seconds, start):
        return [item for when, item in starts if start <= when < start + seconds - 1e-6]

    for start, item in starts:
        assert len(within(1, start)) <= 3 and sum(within(5, start)) <= 20
        assert sum(each % 2 == item % 2 for each in within(0.5, start)) == 1
    assert len(starts) == 80 and trio.current_time() < 1.6 * 450 / 4


async def test_an_item_that_outweighs_its_rate_fails():
    _, error = await until_error(cf.source([3]).map(trio.sleep, rate=cf.Rate(2, weigh=abs)))
    assert "could never start" in str(error)


async def test_per_key_calls_start_in_order(autojump_clock):
    starts = []

    async def work(item):
        starts.append((trio.current_time(), item))
        await trio.sleep(1)

    await cf.source("aAbaAaB").for_each(work, workers=9, key=str.lower, per_key=2)
    by_time = [sorted(item for when, item in starts if when == second) for second in range(3)]
    assert by_time == [["A", "B", "a", "b"], ["A", "a"], ["a"]]


@pytest.mark.parametrize("errors", [Boom, lambda error: type(error) is Boom])
async def test_retry_looks_inside_a_group_of_one(errors, autojump_clock):
    raised = [KeyError(), Boom(), Boom()]

    async def call(item):
        async with trio.open_nursery():
            raise raised.pop()

    _, error = await until_error(cf.source([1]).map(call, retry=cf.Retry(9, errors)))
    assert type(error.exceptions[0]) is KeyError


@pytest.mark.parametrize(
    "options",
    [
        {"retry": cf.Retry(2, backoff=lambda: 1)},
        {"retry": cf.Retry(2, lambda: True)},
        {"retry": cf.Retry(2), "refusal": lambda error: "yes"},
    ],
)
async def test_a_mistake_in_judging_an_error_fails_the_run(options):
    _, error = await until_error(cf.source([1]).map(refuse_later, on_error=id, **options))
    assert type(error) is TypeError and type(error.__context__) is ValueError
