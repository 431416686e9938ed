import itertools
import time

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import (
    Boom,
    Drops,
    Gauge,
    agen,
    as_async,
    counting_passes,
    drain,
    echo,
    failing_on,
    notes,
    relay,
    sleeper,
    stage,
    until_error,
)


async def test_a_flow_is_immutable_and_can_be_run_again():
    numbers = cf.source(range(6))
    flow = numbers.filter(lambda n: n % 2).map(lambda n: echo(n * 10), name="tens").batch(2)
    assert await flow.collect() == await flow.collect() == [[10, 30], [50]]
    assert await numbers.collect() == list(range(6))


def test_repr_shows_the_stages():
    flow = cf.merge(cf.source([]), cf.read_lines("a.log"), cf.read_lines([]))
    flow = flow.map(echo, workers=cf.Auto(1, 9)).buffer(5).batch(2, within=1).through(relay).take(3)
    assert repr(flow.filter(bool)) == (
        "<Flow merge(source(list), read_lines('a.log'), read_lines(...)) -> "
        "map(echo, workers=Auto(1, 9)) -> buffer(5, Block) -> batch(2, within=1) -> "
        "through(relay) -> take(3) -> filter(bool)>"
    )


async def test_tasks_have_names():
    def names(task):
        for nursery in task.child_nurseries:
            for child in nursery.child_tasks:
                yield child.name
                yield from names(child)

    async with cf.source(itertools.count()).map(echo, workers=cf.Auto()).open() as run:
        await run.receive()
        assert repr(run) == "<Run of source -> echo: running>"
        assert set(names(trio.lowlevel.current_task())) == {
            "chanflow supervisor",
            "chanflow stage source",
            "chanflow stage echo",
            "chanflow worker of echo",
            "chanflow scaler of echo",
        }


@pytest.mark.parametrize(("options", "started"), [({"window": 16}, 16), ({}, 64)])
async def test_a_stuck_first_item_lets_exactly_the_window_start(options, started):
    calls = Gauge()

    async def work(item):
        with calls:
            await (trio.sleep_forever() if item == 0 else trio.lowlevel.checkpoint())

    async with cf.source(range(1000)).map(work, workers=4, **options).open():
        await wait_all_tasks_blocked()
        assert (calls.total, calls.peak) == (started, 4)


async def test_unordered_results_leave_as_they_finish(autojump_clock):
    async def wait(seconds):
        await trio.sleep(seconds)
        return seconds

    flow = cf.source([9, 1, 2, 3])
    assert await flow.map(wait, workers=2, ordered=False).collect() == [1, 2, 3, 9]
    assert trio.current_time() == 9  # the free worker took all the rest
    assert await flow.map(wait, workers=2).collect() == [9, 1, 2, 3]


async def test_async_stages_overlap(autojump_clock):
    await cf.source(range(10)).map(sleeper(1)).map(sleeper(1)).collect()
    assert trio.current_time() == 11


@pytest.mark.parametrize(
    ("build", "bound"),
    [
        (lambda flow: flow.map(abs).filter(lambda _: True), 2 * 8),
        (lambda flow: flow.map(abs).map(echo), 4 * 8),
        (lambda flow: flow.map(echo, workers=4), 3 * 8 + 16),
    ],
)
async def test_reading_stops_at_the_documented_bound(build, bound):
    source = itertools.count()
    async with build(cf.source(source, capacity=8)).open():
        await wait_all_tasks_blocked()
        assert next(source) <= bound


@pytest.mark.parametrize("fast_items", [0, 1000])
async def test_a_slow_sync_function_does_not_hold_the_loop(fast_items):
    passes = []

    def work(item):
        if item >= fast_items:
            passes.append(counter.passes)
            time.sleep(0.002)

    async with counting_passes() as counter:
        await cf.source(range(fast_items + 10)).map(work).collect()
    # The other task may come first in one pass and last in the next.
    assert max(map(passes.count, passes)) <= 2


