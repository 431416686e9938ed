import asyncio
import atexit
import collections
import contextlib
import functools
import io
import itertools
import math
import random
import shutil
import tempfile
from pathlib import Path
from time import perf_counter

import prometheus_client
import trio
from rich.console import Console
from streamable import stream

import chanflow as cf
from benchmarks.chains import count_items
from benchmarks.jobs import Job, on_trio, on_uvloop
from chanflow import observe
from chanflow._base.bell import Bell

STREAMABLE = "streamable"


def three_stages(pipeline):
    return pipeline.map(lambda n: n + 1).filter(lambda n: n > 0).map(lambda n: n * 2)


async def collected(count, build):
    return len(await build(cf.source(range(count))).collect())


async def iterated(count, build):
    async with build(cf.source(range(count))).open() as run:
        return await count_items(run)


async def streamed(count, build):
    return len([item async for item in build(stream(range(count)))])


async def checkpoint(item):
    await trio.lowlevel.checkpoint()
    return item


async def sleep_0(item):
    await asyncio.sleep(0)
    return item


async def never_waits(item):
    return item


async def awaited_in_a_loop(count):
    return len([await checkpoint(item) for item in range(count)])


async def awaited_by_bare_tasks(count):
    async def work():
        for item in items:
            results[item] = await checkpoint(item)

    items, results = iter(range(count)), {}
    async with trio.open_nursery() as nursery:
        for _ in range(32):
            nursery.start_soon(work)
    return len(results)


async def ordered_by_bare_tasks(count):
    """A pooled stage's tasks, bounds and clock reads, but no failures, resizing or counts."""

    async def read():
        source = iter(range(count))
        while chunk := list(itertools.islice(source, 64)):
            link.extend(chunk)
            while len(link) > 64:
                await has_room.wait()

    def number():
        nonlocal started
        room = len(results) + 128 - started
        numbered.extend(enumerate(link[:room], started))
        started += len(numbered)
        del link[:room]
        has_room.ring()
        return numbered

    async def work():
        while numbered or started < count:
            if not (numbered or number()):
                await trio.lowlevel.checkpoint()
                continue
            position, item = numbered.popleft()
            finished[position] = await checkpoint(item)
            if position == len(results):
                has_result.ring()
            perf_counter()

    link, numbered, finished, results, started = [], collections.deque(), {}, [], 0
    has_room, has_result = Bell(), Bell()
    async with trio.open_nursery() as nursery:
        for task in [read, *[work] * 32]:
            nursery.start_soon(task)
        while len(results) < count:
            await has_result.wait()
            while len(results) in finished:
                results.append(finished.pop(len(results)))
    return len(results)


async def clock_reads(count):
    """What it takes to end a turn after a millisecond, however slow any one item is."""
    return len([item for item in range(count) if perf_counter() < math.inf])


def pool(workers=32, **options):
    return lambda flow: flow.map(checkpoint, workers=workers, **options)


def with_resource(flow):
    return flow.map(lambda _, item: checkpoint(item), workers=32, resource=contextlib.nullcontext)


async def expanded(count):
    async def visit(item, add):
        for child in range(4 * item + 1, min(count, 4 * item + 5)):
            add(child)
        await trio.lowlevel.checkpoint()

    return len(await cf.source([0]).expand(visit, workers=32).collect())


class AutoThenFixed:
    """The fixed pool has the size that Auto reached. Auto's time includes getting there."""

    size = 32

    @classmethod
    async def auto(cls, count):
        async with pool(cf.Auto(1, 500))(cf.source(range(count))).open() as run:
            seen = await count_items(run)
        cls.size = run.statistics().stages[1].workers
        return seen

    @classmethod
    async def fixed(cls, count):
        return await iterated(count, pool(cls.size, window=max(64, 8 * cls.size)))


async def scraped(count):
    async with three_stages(cf.source(range(10))).open() as run:
        registry = prometheus_client.CollectorRegistry()
        registry.register(observe.PrometheusCollector(run))
        return sum(bool(prometheus_client.generate_latest(registry)) for _ in range(count))


def scraped_gauges(count):
    registry = prometheus_client.CollectorRegistry()
    gauge = prometheus_client.Gauge("figure", "", ["subject", "stage"], registry=registry)
    for series in range(39):  # as many as that run has
        gauge.labels("run", series).set(1)
    return sum(bool(prometheus_client.generate_latest(registry)) for _ in range(count))


async def keyed_rate(count):
    return await collected(count, pool(rate=cf.Rate(10**9, key=lambda item: item % 100)))


async def many_small(count, run_one, build):
    return sum([await run_one(10, build) for _ in range(count)]) // 10


async def async_range(count):
    for item in range(count):
        yield item


async def from_async(count):
    return len(await cf.source(async_range(count)).map(abs).collect())


async def stream_from_async(count):
    return len([item async for item in stream(async_range(count)).map(abs)])


async def into_chain(count):
    tx, rx = cf.open_chain(128)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(three_stages(cf.source(range(count))).into, tx)
        return await count_items(rx)


async def receiving_alone(count):
    """No stage runs, and no other task has to."""
    tx, rx = cf.open_chain(count, yield_every=128)  # as often as a run's reader yields
    with tx:
        await tx.send_many(range(count))
    return await count_items(rx)


async def relay(rx, tx):
    async for item in rx:
        await tx.send(item)


@functools.cache
def log_file(lines):
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    rng = random.Random(lines)
    path = Path(folder, "log")
    with path.open("w") as file:
        for _ in range(lines):
            words = (f"{rng.getrandbits(rng.randint(8, 80)):x}" for _ in range(rng.randint(8, 24)))
            print(*words, file=file)
    return path


