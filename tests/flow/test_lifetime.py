import contextlib
import itertools
import weakref

import pytest
import trio

import chanflow as cf
from tests.helpers import Boom, ByHand, agen, counting_passes, echo, failing_on, filled, sleeper


@pytest.mark.parametrize("leave_by", [None, Boom])
@pytest.mark.parametrize("as_stage", [False, True])
async def test_leaving_early_closes_a_generator_that_holds_a_nursery(leave_by, as_stage):
    tasks = []

    async def items(_item=None):
        tasks.append(trio.lowlevel.current_task())
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.sleep_forever)
                while True:
                    yield 1
        finally:
            await trio.sleep(0.001)
            tasks.append(trio.lowlevel.current_task())

    flow = cf.source([1]).flat_map(items) if as_stage else cf.source(items())
    with pytest.raises(Boom) if leave_by else contextlib.nullcontext():
        async with flow.map(echo, workers=2).open() as run:
            await run.receive()
            if leave_by:
                raise leave_by
    assert len(tasks) == 2 and tasks[0] is tasks[1]
    assert run.outcome == "cancelled"
    with pytest.raises(trio.ClosedResourceError):
        await run.receive()


async def test_a_cancellation_from_outside_cuts_slow_clean_up_short(autojump_clock):
    async def items():
        try:
            while True:
                yield 1
        finally:
            await trio.sleep_forever()

    with trio.move_on_after(5):
        await cf.source(items()).take(1).collect()
    with pytest.raises(Boom), trio.move_on_after(5):
        async with cf.source(items()).open() as run:
            await run.receive()
            raise Boom
    assert trio.current_time() == 10


async def test_a_consumer_outside_the_cancelled_scope_sees_no_clean_end(autojump_clock):
    with trio.move_on_after(1):
        async with cf.source([1]).map(sleeper(5)).open() as run:
            with trio.CancelScope(shield=True), pytest.raises(cf.SenderFailed):
                await run.receive()
    assert trio.current_time() == 1


async def counting():
    for item in itertools.count():
        yield item


@pytest.mark.parametrize(
    "make_flow",
    [
        lambda: cf.source(itertools.count()),
        lambda: cf.source(counting()),
        lambda: cf.source(itertools.count(), run_in="thread"),
        lambda: cf.source(filled(range(5000))[1].clone()),
        lambda: cf.merge(cf.source(itertools.count())),
        lambda: cf.source(itertools.count(0, 100)).flat_map(lambda n: range(n, n + 100)),
    ],
)
@pytest.mark.parametrize("stop_after", [0, 100])
async def test_stop_finishes_all_that_was_read(make_flow, stop_after):
    async with make_flow().map(echo, workers=3).open() as run:
        results = [await run.receive() for _ in range(stop_after)]
        run.stop()
        results += [item async for item in run]
    statistics = run.statistics()
    assert results == list(range(statistics.stages[-2].emitted))
    assert (run.outcome, statistics.lost) == ("stopped", 0)
    assert len(results) < 1000


async def test_outcomes(autojump_clock):
    async with cf.source([1]).open() as run:
        assert run.outcome == "running"
        await run.receive()
        await trio.sleep(0.001)
        run.stop()
    assert run.outcome == "exhausted"


@pytest.mark.parametrize(
    "make_source", [lambda: iter([1]), lambda: filled([1], close=True)[1], counting]
)
async def test_a_spent_source_is_refused(make_source):
    flow = cf.source(make_source())
    await flow.take(1).collect()
    with pytest.raises(RuntimeError, match="only once"):
        await cf.merge(flow.map(str)).collect()


@pytest.mark.parametrize("run_in", [None, "thread"])
async def test_a_source_is_closed_even_if_nothing_was_read(run_in, tmp_path):
    (tmp_path / "file").write_text("text")
    with (tmp_path / "file").open() as file:
        async with cf.source(file, run_in=run_in).open():
            pass
        assert file.closed