@pytest.mark.parametrize(
    "build",
    [
        lambda flow: flow.filter(lambda _: False),
        lambda flow: flow.flat_map(lambda _: ()),
        lambda flow: flow.map(failing_on(1), on_error=id),
        lambda flow: flow.map(never_waits).filter(lambda _: False),
        lambda flow: flow.filter(never_waits, workers=2),
    ],
)
async def test_an_endless_flow_with_no_results_still_yields(build, mock_clock):
    async with build(cf.source(itertools.repeat(1))).open() as run:
        for _ in range(20):
            await trio.lowlevel.checkpoint()
    assert run.statistics().stages[0].received > 0


async def never_waits(item):
    return None


@pytest.mark.parametrize("options", [{}, {"workers": 3}, {"workers": 3, "ordered": False}])
async def test_flat_map_is_lazy_and_closes_its_generators(options):
    generators = Gauge()

    async def forever(item):
        with generators:
            try:
                while True:
                    yield item
            finally:
                await trio.lowlevel.checkpoint()

    assert len(await cf.source([1, 2]).flat_map(forever, **options).take(200).collect()) == 200
    assert generators.total and not generators.now


@pytest.mark.parametrize("options", [{}, {"window": 2}, {"run_in": "thread", "workers": 2}])
async def test_flat_map_of_an_endless_sync_generator(options):
    generators = Gauge()

    def forever(item):
        with generators:
            yield from itertools.count()

    assert await cf.source([1]).flat_map(forever, **options).take(3).collect() == [0, 1, 2]
    assert (generators.total, generators.now) == (1, 0)


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_generators_result_does_not_wait_for_the_next(workers, autojump_clock):
    async def slowly(item):
        yield item
        await trio.sleep(5)
        yield item

    async with cf.source("ab").flat_map(slowly, workers=workers).open() as run:
        times = [trio.current_time() async for _ in run]
    assert times == ([0, 5, 5, 10] if workers == 1 else [0, 5, 5, 5])


async def test_take_reads_no_more_than_the_loop_would():
    source = itertools.count()
    assert await cf.source(source).map(str).take(3).collect() == ["0", "1", "2"]
    assert await cf.source(source).take(0).collect() == []
    assert next(source) == 3


async def test_take_does_not_wait_for_another_item():
    tx, rx = cf.open_chain(1)
    tx.send_nowait(1)
    assert await cf.source(rx).map(echo, workers=2).take(1).collect() == [1]


async def two_then_silence():
    yield 1
    yield 2
    await trio.sleep_forever()


async def test_a_partial_batch_flushes_on_time_and_never_empty(autojump_clock):
    async with cf.source(two_then_silence()).batch(100, within=1).open() as run:
        assert await run.receive() == [1, 2]
        assert trio.current_time() == 1
        await trio.sleep(10)
        assert drain(run) == []


async def test_stop_flushes_a_partial_batch_at_once(autojump_clock):
    async with cf.source(two_then_silence()).batch(100, within=3600).open() as run:
        await trio.sleep(1)
        run.stop()
        assert [batch async for batch in run] == [[1, 2]]
    assert (trio.current_time(), run.outcome) == (1, "stopped")


async def test_batch_by_weight():
    flow = cf.source(["aa", "bb", "cc", "long one", "ddddd", "e", None]).batch(5, weigh=len)
    batches, error = await until_error(flow)
    assert batches == [["aa", "bb"], ["cc"], ["long one"], ["ddddd"], ["e"]]
    assert isinstance(error, TypeError)


async def test_a_lossy_buffer_counts_its_drops(autojump_clock):
    flow = cf.source(range(100)).buffer(3, cf.DropOldest(), on_drop=(drops := Drops()), name="last")
    async with flow.open() as run:
        await trio.sleep(1)
        assert [item async for item in run] == [97, 98, 99]
    assert len(drops) == run.statistics().lost == stage(run.statistics(), "last").dropped == 97
    assert await flow.collect() == list(range(100))


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_slow_stage_takes_nothing_ahead_from_a_buffer(workers, autojump_clock):
    flow = cf.source(range(50)).buffer(50, max_age=2.5).map(sleeper(1), workers=workers)
    assert await flow.collect() == list(range(3 * workers))


@pytest.mark.parametrize(
    ("policy", "kind"), [(cf.Reject, cf.ChainFull), (cf.Abort, cf.ChainAborted)]
)
@pytest.mark.parametrize("source", [lambda: range(50), lambda: agen(range(50))])
async def test_a_refusing_buffer_fails_the_run(policy, kind, source, autojump_clock):
    flow = cf.source(source()).buffer(2, policy()).map(sleeper(1), on_error=pytest.fail)
    assert isinstance((await until_error(flow))[1], kind)