async def count_words(lines):
    seen = words = 0

    def count(fields):
        nonlocal seen, words
        seen += 1
        words += len(fields)

    await cf.read_lines(log_file(lines)).map(str.split).for_each(count)
    return seen


def count_words_in_a_loop(lines):
    seen = words = 0
    with log_file(lines).open(encoding="utf-8") as file:
        for line in file:
            seen += 1
            words += len(line.split())
    return seen


async def watched(count):
    async with (
        pool()(cf.source(range(count))).open() as run,
        observe.dashboard(run, console=terminal()),
        observe.record(run),
    ):
        return await count_items(run)


def terminal():
    return Console(file=io.StringIO(), force_terminal=True, width=120)


def beside_streamable(name, ours, theirs=None, run=collected, **details):
    peer = on_uvloop(streamed, theirs or ours)
    return Job(name, on_trio(run, ours), STREAMABLE, peer, **details)


def beside_plain_pool(name, ours, floor=0.5, sizes=(3_000, 50_000)):
    return Job(name, ours, "the plain pool", on_trio(collected, pool()), sizes, floor)


JOBS = [
    beside_streamable("three sync stages, collected", three_stages, floor=1.8, aim=2.5),
    beside_streamable("three sync stages, async for", three_stages, run=iterated, floor=1, aim=1.4),
    Job(
        "three sync stages, into",
        on_trio(into_chain),
        STREAMABLE,
        on_uvloop(streamed, three_stages),
        floor=1,
        aim=1.4,
    ),
    Job(
        "no stages, but async for on a chain that is full already",
        on_trio(receiving_alone),
        "streamable's three stages",
        on_uvloop(streamed, three_stages),
    ),
    beside_streamable(
        "ordered async map, 32 workers",
        pool(),
        lambda items: items.map(sleep_0, concurrency=32),
        sizes=(3_000, 50_000),
        floor=1.25,
        aim=2,
    ),
    *(
        Job(
            f"no flow, but 32 tasks {name}",
            on_trio(bare),
            "streamable's ordered map",
            on_uvloop(streamed, lambda items: items.map(sleep_0, concurrency=32)),
            (3_000, 50_000),
        )
        for name, bare in [
            ("that share an iterator", awaited_by_bare_tasks),
            ("between a reader and a task that keeps the order", ordered_by_bare_tasks),
        ]
    ),
    beside_streamable(
        "unordered async map, 32 workers",
        pool(ordered=False),
        lambda items: items.map(sleep_0, concurrency=32, as_completed=True),
        sizes=(3_000, 50_000),
    ),
    beside_streamable(
        "async map, one worker", pool(1), lambda items: items.map(sleep_0), sizes=(3_000, 50_000)
    ),
    Job(
        "async map, one worker, a checkpoint in each call",
        on_trio(collected, pool(1)),
        "a plain loop in trio",
        on_trio(awaited_in_a_loop),
        (3_000, 50_000),
        0.85,
        0.95,
    ),
    beside_streamable(
        "async map, one worker that doesn't wait",
        lambda items: items.map(never_waits),
        floor=1,
        aim=1.6,
    ),
    Job(
        "no flow, but a clock read for each item",
        on_trio(clock_reads),
        "streamable's map that doesn't wait",
        on_uvloop(streamed, lambda items: items.map(never_waits)),
    ),
    beside_streamable(
        "batch, then flat_map",
        lambda flow: flow.batch(100).flat_map(lambda batch: batch),
        lambda items: items.group(100).flatten(),
    ),
    beside_streamable("take", lambda items: items.take(10**9)),
    beside_streamable("buffer", lambda items: items.buffer(128), sizes=(3_000, 50_000)),
    beside_streamable(
        "through",
        lambda flow: flow.through(relay),
        lambda items: items.buffer(64),
        sizes=(3_000, 50_000),
    ),
    Job(
        "async source, sync map",
        on_trio(from_async),
        STREAMABLE,
        on_uvloop(stream_from_async),
        floor=1,
        aim=1.8,
    ),
    Job(
        "a ten-item flow",
        on_trio(many_small, collected, three_stages),
        STREAMABLE,
        on_uvloop(many_small, streamed, three_stages),
        (100, 1_000),
        0.15,
        0.5,
    ),
    Job(
        "read_lines, split, count",
        on_trio(count_words),
        "a plain loop",
        count_words_in_a_loop,
        (10_000, 300_000),
        0.4,
        0.7,
    ),
    beside_plain_pool("Auto, held at 32", on_trio(collected, pool(cf.Auto(32, 32))), 0.9),
    Job(
        "Auto(1, 500)",
        on_trio(AutoThenFixed.auto),
        "a fixed pool of its size",
        on_trio(AutoThenFixed.fixed),
        (200_000, 800_000),
        0.9,
    ),
    beside_plain_pool("resource", on_trio(collected, with_resource), None),
    beside_plain_pool("key", on_trio(collected, pool(key=lambda item: item % 100))),
    beside_plain_pool("retry", on_trio(collected, pool(retry=cf.Retry(3)))),
    beside_plain_pool("rate", on_trio(collected, pool(rate=cf.Rate(10**9)))),
    beside_plain_pool("rate by key", on_trio(keyed_rate)),
    beside_plain_pool("timeout", on_trio(collected, pool(timeout=60))),
    beside_plain_pool("expand", on_trio(expanded)),
    Job(
        "dashboard and record",
        on_trio(watched),
        "the same run, unwatched",
        on_trio(iterated, pool()),
        (200_000, 600_000),
        0.97,
    ),
    Job("a Prometheus scrape", on_trio(scraped), "plain gauges", scraped_gauges, (20, 500)),
]
