"""Items wait where the user put the waiting."""

import itertools
from contextlib import suppress

import pytest
import trio

import chanflow as cf
from tests.helpers import Drops, Gauge, echo, filled, relay, sleeper, stage

MAX_AGE = 2
CALL = 1


async def stamps():
    while True:
        await trio.sleep(0.03)
        yield trio.current_time()


async def once(item):
    yield item


STAGES = {
    "nothing": lambda flow: flow,
    "sync": lambda flow: flow.map(float).filter(lambda _: True).take(10**6),
    "async": lambda flow: flow.map(echo).map(echo),
    "lambda": lambda flow: flow.map(lambda item: echo(item)),
    "pool": lambda flow: flow.map(echo, workers=3),
    "unordered": lambda flow: flow.map(echo, workers=3, ordered=False),
    "generators": lambda flow: flow.flat_map(once).flat_map(once, workers=2),
    "expand": lambda flow: flow.expand(lambda item, add: item),
    "batch": lambda flow: flow.batch(8).map(min),
    "timed batch": lambda flow: flow.map(echo).batch(8, within=0.01).map(min),
    "through": lambda flow: flow.through(relay),
    "merge": lambda flow: cf.merge(flow, cf.source([])),
}


async def iterating(flow, slow):
    async with flow.open() as run:
        async for item in run:
            await slow(item)


async def selecting(flow, slow):
    async with flow.open() as run:
        async for _, item in cf.Selector({"run": run}):
            await slow(item)


async def polling(flow, slow):
    async with flow.open() as run:
        while True:
            with suppress(trio.WouldBlock):
                await slow(run.receive_nowait())
            await trio.sleep(0.001)


async def into(flow, slow):
    tx, rx = cf.open_chain(0)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(flow.into, tx)
        async for item in rx:
            await slow(item)


async def nested(flow, slow):
    async with flow.open() as run:
        await cf.source(run).for_each(slow, workers=2)


ENDS = {
    "for_each": lambda flow, slow: flow.for_each(slow),
    "workers": lambda flow, slow: flow.for_each(slow, workers=2),
    "key": lambda flow, slow: flow.for_each(slow, workers=4, key=bool),
    "rate": lambda flow, slow: flow.for_each(slow, workers=8, rate=cf.Rate(1)),
    "iterating": iterating,
    "selecting": selecting,
    "polling": polling,
    "into": into,
    "nested": nested,
}


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("between", STAGES)
@pytest.mark.parametrize("as_buffer", [False, True])
@pytest.mark.slow
async def test_an_item_starts_within_its_age_limit(as_buffer, between, end, autojump_clock):
    async def slow(stamp):
        ages.append(trio.current_time() - stamp)
        await trio.sleep(CALL)

    ages = []
    with trio.move_on_after(20):
        async with trio.open_nursery() as nursery:
            if as_buffer:
                flow = cf.source(stamps()).buffer(500, max_age=MAX_AGE)
            else:
                tx, rx = cf.open_chain(500, max_age=MAX_AGE)
                nursery.start_soon(cf.source(stamps()).into, tx)
                flow = cf.source(rx)
            await ENDS[end](STAGES[between](flow), slow)
    assert len(ages) >= 10
    calls = 2 if between == "through" and end in ("key", "rate", "into") else 1  # each holds one
    assert max(ages) <= MAX_AGE + calls * CALL + 0.02


@pytest.mark.parametrize("between", ["nothing", "sync", "async", "lambda"])
async def test_an_urgent_item_overtakes_all_that_wait(between, autojump_clock):
    async def handle(item):
        handled.append(item)
        await trio.sleep(1)
        if item == 3:
            with tx:
                tx.send_nowait(0)

    handled = []
    tx, rx = filled(range(1, 7), order=cf.Priority(int))
    await iterating(STAGES[between](cf.source(rx)), handle)
    assert handled == [1, 2, 3, 0, 4, 5, 6]


async def instant(item):
    return item


@pytest.mark.parametrize(
    "build",
    [
        *(STAGES[name] for name in ("nothing", "sync", "through", "merge", "expand", "generators")),
        lambda flow: flow.map(instant, workers=4).map(instant, timeout=5),
        lambda flow: flow.map(abs).map(instant, workers=cf.Auto(1, 8), retry=cf.Retry(2)),
    ],
)
@pytest.mark.parametrize("capacity", [1, 16])
async def test_a_quick_consumer_loses_nothing_from_a_lossy_buffer(build, capacity, mock_clock):
    flow = cf.source(range(1000)).buffer(capacity, cf.DropOldest(), on_drop=(drops := Drops()))
    async with build(flow).open() as run:
        assert len([item async for item in run]) == 1000
    assert len(await build(flow).collect()) == 1000 and drops == []


