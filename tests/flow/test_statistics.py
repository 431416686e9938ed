import itertools

import pytest
import trio

import chanflow as cf
from tests.helpers import as_async, echo, failing_on, sleeper, stage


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
