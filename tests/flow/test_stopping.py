"""`stop`, `wait` and `run`, on sources that hold items or are silent."""

import queue
import threading

import anyio
import pytest
import trio

import chanflow as cf
from tests.helpers import Boom, echo, failing_on, filled, sleeper, stage


def open_memory_channel(items):
    tx, rx = trio.open_memory_channel(len(items))
    for item in items:
        tx.send_nowait(item)
    return tx, rx


CHANNELS = [filled, open_memory_channel, lambda items: filled(items, order=cf.Priority(int))]


@pytest.mark.parametrize("open_channel", CHANNELS)
@pytest.mark.parametrize("stop_after", [0, 1, 500])
async def test_stop_finishes_what_a_channel_has_accepted(open_channel, stop_after, autojump_clock):
    tx, rx = open_channel(range(1000))
    async with cf.source(rx).map(abs).map(sleeper(1)).open() as run:
        results = [await run.receive() for _ in range(stop_after)]
        run.stop()
        with pytest.raises(trio.BrokenResourceError), tx:
            await tx.send(-1)
        results += [item async for item in run]
    assert results == list(range(1000))
    assert (run.outcome, run.statistics().lost) == ("stopped", 0)


@pytest.mark.parametrize("open_channel", CHANNELS)
async def test_stop_leaves_a_shared_channel_to_its_other_receivers(open_channel, autojump_clock):
    tx, rx = open_channel(range(1000))
    async with cf.source(rx.clone()).map(sleeper(1)).open() as run:
        results = [await run.receive()]
        run.stop()
        results += [item async for item in run]
    tx.close()
    assert len(results) < 200 and results + [item async for item in rx] == list(range(1000))


@pytest.mark.parametrize("open_channel", [cf.open_chain, trio.open_memory_channel])
@pytest.mark.parametrize("shared", [False, True])
async def test_an_item_that_comes_just_as_it_stops(open_channel, shared, autojump_clock):
    tx, rx = open_channel(1)
    async with cf.source(rx.clone() if shared else rx).map(lambda n: sleeper(1)(n)).open() as run:
        await trio.sleep(1)
        tx.send_nowait(1)
        run.stop()
        assert [item async for item in run] == [1]


async def test_stop_reaches_a_run_that_is_the_source():
    async with cf.source(range(10**9)).open() as inner, cf.source(inner).open() as outer:
        await outer.receive()
        outer.stop()
        await outer.wait()
    assert (inner.outcome, inner.statistics().lost) == ("stopped", 0)


async def test_stop_does_not_hide_a_failure_in_a_selector():
    tx, rx = filled([1])
    tx.fail(Boom())
    with pytest.raises(cf.SenderFailed):
        async with cf.source(cf.Selector({0: rx})).open() as run:
            run.stop()
            assert await run.receive() == (0, 1)
            await run.receive()


async def test_stop_lets_a_call_that_is_fused_with_an_async_source_finish(autojump_clock):
    async def items():
        yield 1
        await trio.sleep_forever()

    async with cf.source(items()).map(lambda item: sleeper(5)(item)).open() as run:
        await trio.sleep(1)
        run.stop()
        assert [item async for item in run] == [1]


@pytest.mark.parametrize("end", ["collect", "iterate"])
async def test_a_sources_own_timeout_costs_no_item(end, autojump_clock):
    async def items():
        with trio.move_on_after(1):
            for item in range(1000):
                yield item
                sent.append(item)
                if item % 10 == 9:
                    await trio.lowlevel.checkpoint()

    def work(item):
        autojump_clock.jump(0.3)
        return item

    sent = []
    flow = cf.source(items(), capacity=1).map(work)
    if end == "collect":
        results = await flow.collect()
    else:
        async with flow.open() as run:
            results = [await sleeper(1)(item) async for item in run]
    assert results == sent == list(range(10))