async def test_an_item_waits_for_a_rate_in_its_chain(autojump_clock):
    async def stamp(item):
        return trio.current_time() - item

    tx, rx = cf.open_chain(99, max_age=1)
    flow = cf.source(rx).map(stamp, workers=3, rate=cf.Rate(1, 10))
    async with flow.open() as run, trio.open_nursery() as nursery:
        nursery.start_soon(cf.source(stamps()).into, tx)
        ages = [await run.receive() for _ in range(4)]
        nursery.cancel_scope.cancel()
    assert max(ages) <= 1 and trio.current_time() == pytest.approx(30.03)


@pytest.mark.parametrize("workers", [1, 4, cf.Auto(1, 50)])
@pytest.mark.parametrize("order", [cf.Fifo(), cf.Priority(int)])
async def test_a_list_fills_while_the_sink_is_busy(order, workers, autojump_clock):
    flow = cf.source(filled(range(2000), close=True, order=order)[1])
    await flow.map(sleeper(0.009), workers=workers).batch(100, within=0.05).for_each(sleeper(1))
    assert trio.current_time() <= 28


async def test_a_quick_pool_widens_again_when_a_call_turns_slow(autojump_clock):
    flow = cf.source(filled([0, 0, 0, 50, 1, 1], close=True, max_age=999)[1])
    async with flow.map(trio.sleep, workers=3, ordered=False).open() as run:
        for _ in range(5):
            await run.receive()
            await trio.sleep(1)
    assert trio.current_time() < 10


@pytest.mark.parametrize("workers", [1, 4])
async def test_slow_stages_still_overlap(workers, autojump_clock):
    flow = cf.source(filled(range(40), close=True, order=cf.Priority(int))[1])
    await flow.map(sleeper(1), workers=workers).for_each(sleeper(1), workers=workers)
    assert trio.current_time() <= 40 / workers + 2


async def test_a_plain_buffer_allows_read_ahead_again(autojump_clock):
    tx, rx = filled(range(100), max_age=99)
    async with cf.source(rx).buffer(10).map(sleeper(5)).open():
        await trio.sleep(1)
        assert 11 <= tx.statistics().delivered <= 12


async def test_auto_sees_what_waits_in_a_strict_chain(autojump_clock):
    flow = cf.source(filled(range(5000), close=True, order=cf.Priority(int))[1]).map(abs)
    statistics = await flow.for_each(sleeper(0.1), workers=cf.Auto(1, 50))
    assert stage(statistics, "sleep").workers > 30 and trio.current_time() < 20


@pytest.mark.parametrize("options", [{}, {"workers": 4}, {"workers": cf.Auto(4, 4)}])
@pytest.mark.parametrize("within", [None, 0.01])
async def test_few_lists_are_in_flight_past_a_batch(options, within, autojump_clock):
    source = itertools.count()
    with trio.move_on_after(0.5):
        await cf.source(source).batch(50, within=within).for_each(sleeper(1), **options)
    assert next(source) <= (700 if options else 500)


@pytest.mark.parametrize("weigh", [None, lambda _: 3])
@pytest.mark.parametrize("strict", [{}, {"max_age": 2}])
async def test_under_load_lists_come_out_full(weigh, strict, autojump_clock):
    async def arrivals():
        for item in range(20_000):
            await trio.sleep(0.003)
            yield item

    async def store(batch):
        sizes.append(len(batch))
        await trio.sleep(1)

    sizes = []
    flow = cf.source(arrivals()).buffer(500, **strict).batch(100, within=0.01, weigh=weigh)
    with trio.move_on_after(20):
        await flow.for_each(store)
    assert set(sizes[8:]) == {33 if weigh else 100}


@pytest.mark.parametrize("options", [{"workers": 8}, {"run_in": "thread", "workers": 2}])
async def test_a_pool_starts_no_call_that_take_will_not_need(options):
    calls = Gauge()

    def work(item):
        with calls:
            return item

    fn = work if "run_in" in options else lambda item: echo(work(item))
    flow = cf.source(range(99)).map(fn, **options).map(abs).batch(2).take(2)
    assert (await flow.collect(), calls.total) == ([[0, 1], [2, 3]], 4)


async def test_under_for_each_a_slow_item_holds_no_other_up(autojump_clock):
    await cf.source([100, *[1] * 297]).for_each(trio.sleep, workers=4)
    assert trio.current_time() == 100


async def test_each_consumer_that_waits_past_a_strict_chain_is_served(autojump_clock):
    _, rx = filled(range(3), order=cf.Priority(int))
    with trio.fail_after(9):
        async with cf.source(rx).open() as run, trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(run.receive)
    assert run.statistics().stages[0].emitted == 3
