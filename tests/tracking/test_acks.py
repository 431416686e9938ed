"""``ack`` and ``nack``: when they are called, and what ``stop()`` gives back."""

import itertools
import math
import time

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import Boom, agen, drain, echo, failing_on, notes, sleeper, until_error


class Broker:
    def __init__(self):
        self.acked, self.nacked, self.times = [], [], {}

    def ack(self, items):
        self.acked += items
        self.times.update(dict.fromkeys(items, trio.current_time()))

    def source(self, items, **options):
        return cf.source(items, ack=self.ack, nack=self.nacked.extend, **options)


@pytest.fixture
def broker():
    return Broker()


async def sleep_if_first(item):
    await trio.sleep(1 if item else 100)


@pytest.mark.parametrize("ordered", [False, True])
async def test_a_slow_item_delays_no_other(ordered, broker, autojump_clock):
    await broker.source(range(9)).for_each(sleep_if_first, workers=9, ordered=ordered)
    assert broker.times == {0: 100} | dict.fromkeys(range(1, 9), 1)


async def test_a_filtered_item_does_not_wait_for_its_turn(broker, autojump_clock):
    assert await broker.source(range(3)).filter(sleep_if_first, workers=3).collect() == []
    assert broker.times == {0: 100, 1: 1, 2: 1}


@pytest.mark.parametrize("is_lazy", [False, True])
async def test_nor_does_one_that_gives_nothing(is_lazy, broker, autojump_clock):
    async def nothing(item):
        await sleep_if_first(item)
        return iter(()) if is_lazy else []

    assert await broker.source(range(3)).flat_map(nothing, workers=3).collect() == []
    assert broker.times == {0: 100, 1: 1, 2: 1}


async def test_collect_makes_its_results_done_only_as_it_returns(broker, autojump_clock):
    assert await broker.source(range(3)).map(sleeper(1)).collect() == [0, 1, 2]
    assert set(broker.times.values()) == {3}
    with pytest.raises(Boom):
        await broker.source([5, 6, 7]).map(failing_on(6)).collect()
    assert broker.nacked == [5, 6]


async def by_select(run):
    return await cf.select(cf.receiving(run))


async def without_waiting(run):
    await wait_all_tasks_blocked()
    return run.receive_nowait()


async def of_many(run):
    return (await run.receive_many(1))[0]


@pytest.mark.parametrize("take", [anext, by_select, without_waiting, of_many])
async def test_a_result_passes_the_end_when_its_consumer_comes_back(take, broker, autojump_clock):
    async with broker.source("abc").open() as run:
        assert await take(run) == "a"
        await trio.sleep(1)
        assert broker.acked == []
        assert await take(run) == "b"
        await trio.sleep(0.1)
        assert broker.acked == ["a"]
    assert (broker.acked, broker.nacked) == (["a"], ["b", "c"])


async def test_wait_returns_with_everything_acknowledged(broker):
    async with broker.source(range(500)).map(echo, workers=3).open() as run:
        statistics = await run.wait()
        assert sorted(broker.acked) == list(range(500))
    assert [(each.name, each.received) for each in statistics.stages] == [
        ("source", 500),
        ("echo", 500),
    ]


async def test_a_source_that_fails_is_counted_as_without_tracking(broker):
    with pytest.raises(Boom):
        async with broker.source(map(failing_on(2), range(5))).open() as run:
            await run.wait()
    (source,) = run.statistics().stages
    assert (source.received, source.failed, broker.acked) == (3, 1, [0, 1])


@pytest.mark.parametrize("run_in", ["thread", "process"])
async def test_workers_elsewhere_get_bare_items(run_in, broker):
    flow = broker.source(range(300)).filter(bool, run_in=run_in).flat_map(range, run_in=run_in)
    assert len(await flow.collect()) == sum(range(300))
    assert sorted(broker.acked) == list(range(300))


async def test_a_redirected_item_is_done_once_the_other_chain_has_it(broker, autojump_clock):
    tx, rx = cf.open_chain(1)
    async with broker.source(range(9)).buffer(1, cf.Redirect(tx, str)).open():
        await trio.sleep(1)
        assert [str(item) for item in broker.acked] == drain(rx)[:1]


