import itertools
from contextlib import suppress

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import chanflow as cf
from tests.helpers import (
    Boom,
    ByHand,
    as_async,
    echo,
    failing_on,
    filled,
    relay,
    run_virtually,
    sleeper,
    stage,
)


async def test_counts():
    flow = (
        cf.source(range(100))
        .map(failing_on(3), on_error=id)
        .filter(lambda n: n % 2, name="odd")
        .flat_map(lambda n: [n, n], name="twice")
        .map(echo, workers=3)
        .batch(10)
    )
    statistics = await flow.for_each(len)
    assert [(s.name, s.received, s.emitted, s.failed, s.workers) for s in statistics.stages] == [
        ("source", 100, 100, 0, 1),
        ("check", 100, 99, 1, 1),
        ("odd", 99, 49, 0, 1),
        ("twice", 49, 98, 0, 1),
        ("echo", 98, 98, 0, 3),
        ("batch", 98, 10, 0, 1),
        ("len", 10, 10, 0, 1),
    ]
    assert (statistics.lost, statistics.progress) == (1, cf.Progress(100, 100, "items"))


async def test_all_that_was_read_ahead_is_abandoned(autojump_clock):
    flow = cf.source(itertools.count()).map(abs).map(sleeper(1), workers=5).buffer(3).buffer(2)
    async with flow.map(as_async(abs)).open() as run:
        for _ in range(7):
            await run.receive()
        await trio.sleep(40)
    statistics = run.statistics()
    assert statistics.lost == statistics.stages[0].received - 7 > 0
    assert all(s.received == s.emitted + s.abandoned for s in statistics.stages)
    assert statistics.progress is None


@pytest.mark.parametrize(
    ("build", "done"),
    [
        (lambda flow: flow.map(sleeper(1)), 10),
        (lambda flow: flow.buffer(500).map(sleeper(1), workers=4), 40),
        (lambda flow: flow.through(relay).map(sleeper(1)), 10),
        (lambda flow: flow.batch(20).map(sleeper(1)), 200),
        (lambda flow: flow.flat_map(lambda item: [item] * 2).map(sleeper(1)), 5),
        (lambda flow: cf.merge(flow).map(sleeper(1)), 10),
    ],
)
async def test_progress_counts_finished_work(build, done, autojump_clock):
    async with build(cf.source(iter(range(999)), total=999)).open() as run:
        with trio.move_on_after(10.5):
            await run.wait()
        assert run.statistics().progress == cf.Progress(done, 999, "items")
        assert (await run.wait()).progress.done == 999


async def test_progress_needs_every_size():
    assert (await cf.merge(cf.source("ab"), cf.source([1])).for_each(id)).progress.total == 3
    assert (await cf.source(range(10**30)).take(1).for_each(id)).progress is None


async def test_times(autojump_clock):
    flow = cf.source(range(40), capacity=1).map(sleeper(1), workers=2).map(sleeper(0.1), name="b")
    statistics = await flow.for_each(id)
    assert stage(statistics, "sleep").busy == pytest.approx(20)
    assert stage(statistics, "source").blocked > 18
    assert stage(statistics, "b").busy == pytest.approx(4)
    assert stage(statistics, "b").starved == pytest.approx(statistics.elapsed - 4)


