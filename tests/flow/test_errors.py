import itertools
import signal
from contextlib import nullcontext

import outcome
import pytest
import trio

import chanflow as cf
from chanflow import observe
from tests.helpers import (
    BOOMS,
    Boom,
    Gauge,
    RudeBoom,
    as_async,
    echo,
    failing_on,
    notes,
    sleeper,
    stage,
    until_error,
)

SHAPES = [{}, {"workers": 4}, {"workers": 4, "ordered": False}, {"run_in": "thread"}]


def shaped(fn, options):
    return as_async(fn) if "workers" in options else fn


@pytest.mark.parametrize("options", SHAPES)
async def test_results_before_a_failure_arrive_and_then_that_very_exception(options):
    boom = Boom()

    def check(item):
        if item == 10:
            raise boom
        return item

    flow = cf.source(range(100), capacity=2).map(shaped(check, options), **options)
    results, error = await until_error(flow)
    assert error is boom and error.__context__ is None
    assert notes(error) == "in stage 'check', at item 10"
    assert sorted(results)[:10] == list(range(10))
    assert len(results) == 10 or not options.get("ordered", True)
    assert not any(each.child_tasks for each in trio.lowlevel.current_task().child_nurseries)


@pytest.mark.parametrize("ordered", [True, False])
async def test_the_earliest_item_decides_and_later_failures_are_notes(ordered, autojump_clock):
    async def work(seconds):
        await trio.sleep(abs(seconds))
        if seconds < 0:
            raise Boom(seconds)
        return seconds

    flow = cf.source([5, -2, -1, -3, 4, 100]).map(work, workers=6, ordered=ordered)
    results, error = await until_error(flow)
    assert (results, error.args, trio.current_time()) == ([5], (-2,), 5)
    assert "later failure in stage 'work', at item 2: Boom(-1)" in notes(error)


async def test_work_upstream_of_a_failure_stops_at_once(autojump_clock):
    async def ticks():
        for item in itertools.count():
            read.append(item)
            yield item
            await trio.sleep(1)

    async def work(item):
        await trio.sleep(50 if item == 0 else 0)
        return failing_on(2)(item)

    read = []
    assert (await until_error(cf.source(ticks()).map(work, workers=4)))[0] == [0, 1]
    assert read == [0, 1, 2]


@pytest.mark.parametrize("kind", [StopIteration, StopAsyncIteration, trio.EndOfChannel])
@pytest.mark.parametrize("options", SHAPES)
async def test_an_exception_that_means_the_end_is_a_failure(kind, options):
    def stop(item):
        raise kind

    _, error = await until_error(cf.source([1]).map(shaped(stop, options), **options))
    assert type(error) is RuntimeError and type(error.__cause__) is kind


@pytest.mark.parametrize("options", SHAPES)
@pytest.mark.parametrize("wrap", [lambda fn: fn, as_async])
async def test_on_error(options, wrap):
    failures = []
    check = shaped(failing_on(1, 3), options)
    flow = cf.source(range(5)).map(check, on_error=wrap(failures.append), **options)
    assert sorted(await flow.collect()) == [0, 2, 4]
    assert sorted((each.stage, each.item, each.error.args) for each in failures) == [
        ("check", 1, (1,)),
        ("check", 3, (3,)),
    ]


@pytest.mark.parametrize("options", SHAPES[:2])
async def test_an_error_in_on_error_fails_the_run(options):
    flow = cf.source([0, 1]).map(
        shaped(failing_on(1), options), on_error=lambda _: 1 / 0, **options
    )
    results, error = await until_error(flow)
    assert results == [0] and isinstance(error, ZeroDivisionError)


@pytest.mark.parametrize("grouped", [False, True])
async def test_an_abort_is_never_absorbed(grouped):
    calls = Gauge()

    async def work(item):
        with calls:
            error = cf.ChainAborted("full")
            raise ExceptionGroup("nursery", [error]) if grouped else error

    flow = cf.source([1]).map(work, on_error=pytest.fail, retry=cf.Retry(3))
    assert isinstance((await until_error(flow))[1], ExceptionGroup if grouped else cf.ChainAborted)
    assert calls.total == 1