async def test_a_buffer_can_redirect(autojump_clock):
    spill_tx, spill_rx = cf.open_chain(50)
    kept = await cf.source(range(20)).buffer(2, cf.Redirect(spill_tx)).map(sleeper(1)).collect()
    assert kept + [item async for item in spill_rx] == list(range(20))


async def test_through():
    async def running_total(rx, tx):
        tx.clone()  # left open
        total = 0
        async for item in rx.clone():
            await tx.send(total := total + item)

    assert await cf.source(range(5)).through(running_total).collect() == [0, 1, 3, 6, 10]


async def test_through_cannot_hide_a_failure():
    async def swallow(rx, tx):
        with tx:
            try:
                async for item in rx:
                    await tx.send(item)
            except cf.SenderFailed:
                pass

    async def crash_after_closing(rx, tx):
        tx.close()
        await trio.sleep(0.001)
        raise Boom

    async def fail(rx, tx):
        tx.fail(Boom())

    flow = cf.source([0, 1]).map(failing_on(1))
    for fn in (swallow, crash_after_closing, fail):
        assert isinstance((await until_error(flow.through(fn)))[1], Boom)


@pytest.mark.parametrize("options", [{}, {"workers": 3}])
async def test_for_each(options):
    seen = []
    statistics = await cf.source(range(500)).for_each(as_async(seen.append), **options)
    assert sorted(seen) == list(range(500))
    assert (statistics.stages[-1].emitted, statistics.lost) == (500, 0)


@pytest.mark.parametrize("open_channel", [cf.open_chain, trio.open_memory_channel])
async def test_into_closes_the_channel(open_channel):
    tx, rx = open_channel(200)
    assert (await cf.source(range(200)).into(tx)).outcome == "exhausted"
    assert [item async for item in rx] == list(range(200))


async def test_into_passes_a_failure_on():
    tx, rx = cf.open_chain(9)
    with pytest.raises(Boom):
        await cf.source(range(5)).map(failing_on(2)).into(tx)
    results, error = await until_error(cf.source(rx))
    assert results == [0, 1]
    assert isinstance(error, cf.SenderFailed) and isinstance(error.__cause__, Boom)


async def test_merge_gives_saturated_inputs_equal_shares(mock_clock):
    flows = [cf.source(itertools.repeat(name)) for name in "abc"]
    items = await cf.merge(*flows).take(30_000).collect()
    assert all(abs(items.count(name) - 10_000) <= 200 for name in "abc")


async def test_a_failing_input_fails_a_merge():
    _tx, silent = trio.open_memory_channel(0)
    flow = cf.merge(cf.source(silent), cf.source(range(5)).map(failing_on(3)))
    results, error = await until_error(flow)
    assert results == [0, 1, 2] and isinstance(error, Boom)
    assert silent.statistics().open_receive_channels == 0


async def test_a_failure_in_the_last_list_comes_before_the_one_that_flushed_it():
    flow = cf.source(range(9)).map(failing_on(2)).batch(5).map(lambda batch: 1 / 0)
    assert isinstance((await until_error(flow))[1], ZeroDivisionError)


async def test_a_call_that_is_cancelled_before_it_is_awaited_is_closed(autojump_clock):
    flow = cf.source(range(3), capacity=1).map(lambda n: echo(n) if n == 2 else n).buffer(1)
    async with flow.open() as run:
        await trio.sleep(1)
    assert run.statistics().lost == run.statistics().stages[0].received


@pytest.mark.parametrize("options", [{}, {"workers": 2, "ordered": False}])
async def test_a_result_with_no_truth_value_is_that_items_failure(options):
    class Ambiguous:
        def __bool__(self):
            raise Boom

    flow = cf.source(range(5)).filter(lambda n: echo(Ambiguous() if n == 3 else 1), **options)
    assert "at item 3" in notes((await until_error(flow))[1])


async def test_a_stage_may_have_an_empty_name():
    statistics = await cf.source([1]).buffer(1).map(abs, name="").run()
    assert [each.name for each in statistics.stages] == ["source", "buffer", ""]