@pytest.mark.parametrize("policy", [cf.Reject(), cf.Abort()])
async def test_an_item_that_a_buffer_refuses_is_handed_back(policy, broker, autojump_clock):
    _, error = await until_error(broker.source(range(9)).buffer(1, policy).map(sleeper(1)))
    assert error.item in (None, *broker.nacked)
    assert sorted(broker.acked + broker.nacked) == list(range(len(broker.acked + broker.nacked)))


@pytest.mark.parametrize("kind", ["thread", "trio", "chain"])
@pytest.mark.parametrize("ending", ["stop", "leave"])
async def test_what_a_source_has_read_ahead_is_handed_back(kind, ending, broker):
    read = []
    if kind == "thread":
        flow = broker.source((read.append(n) or n for n in range(1000)), run_in="thread")
    else:
        tx, rx = trio.open_memory_channel(1000) if kind == "trio" else cf.open_chain(1000)
        for item in range(1000):
            tx.send_nowait(item)
        flow = broker.source(rx)
    async with flow.map(sleeper(0.01)).open() as run:
        await run.receive()
        if ending == "stop":
            run.stop()
            await run.wait()
    count = len(read) or (1000 if ending == "stop" else run.statistics().stages[0].received)
    assert sorted(broker.acked + broker.nacked) == list(range(count))
    assert len(broker.acked) < 100


async def test_an_error_in_ack_fails_the_run_and_the_rest_go_to_nack(autojump_clock):
    given, nacked = [], []

    def ack(items):
        given.extend(items)
        raise Boom

    _, error = await until_error(cf.source(range(9), ack=ack, nack=nacked.extend).map(sleeper(1)))
    assert isinstance(error, Boom) and "raised by ack" in notes(error)
    assert given == [0] and given + nacked == list(range(len(given + nacked)))


@pytest.mark.parametrize(("option", "taken"), [("ack", 2), ("nack", 1)])
async def test_an_error_in_the_last_call_is_raised(option, taken):
    flow = cf.source("ab", **{option: lambda _: 1 / 0}).batch(2).flat_map(list).take(taken)
    with pytest.raises(ZeroDivisionError):
        await flow.collect()


async def test_a_cancellation_leaves_ack_and_nack_some_time(autojump_clock):
    calls = []

    async def slowly(items):
        await trio.sleep(5)
        calls.append(items)

    with trio.move_on_after(1.5):
        await cf.source(range(2), ack=slowly, nack=slowly).for_each(sleeper(1))
    assert calls == [[0], [1]]
    with pytest.raises(trio.TooSlowError, match="ack took over 10 s"), trio.move_on_after(1):
        await cf.source("a", ack=lambda _: trio.sleep(math.inf)).run()


async def test_the_end_of_a_run_waits_for_a_slow_ack(autojump_clock):
    flow = cf.source([1, 0], ack=lambda _: trio.sleep(60)).map(sleeper(1))
    with pytest.raises(ZeroDivisionError):
        await flow.for_each(lambda item: 1 / item)
    assert trio.current_time() == 61


async def test_the_source_waits_for_an_ack_that_falls_behind(autojump_clock):
    seen = itertools.count()
    with trio.move_on_after(2.5):
        await cf.source(itertools.count(), ack=lambda _: trio.sleep(1)).for_each(
            lambda _: next(seen)
        )
    assert 2_000 < next(seen) < 6_000


STAGES = {
    "alone": lambda flow: flow.map(sleeper(1)),
    "fused": lambda flow: flow.map(abs).map(lambda item: sleeper(1)(item)),
    "a pool": lambda flow: flow.map(echo, workers=2).map(sleeper(1), workers=4),
    "auto": lambda flow: flow.buffer(500).map(sleeper(1), workers=cf.Auto(1, 50)),
    "batches": lambda flow: flow.batch(7, within=9).map(sleeper(1), workers=2),
    "one key": lambda flow: flow.map(sleeper(1), workers=4, key=bool),
    "a rate": lambda flow: flow.map(sleeper(1), workers=30, rate=cf.Rate(1)),
}