async def test_wait_and_run():
    flow = cf.source(range(500)).map(failing_on(7), on_error=id).map(echo, workers=2)
    async with flow.open() as run:
        assert await run.receive() == 0
        statistics = await run.wait()
    for each in (statistics, await flow.run()):
        assert (each.outcome, each.lost, stage(each, "echo").emitted) == ("exhausted", 1, 499)
    with pytest.raises(Boom):
        await flow.map(failing_on(400)).run()


async def test_wait_raises_an_error_from_clean_up_once():
    async def items():
        try:
            while True:
                yield 1
        finally:
            await trio.sleep(0.01)
            raise Boom

    async with cf.source(items()).map(echo).take(1).open() as run:
        with pytest.raises(Boom):
            await run.wait()
    assert run.outcome == "failed"


@pytest.fixture
def jobs():
    jobs = queue.Queue()
    for item in range(3):
        jobs.put(item)
    yield jobs
    jobs.put(None)


async def test_take_asks_a_blocking_source_for_no_item_too_many(jobs):
    flow = cf.source(iter(jobs.get, None), run_in="thread").map(str).map(echo, workers=2)
    assert await flow.take(3).collect() == ["0", "1", "2"]
    jobs.put(3)
    await trio.sleep(0.02)
    assert jobs.get_nowait() == 3


async def test_a_silent_read_is_left_behind_and_its_item_is_counted(jobs):
    closed, is_silent = threading.Event(), threading.Event()

    async def once_silent(item):
        return await trio.to_thread.run_sync(is_silent.wait, 30) and item

    def items():
        try:
            yield from (jobs.get() for _ in range(3))
            is_silent.set()
            yield jobs.get()
        finally:
            closed.set()

    async with cf.source(items(), run_in="thread").filter(once_silent).take(2).open() as run:
        assert [item async for item in run] == [1, 2]
    assert run.statistics().lost == 0
    jobs.put(3)
    assert await trio.to_thread.run_sync(closed.wait, 30)
    assert run.statistics().lost == 1


@pytest.mark.parametrize("before", [lambda flow: flow, lambda flow: flow.map(echo, workers=2)])
async def test_stop_flushes_while_a_read_is_silent_and_then_finishes_its_item(before, jobs):
    flow = before(cf.source(iter(jobs.get, None), run_in="thread")).batch(100)
    async with flow.open() as run:
        while stage(run.statistics(), "batch").received < 3:
            await trio.sleep(0.001)
        await trio.sleep(0.02)
        run.stop()
        assert await run.receive() == [0, 1, 2]
        jobs.put(3)
        assert [batch async for batch in run] == [[3]]


async def test_stop_costs_nothing_of_what_is_flushed_before_a_sources_failure(autojump_clock):
    async def items():
        yield 1
        raise Boom

    async def slowly(batch):
        await trio.sleep(2)
        yield batch

    with pytest.raises(Boom):
        async with cf.source(items()).batch(5).flat_map(lambda n: slowly(n)).open() as run:
            await trio.sleep(1)
            run.stop()
            results = [await run.receive()]
            await run.receive()
    assert results == [[1]]


async def test_anyios_streams_as_source_and_destination():
    (tx, rx), (out, results) = (anyio.create_memory_object_stream(500) for _ in range(2))
    with tx, results:
        for item in range(500):
            tx.send_nowait(item)
        async with cf.source(rx).map(echo).open() as run:
            first = await run.receive()
            run.stop()
            await cf.concat(cf.source([first]), cf.source(run)).into(out)
        assert [item async for item in results] == list(range(500))
        with pytest.raises(anyio.BrokenResourceError):
            tx.send_nowait(0)


async def test_stop_from_another_thread_is_refused_and_harms_nothing():
    async with cf.source(cf.open_chain(1)[1]).open() as run:
        with pytest.raises(RuntimeError, match="not running in this thread"):
            await trio.to_thread.run_sync(run.stop)
        run.stop()
        assert (await run.wait()).outcome == "stopped"
