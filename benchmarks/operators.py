import math
import operator

import trio
from aiostream import stream as aio
from streamable import stream

import chanflow as cf
from benchmarks.chains import count_items
from benchmarks.flows import STREAMABLE, collected, iterated, streamed
from benchmarks.jobs import Job, on_trio, on_uvloop

BRANCHES = 4
KEYS = 1000
ENDS = [("collected", collected), ("async for", iterated)]


async def by_aiostream(count, build):
    async with build(aio.iterate(range(count))).stream() as items:
        return len([item async for item in items])


def counting(side, results):
    """For a job that doesn't give one result for each item."""

    def run(count):
        assert side(count) == results(count)
        return count

    return run


def beside(peer, name, ours, theirs, results=lambda count: count, sizes=(5_000, 100_000)):
    """Where both peers have the operator, streamable is several times the faster."""
    their_run = on_uvloop(streamed if peer == STREAMABLE else by_aiostream, theirs)
    return [
        Job(
            f"{name}, {how}",
            counting(on_trio(run, ours), results),
            peer,
            counting(their_run, results),
            sizes,
            floor=1,
            aim=2,
        )
        for how, run in ENDS
    ]


class Checking:
    """The least that an async iterator must do in trio: notice a cancellation, and yield."""

    def __init__(self, count):
        self._left = count

    def __aiter__(self):
        return self

    async def __anext__(self):
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._left % 128:
            await trio.lowlevel.checkpoint()
            if not self._left:
                raise StopAsyncIteration
        self._left -= 1


def streams_of_1000(items):
    return items.group(1000).map(stream).flatten()


async def inner_flows_alone(count):
    return 1000 * await collected(
        count // 1000, lambda flow: flow.flat_map(lambda n: cf.source([n]))
    )


def branch_of(item):
    return item % BRANCHES


def negated(flow):
    return flow.map(operator.neg)


def routed(flow):
    return flow.route(branch_of, dict.fromkeys(range(BRANCHES), negated))


def teed(flow):
    return flow.tee(*[negated] * BRANCHES)


async def forked_by_hand(count, to_all, is_merged):
    """For a consumer to iterate over the results, they have to go through one more channel."""

    async def feed():
        for item in range(count):
            if to_all:
                for tx, _ in channels:
                    await tx.send(item)
            else:
                await channels[branch_of(item)][0].send(item)
        for tx, _ in channels:
            tx.close()

    async def branch(rx, tx):
        with tx:
            async for item in rx:
                if is_merged:
                    await tx.send(operator.neg(item))
                else:
                    results.append(operator.neg(item))

    results, channels = [], [trio.open_memory_channel(64) for _ in range(BRANCHES)]
    results_tx, results_rx = trio.open_memory_channel(64)
    async with trio.open_nursery() as nursery:
        with results_tx:
            for _, rx in channels:
                nursery.start_soon(branch, rx, results_tx.clone())
        nursery.start_soon(feed)
        return await count_items(results_rx) + len(results)


def forking(name, build, copies):
    def results(count):
        return count * copies

    return [
        Job(
            f"{name} to 4 branches, {how}",
            counting(on_trio(run, build), results),
            "trio, by hand",
            counting(on_trio(forked_by_hand, copies > 1, run is iterated), results),
            (5_000, 50_000),
            floor=8,
            aim=20,
        )
        for how, run in ENDS
    ]


def key_of(item):
    return item % KEYS


def time_of(item):
    return item / 20_000


def add_one(count, item):
    return count + 1


async def aggregated(count, time):
    flow = cf.source(range(count)).aggregate(add_one, int, every=1, key=key_of, time=time)
    return sum(each.value for each in await flow.collect())


def aggregated_in_a_loop(count):
    counts = {}
    for item in range(count):
        key = key_of(item)
        counts[key] = add_one(counts.get(key, 0), item)
    return sum(counts.values())


def aggregated_by_time_in_a_loop(count):
    counts = {}
    for item in range(count):
        key = key_of(item), time_of(item) // 1
        counts[key] = add_one(counts.get(key, 0), item)
    return sum(counts.values())


def is_small(item):
    return item < math.inf


def is_large(item):
    return item >= math.inf


def by_eight(item):
    return item % 8


def aggregating(name, time, peer):
    ours = on_trio(aggregated, time)
    return Job(
        f"aggregate, 1,000 keys, {name}", ours, "a plain loop", peer, (20_000, 400_000), 0.3, 0.6
    )


JOBS = [
    *beside(STREAMABLE, "skip", lambda f: f.skip(100), lambda s: s.skip(100), lambda n: n - 100),
    Job(
        "no flow, but an iterator that checks for cancellation",
        on_trio(lambda count: count_items(Checking(count))),
        "streamable's skip",
        on_uvloop(streamed, lambda items: items.skip(0)),
    ),
    *beside(STREAMABLE, "take_while", lambda f: f.take_while(is_small), lambda s: s.take(is_large)),
    *beside(
        STREAMABLE,
        "batch by key",
        lambda flow: flow.batch(25, key=by_eight),
        lambda items: items.group(25, by=by_eight),
        lambda count: count // 25,
    ),
    *beside(STREAMABLE, "concat", lambda f: cf.concat(f, f), lambda s: s + s, lambda n: 2 * n),
    *beside(
        STREAMABLE,
        "flat_map of flows of 1,000",
        lambda flow: flow.batch(1000).flat_map(cf.source),
        streams_of_1000,
    ),
    Job(
        "no items, but an inner flow for each 1,000",
        on_trio(inner_flows_alone),
        "streamable's flat_map of flows",
        on_uvloop(streamed, streams_of_1000),
    ),
    *beside("aiostream", "enumerate", cf.Flow.enumerate, aio.enumerate),
    *beside(
        "aiostream",
        "scan",
        lambda flow: flow.scan(operator.add, 0),
        lambda items: aio.accumulate(items, operator.add),
    ),
    *beside(
        "aiostream", "zip", lambda f: cf.zip(f, f), lambda s: aio.zip(s, s), sizes=(1_000, 10_000)
    ),
    *forking("route", routed, 1),
    *forking("tee", teed, BRANCHES),
    aggregating("by the clock", None, aggregated_in_a_loop),
    aggregating("by the items' times", time_of, aggregated_by_time_in_a_loop),
]