@pytest.mark.parametrize("name", STAGES)
async def test_stop_takes_about_one_call(name, broker, autojump_clock):
    async with STAGES[name](broker.source(itertools.count())).open() as run:
        with trio.move_on_after(2.5):
            await run.wait()
        run.stop()
        statistics = await run.wait()
    assert trio.current_time() <= (4 if name in ("one key", "a rate") else 3.2)
    assert (statistics.outcome, statistics.lost) == ("stopped", 0)
    assert broker.acked and sorted(broker.acked) + broker.nacked == list(
        range(statistics.stages[0].received)
    )


async def test_stop_finishes_what_a_slow_call_has_begun_on(broker, autojump_clock):
    begun = []

    async def first(item):
        begun.append(item)
        return await sleeper(0.1)(item)

    async with broker.source(range(999)).map(first).map(sleeper(1), workers=2).open() as run:
        await trio.sleep(2.05)
        run.stop()
        await run.wait()
    assert sorted(broker.acked) == begun == list(range(21))


@pytest.mark.parametrize("options", [{}, {"workers": 2}])
async def test_stop_finishes_the_rest_of_an_item_that_was_split(options, broker, autojump_clock):
    flow = broker.source(range(99)).flat_map(lambda item: [item] * 10).map(sleeper(1), **options)
    async with flow.open() as run:
        await trio.sleep(1.5)
        run.stop()
        assert [item async for item in run] == [0] * 10
    assert broker.acked == [0]


async def test_stop_gives_nothing_back_to_a_source_that_is_not_tracked(broker, autojump_clock):
    flow = cf.merge(broker.source(range(50)), cf.source("abc")).map(sleeper(1), workers=2)
    async with flow.open() as run:
        await trio.sleep(0.5)
        run.stop()
        results = [item async for item in run]
    assert {"a", "b", "c"} <= set(results) and len(results) <= 5


@pytest.mark.parametrize("before", [echo, sleeper(0.01)])
async def test_stop_does_not_sit_out_a_pause_and_keeps_the_order(before, broker, autojump_clock):
    async def ask(item):
        await trio.sleep(0.1)
        if item == 5 or item > 7:
            raise ConnectionRefusedError
        return item

    flow = broker.source(range(99)).map(before).map(ask, workers=4, retry=cf.Retry(99))
    async with flow.open() as run:
        await trio.sleep(30)
        run.stop()
        assert [item async for item in run] == [0, 1, 2, 3, 4]
    assert trio.current_time() < 32 and broker.acked == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("options", [{}, {"workers": 2}])
async def test_stop_on_a_stage_that_has_just_turned_slow(options, broker, autojump_clock):
    async def call(item):
        await trio.sleep(1 if item >= 5000 else 0)

    async with broker.source(range(9999)).map(abs).map(call, **options).open() as run:
        with trio.move_on_after(1.5):
            await run.wait()
        run.stop()
        await run.wait()
    assert trio.current_time() == 2


async def test_stop_on_blocking_calls(broker):
    flow = broker.source(agen(range(999))).map(lambda _: time.sleep(0.02), run_in="thread")
    async with flow.open() as run:
        await run.receive()
        run.stop()
        await run.wait()
    assert len(broker.acked) < 30 < len(broker.nacked)


async def test_what_cannot_tell_is_refused_where_it_is_written(broker):
    flow = cf.merge(broker.source("a"), cf.source("b"))
    with pytest.raises(ValueError, match=r"through can't tell.*flat_map"):
        flow.through(echo)
    with pytest.raises(ValueError, match="expand can't tell"):
        flow.expand(echo)
    async with flow.open() as run:
        for read in (cf.source, lambda run: cf.Selector({0: run})):
            with pytest.raises(ValueError, match="merge"):
                read(run)
    with pytest.raises(ValueError, match="needs resume="):
        cf.source("a", key=str)
    with pytest.raises(TypeError, match="ack must be callable"):
        cf.source("a", ack=[])