@pytest.mark.parametrize(
    "build",
    [
        lambda flow: flow.through(lambda rx, tx: rx.receive()),
        lambda flow: flow.map(echo, workers=cf.Auto()),
        lambda flow: flow.map(abs, run_in="thread"),
        lambda flow: flow.batch(2).buffer(1, pace=cf.Smooth()),
        lambda flow: cf.merge(flow, flow),
    ],
)
async def test_a_stage_can_be_cancelled_before_it_begins(build):
    async with build(cf.source([1])).open() as run:
        pass
    assert run.outcome == "cancelled"


@pytest.mark.parametrize("end", ["collect", "for_each"])
@pytest.mark.parametrize("make_source", [lambda: range(3), lambda: agen(range(3))])
async def test_one_fused_loop_runs_in_the_callers_task_with_no_nursery(make_source, end):
    def look(item):
        task = trio.lowlevel.current_task()
        seen.add((task, len(task.child_nurseries)))

    seen = set()
    look(None)
    flow = cf.source(make_source()).map(look).batch(2).take(9)
    await (flow.collect() if end == "collect" else flow.for_each(look))
    assert len(seen) == 1


async def test_short_flows_take_turns_and_notice_a_cancellation(mock_clock):
    async with counting_passes() as counter:
        for _ in range(1000):
            await cf.source([1]).collect()
    assert counter.passes > 5
    with trio.CancelScope() as scope:
        scope.cancel()
        await cf.source([1]).for_each(pytest.fail)
    assert scope.cancelled_caught


@pytest.mark.parametrize("run_in", [None, "thread"])
@pytest.mark.parametrize("from_outside", [False, True])
async def test_a_source_that_waits_to_redirect_can_be_cancelled(from_outside, run_in):
    spill, _rx = filled([0])
    source = cf.source(itertools.count() if run_in else counting(), run_in=run_in)
    with trio.CancelScope() as scope:
        async with source.buffer(2, cf.Redirect(spill)).open() as run:
            while not spill.statistics().tasks_waiting_send:
                await trio.sleep(0.001)
            if from_outside:
                scope.cancel()
                await trio.sleep_forever()
    assert run.outcome == "cancelled" and not spill.statistics().tasks_waiting_send


async def test_a_flow_whose_redirect_is_spent_is_refused_before_it_claims_a_source():
    spilling = cf.source([1]).buffer(1, cf.Redirect(cf.open_chain(1)[0]))
    await spilling.run()
    other = cf.source(iter([2]))
    with pytest.raises(RuntimeError, match=r"redirects to is closed.*tx.clone"):
        await cf.merge(other, spilling).run()
    assert await other.collect() == [2]


async def test_an_unread_async_source_is_closed():
    tx, rx = trio.open_memory_channel(0)
    assert await cf.source(rx).take(0).collect() == []
    assert tx.statistics().open_receive_channels == 0


@pytest.mark.parametrize("options", [{}, {"workers": 8}])
async def test_an_idle_run_keeps_no_item_alive(options, autojump_clock):
    class Item:
        pass

    tx, rx = cf.open_chain(50)
    alive = weakref.WeakSet(items := [Item() for _ in range(50)])
    await tx.send_many(items)
    del items
    async with cf.source(rx).map(echo, **options).open() as run:
        for _ in range(50):
            await run.receive()
        await trio.sleep(1)
        assert not alive


async def test_a_selector_takes_runs():
    async with (
        cf.source("ab").open() as good,
        cf.source([1, 2]).map(failing_on(2)).open() as bad,
    ):
        selector = cf.Selector({"bad": bad, "good": good}, budget=1)
        got = []
        while True:
            try:
                got.append((await selector.receive())[1])
            except Boom:
                got.append("boom")
            except trio.EndOfChannel:
                break
    assert sorted(map(str, got)) == ["1", "a", "b", "boom"]
    assert (good.outcome, bad.outcome) == ("exhausted", "failed")


@pytest.mark.parametrize("end", ["run", "collect"])
async def test_a_pacing_policy_that_fails_at_once_leaves_nothing_open(end):
    class Broken:
        def pacer(self):
            raise Boom

    source = ByHand(range(9))
    with pytest.raises(Boom):
        await getattr(cf.source(source).buffer(4, pace=Broken()), end)()
    assert source.closed