@pytest.mark.parametrize("options", [{"workers": 2}, {"timeout": 1, "retry": cf.Retry(2)}])
async def test_a_sync_lambda_is_refused_at_its_first_call(options):
    with pytest.raises(TypeError, match='run_in="thread"'):
        await cf.source([1]).map(lambda item: item, on_error=id, **options).collect()


async def test_a_failure_past_the_stopping_point_is_counted_and_not_raised(autojump_clock):
    flow = cf.source(range(9)).map(as_async(failing_on(3)), workers=4)
    assert await flow.take(3).collect() == [0, 1, 2]
    async with flow.open() as run:
        await trio.sleep(1)
        await run.receive()
    assert (stage(run.statistics(), "check").failed, run.outcome) == (1, "cancelled")


async def test_a_failure_that_was_caught_is_not_raised_again():
    async with cf.source([1]).map(failing_on(1)).open() as run:
        with pytest.raises(Boom):
            await run.receive()
    assert run.outcome == "failed"


@pytest.mark.parametrize("kind", ["sync", "async", "thread"])
async def test_a_sources_error(kind):
    def items():
        yield 1
        raise Boom

    async def async_items():
        for item in items():
            yield item

    source = async_items() if kind == "async" else items()
    flow = cf.source(source, run_in="thread" if kind == "thread" else None)
    results, error = await until_error(flow.batch(5))
    assert results == [[1]] and notes(error) == "in stage 'source', at item 1"


def dirty_generator(_item=None):
    try:
        yield from itertools.count()
    finally:
        raise Boom


async def dirty_async_generator(_item=None):
    try:
        while True:
            yield 1
    finally:
        raise Boom


async def dirty_generator_with_nursery():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(dirty_call, 1)
        while True:
            yield 1


async def dirty_call(item):
    if item:
        try:
            await trio.sleep_forever()
        finally:
            raise Boom
    await trio.sleep(1)


@pytest.mark.parametrize(
    "make_flow",
    [
        lambda: cf.source(dirty_generator()),
        lambda: cf.source(dirty_async_generator()),
        lambda: cf.source(dirty_generator_with_nursery()),
        lambda: cf.source([1]).flat_map(dirty_generator),
        lambda: cf.source([1]).flat_map(dirty_async_generator, workers=2),
        lambda: cf.source(range(5)).map(dirty_call, on_error=id),
        lambda: cf.source(range(5)).map(dirty_call, workers=3, on_error=id),
        lambda: cf.source(range(99)).buffer(9, on_drop=lambda *_: failing_on(1)(1)),
        lambda: cf.source(range(99)).buffer(9, on_drop=lambda *_: failing_on(1)(1)).take(1),
    ],
)
async def test_clean_up_errors_are_raised(make_flow, autojump_clock):
    with pytest.raises(Boom):
        async with make_flow().open() as run:
            await run.receive()
            await trio.sleep(1)
    assert run.outcome == "failed"


async def test_a_clean_up_error_keeps_the_bodys_as_its_context():
    with pytest.raises(Boom) as caught:
        async with cf.source(dirty_generator()).open() as run:
            await run.receive()
            raise KeyError
    assert isinstance(caught.value.__context__, KeyError)


async def test_a_generator_that_yields_in_a_scope_that_fires(autojump_clock):
    async def careless(item):
        with trio.move_on_after(1):
            while True:
                yield item

    with pytest.raises(RuntimeError, match="yielded inside a cancel scope"):
        async with cf.source([1]).flat_map(careless).open() as run:
            await trio.sleep(2)
            await run.receive_many(1000)
            await run.receive()


def interrupt(item=None):
    signal.raise_signal(signal.SIGINT)
    return item


