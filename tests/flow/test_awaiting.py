"""What a function returns is awaited if it can be. An item never is."""

import asyncio
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import trio

import chanflow as cf
from chanflow import observe
from tests.helpers import AsyncByHand, ByHand, Query, echo, failing_on, filled
from tests.stages import remote

OPTIONS = [
    {},
    {"workers": 3},
    {"retry": cf.Retry(2)},
    {"timeout": 9},
    {"rate": cf.Rate(999)},
    {"run_in": "thread"},
    {"run_in": "thread", "retry": cf.Retry(2), "rate": cf.Rate(999)},
    {"run_in": ThreadPoolExecutor(2)},
]


@types.coroutine
def old_style(item):
    return (yield from echo(item).__await__())


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("wrap", [echo, old_style, lambda item: Query(echo, item)])
async def test_any_awaitable_is_awaited(wrap, options):
    seen = []

    async def keep(item):
        seen.append(item)

    flow = cf.source(range(4)).map(lambda n: wrap(n + 1), **options)
    flow = flow.filter(lambda n: wrap(n % 2), **options).flat_map(lambda n: wrap([n, n]), **options)
    flow = flow.expand(lambda n, add: wrap(n), **options)
    await flow.for_each(lambda n: Query(keep, n), **options)
    assert sorted(seen) == [1, 1, 3, 3]


async def test_an_awaitable_from_a_process_is_awaited_here_but_a_coroutine_cannot_travel():
    assert await cf.source([1]).map(remote.Later, run_in="process").collect() == [1]
    with pytest.raises(TypeError, match="drop run_in"):
        await cf.source([1]).map(remote.make_coroutine, run_in="process").collect()


async def test_results_that_are_only_sometimes_awaitable():
    makers = [int, echo, old_style, lambda n: (n for _ in "")]
    results = await cf.source(range(6)).map(lambda n: makers[n % 4](n)).collect()
    assert results[:3] + results[4:] == [0, 1, 2, 4, 5] and list(results[3]) == []


@pytest.mark.parametrize(
    "build",
    [
        lambda flow: flow.take(2),
        lambda flow: flow.buffer(1).buffer(1),
        lambda flow: flow.filter(bool).batch(1).flat_map(list),
        lambda flow: flow.filter(lambda item: echo(item), workers=2),
        lambda flow: flow.map(echo),
        lambda flow: flow.map(echo, workers=2, retry=cf.Retry(2)),
        lambda flow: cf.merge(flow),
    ],
)
async def test_an_item_is_never_awaited(build):
    items = [echo(1), echo(2)]
    results = await build(cf.source(items)).collect()
    assert results == items and [await each for each in results] == [1, 2]


def stray(*args):
    yield


async def async_stray(*args):
    yield


@pytest.mark.parametrize("fn", [stray, async_stray])
@pytest.mark.parametrize("hide", [lambda fn: fn, lambda fn: lambda *args: fn(*args)])
@pytest.mark.parametrize(
    "use",
    [
        lambda flow, fn: flow.for_each(fn, on_error=id),
        lambda flow, fn: flow.for_each(fn, resource=nullcontext),
        lambda flow, fn: flow.filter(fn).collect(),
        lambda flow, fn: flow.through(lambda rx, tx: fn()).collect(),
        lambda flow, fn: flow.map(failing_on(1), on_error=fn).collect(),
    ],
)
async def test_a_stray_yield_is_refused(use, hide, fn):
    with pytest.raises(TypeError, match="take out the yield"):
        await use(cf.source([1]), hide(fn))


@pytest.mark.parametrize("fn", [async_stray, lambda item: stray()])
async def test_a_stray_yield_in_a_controller_is_refused(fn):
    with pytest.raises(TypeError, match="take out the yield"):
        async with cf.open_controller() as controller:
            controller.scale(filled([1], close=True)[1], fn, workers=1)


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"retry": cf.Retry(2)}])
async def test_an_async_iterator_whose_plain_anext_raises(options):
    flow = cf.source(AsyncByHand([[1, 2], [], [3]]))
    assert await flow.flat_map(lambda n: AsyncByHand(n), **options).collect() == [1, 2, 3]


async def test_stop_iteration_does_not_end_an_async_iterator():
    class Confused(AsyncByHand):
        def __anext__(self):
            return echo(next(self._items))

    with pytest.raises(RuntimeError, match="StopIteration"):
        await cf.source(Confused([1])).collect()


@pytest.mark.parametrize(
    "options",
    [{}, {"window": 2}, {"retry": cf.Retry(1)}, {"run_in": "thread", "retry": cf.Retry(1)}],
)
async def test_an_iterator_that_fails_is_closed(options):
    iterator = ByHand(map(failing_on(1), range(3)))
    await cf.source([0]).flat_map(lambda _: iterator, on_error=id, **options).run()
    assert iterator.closed


async def test_gathering_a_slow_generator_takes_turns(autojump_clock):
    def slow(item):
        for _ in range(100):
            autojump_clock.jump(0.01)
            yield item

    with trio.move_on_after(0.1):
        await cf.source([1]).flat_map(slow, retry=cf.Retry(2)).run()
    assert trio.current_time() < 0.15


async def test_earlier_results_do_not_wait_for_a_slow_on_error(autojump_clock):
    flow = cf.source(range(3)).map(failing_on(1), on_error=lambda failure: trio.sleep(5))
    async with flow.open() as run:
        assert [trio.current_time() async for _ in run] == [0, 5]


async def awaited(awaitable):
    await awaitable


async def entered(manager):
    async with manager:
        pass


@pytest.mark.parametrize(
    "call",
    [
        lambda tx, rx: tx.send(1),
        lambda tx, rx: tx.send_many(iter([1])),
        lambda tx, rx: tx.aclose(),
        lambda tx, rx: entered(tx),
        lambda tx, rx: rx.receive(),
        lambda tx, rx: rx.receive_many(2),
        lambda tx, rx: anext(rx),
        lambda tx, rx: cf.select(cf.receiving(rx)),
        lambda tx, rx: cf.Selector({0: rx}).receive(),
        lambda tx, rx: cf.Broadcast().send(1),
        lambda tx, rx: cf.source([1]).collect(),
        lambda tx, rx: cf.source([1]).for_each(id),
        lambda tx, rx: cf.source([1]).into(tx),
        lambda tx, rx: cf.source([1]).run(),
        lambda tx, rx: entered(cf.open_controller()),
        lambda tx, rx: entered(cf.open_service(echo)),
        lambda tx, rx: entered(observe.record(rx)),
    ],
)
def test_under_asyncio_it_says_that_it_needs_trio(call):
    with pytest.raises(RuntimeError, match="needs trio"):
        asyncio.run(awaited(call(*cf.open_chain(1))))