@pytest.mark.parametrize("slow", ["source", "first", "middle", "last", "consumer"])
@pytest.mark.parametrize("shape", ["sync", "async", "pool", "through"])
@pytest.mark.slow
async def test_bottleneck(slow, shape, autojump_clock):
    def cost(name):
        return 0.01 if name == slow else 0.001

    def blocking(name):
        return lambda item: autojump_clock.jump(cost(name))

    async def items():
        for item in range(2000):
            await trio.sleep(cost("source"))
            yield item

    def relay(name):
        async def run(rx, tx):
            async for item in rx:
                await tx.send(await sleeper(cost(name))(item))

        return run

    flow = cf.source(map(blocking("source"), range(2000)) if shape == "sync" else items())
    for name in ("first", "middle", "last"):
        if shape == "sync":
            flow = flow.map(blocking(name), name=name)
        elif shape == "through":
            flow = flow.through(relay(name), name=name)
        else:
            workers = 4 if shape == "pool" else 1
            flow = flow.map(sleeper(cost(name) * workers), name=name, workers=workers)
    async with flow.open() as run:
        assert run.statistics().bottleneck is None
        async for _ in run:
            if slow == "consumer":
                await trio.sleep(cost("consumer"))
    assert run.statistics().bottleneck == slow


async def test_a_source_whose_len_raises_has_no_known_size():
    class Wrapper(ByHand):
        def __len__(self):
            raise TypeError("object of type 'generator' has no len()")

    assert (await cf.source(Wrapper([1])).for_each(id)).progress is None


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"run_in": "thread"}])
async def test_a_failed_list_counts_as_its_items(options):
    def store(batch):
        failing_on(200)(batch[0])

    fn = as_async(store) if "workers" in options else store
    statistics = await cf.source(range(999)).batch(200).for_each(fn, on_error=id, **options)
    assert (statistics.lost, statistics.stages[-1].failed) == (200, 1)


async def test_a_list_of_lists_counts_as_all_their_items(autojump_clock):
    flow = cf.source(range(100)).batch(2).map(list, name="copy").batch(3)
    nested = cf.source(range(100)).batch(2).batch(3)
    assert (await nested.for_each(lambda _: 1 / 0, on_error=id)).lost == 100
    assert (await flow.for_each(lambda _: 1 / 0, on_error=id)).lost == 50
    async with cf.source(filled(range(5))[1]).batch(2).batch(3).open() as run:
        await trio.sleep(1)
    assert run.statistics().lost == 5


async def test_the_rest_of_a_list_from_flat_map_is_abandoned():
    flow = cf.source(range(9)).flat_map(lambda n: [n] * 10)
    assert [(await flow.take(n).run()).lost for n in (20, 23)] == [0, 7]


def size_of(item):
    return sum(map(size_of, item)) if isinstance(item, list) else 1


async def keep(item):
    await trio.sleep(0.1)
    failing_on(3)(size_of(item))
    return True


KEEPERS = [
    lambda flow: flow.batch(4),
    lambda flow: flow.batch(5, within=0.25),
    lambda flow: flow.batch(7, weigh=size_of),
    lambda flow: flow.take(6),
    lambda flow: flow.filter(keep, on_error=id),
    lambda flow: flow.filter(keep),
    lambda flow: flow.filter(keep, workers=3),
    lambda flow: flow.filter(keep, workers=3, ordered=False, on_error=id, key=size_of),
    lambda flow: flow.buffer(2),
    lambda flow: flow.buffer(2, cf.DropOldest()),
    lambda flow: flow.buffer(3, max_age=0.15),
    lambda flow: flow.buffer(3, cf.Reject()),
    lambda flow: cf.merge(flow),
]


@settings(max_examples=max(400, settings().max_examples))
@given(st.lists(st.sampled_from(KEEPERS), max_size=5), st.integers(0, 12), st.booleans())
def test_all_that_was_read_is_delivered_or_lost(builds, results, stops):
    async def main():
        flow, delivered = cf.source(range(300), capacity=8), 0
        for build in builds:
            flow = build(flow)
        with suppress(Boom, cf.ChainFull, trio.EndOfChannel):
            async with flow.open() as run:
                for _ in range(results):
                    delivered += size_of(await run.receive())
                    await trio.sleep(0.07)
                if stops:
                    run.stop()
                    async for item in run:
                        delivered += size_of(item)
        return delivered, run.statistics()

    delivered, statistics = run_virtually(main)
    assert delivered + statistics.lost == statistics.stages[0].received