@pytest.mark.parametrize("where", ["body", "fused", "worker", "source", "idle"])
def test_ctrl_c_comes_out_bare(where):
    async def items():
        while True:
            yield interrupt() if where == "source" else 1

    async def main():
        flow = cf.source(items()).map(interrupt if where == "fused" else str)
        flow = flow.map(as_async(interrupt) if where == "worker" else echo, workers=3, on_error=id)
        async with flow.open():
            if where == "body":
                interrupt()
            elif where == "idle":
                trio.lowlevel.current_trio_token().run_sync_soon(interrupt)
            await trio.sleep_forever()

    with pytest.raises(KeyboardInterrupt):
        trio.run(main)


@pytest.mark.parametrize("options", SHAPES)
async def test_a_generators_results_arrive_before_its_failure(options):
    def results(item):
        yield item
        yield failing_on(2)(item)

    async def async_results(item):
        for result in results(item):
            yield result

    flow = cf.source(range(3)).flat_map(
        async_results if "workers" in options else results, **options
    )
    items, error = await until_error(flow)
    assert sorted(items) == [0, 0, 1, 1, 2] and "at item 2" in notes(error)


@pytest.mark.parametrize("options", SHAPES)
@pytest.mark.parametrize("boom", BOOMS)
async def test_an_awkward_exception_comes_out_as_it_is(boom, options):
    def check(item):
        raise errors[item]

    errors = [boom(), boom()]
    watch = nullcontext if boom is RudeBoom else observe.record  # trio's nurseries need a repr
    flow = cf.source([0, 1]).map(shaped(check, options), retry=cf.Retry(2, backoff=0), **options)
    with pytest.raises(boom) as caught:
        async with cf.open_controller(), flow.open() as run, watch(run):
            await run.wait()
    assert caught.value is errors[0] and "after 2 attempts\nin stage" in notes(caught.value)


@pytest.mark.parametrize("seed", range(8))
async def test_into_raises_though_the_channels_end_cancels_it(seed):
    async def consume():
        async for _ in rx:
            pass
        nursery.cancel_scope.cancel()

    tx, rx = trio.open_memory_channel(0)
    with pytest.RaisesGroup(Boom):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(consume)
            await cf.source(range(9)).map(failing_on(seed)).into(tx)


async def test_a_receiver_may_close_and_then_cancel(autojump_clock):
    tx, rx = trio.open_memory_channel(0)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(cf.source(range(9)).into, tx)
        await trio.sleep(1)
        rx.close()
        nursery.cancel_scope.cancel()
    assert tx.statistics().open_send_channels == 0


async def read_slowly(flow):
    async with flow.open() as run:
        async for _ in run:
            await trio.sleep(1)


@pytest.mark.parametrize("open_channel", [cf.open_chain, trio.open_memory_channel])
@pytest.mark.parametrize("consume", [read_slowly, lambda flow: flow.for_each(sleeper(1))])
async def test_a_failure_is_raised_beside_the_crash_that_it_causes(
    open_channel, consume, autojump_clock
):
    async def produce():
        for item in itertools.count():
            await tx.send(item)

    tx, rx = open_channel(1)
    with pytest.RaisesGroup(Boom, trio.BrokenResourceError):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(produce)
            await consume(cf.source(rx).map(failing_on(3)))


async def test_a_timeout_does_not_raise_a_failure_that_is_still_far_off(autojump_clock):
    with trio.move_on_after(2.5) as scope:
        await read_slowly(cf.source(range(9)).map(failing_on(8)))
    assert scope.cancelled_caught


async def test_a_stray_cancelled_does_not_look_like_the_end():
    with trio.CancelScope() as scope:
        scope.cancel()
        stray = (await outcome.acapture(trio.lowlevel.checkpoint)).error

    def misbehave(item):
        raise stray

    with pytest.raises(RuntimeError, match="with no cause"):
        await cf.source([1]).map(misbehave).collect()
