"""Simulated loads, run with the real library on virtual time.

Each takes a scaling policy and a seed, which also picks the sizes, call times and noise.
It returns the figures that the policy is judged by. `TARGETS` has the bounds for `Adaptive`.
"""

import contextlib
import itertools
import math
import random
from statistics import fmean

import trio

import chanflow as cf
from tests.helpers import Drops, run_virtually

MOST_WORKERS = 500
SETTLED = 20  # seconds


class BackEnd:
    """Serves ``limit`` calls at once. Others queue or, if it ``thrashes``, slow every call."""

    def __init__(self, rng, seconds, limit=math.inf, thrashes=False):
        self.rng, self.seconds, self.thrashes = rng, seconds, thrashes
        self.noise = rng.uniform(0.3, 0.7)
        self.limit = limit
        self.slots = trio.CapacityLimiter(math.inf if thrashes else limit)
        self.callers = 0
        self.served = []  # when each call ended
        self.seen = []  # (time, callers), as each call began

    def call_time(self):
        return self.seconds * self.rng.lognormvariate(-(self.noise**2) / 2, self.noise)

    async def call(self, item):
        self.callers += 1
        self.seen.append((trio.current_time(), self.callers))
        try:
            async with self.slots:
                crowding = max(1, self.callers / self.limit) ** 2 if self.thrashes else 1
                await trio.sleep(self.call_time() * crowding)
        finally:
            self.callers -= 1
        self.served.append(trio.current_time())

    def judge(self, begin, end, limit=None):
        limit = limit or self.limit
        served = sum(begin <= time < end for time in self.served)
        callers = [count for time, count in self.seen if begin <= time < end] or [self.callers]
        return {
            "throughput": served / (end - begin) / (limit / self.seconds),
            "mean callers": fmean(callers) / limit,
            "peak callers": max(callers) / limit,
        }


def scenario(fn):
    def run(policy, seed):
        rng = random.Random(f"{fn.__name__} {seed}")
        trio._core._run._r.seed(seed)  # trio shuffles its tasks, and has no public seed
        return run_virtually(fn, cf.Auto(1, MOST_WORKERS, policy), rng)

    run.__name__ = fn.__name__
    return run


async def consume_for(seconds, flow):
    with trio.move_on_after(seconds):
        await flow.for_each(id)


@scenario
async def load_step(auto, rng):
    need, back_end = rng.uniform(40, 60), BackEnd(rng, rng.uniform(0.05, 0.4))
    peak = need / back_end.seconds
    tx, rx = cf.open_chain(round(peak), cf.DropNewest())
    sizes = []

    async def arrive(rate, until):
        while trio.current_time() < until:
            await trio.sleep(rng.expovariate(rate))
            tx.send_nowait(None)
            sizes.append((trio.current_time(), pool.workers))

    async with cf.open_controller() as controller, tx:
        pool = controller.scale(rx, back_end.call, auto)
        for rate, until in ((peak / 20, 20), (peak, 45), (peak / 20, 105)):
            await arrive(rate, until)
    reached = [time for time, size in sizes if time > 20 and size >= need]
    return {
        "dropped": tx.statistics().dropped,
        "peak fill": tx.statistics().peak_buffer_used / round(peak),
        "peak workers": max(size for _, size in sizes) / need,
        "seconds to size": min(reached, default=math.inf) - 20,
        "workers after": sizes[-1][1] / need,
    }


@scenario
async def overload_arrives(auto, rng):
    """Arrivals step up to well past what the back end can serve."""
    back_end = BackEnd(rng, rng.uniform(0.05, 0.25), rng.randint(8, 40))
    most, overload = back_end.limit / back_end.seconds, rng.uniform(1.5, 3)
    tx, rx = cf.open_chain(round(most), cf.DropNewest())
    async with cf.open_controller() as controller, tx:
        controller.scale(rx, back_end.call, auto)
        while (now := trio.current_time()) < 90:
            await trio.sleep(rng.expovariate(most * (0.3 if now < 20 else overload)))
            tx.send_nowait(None)
    return back_end.judge(70, 90)


async def endless_input(auto, rng, ordered=False, thrashes=False):
    back_end = BackEnd(rng, rng.uniform(0.05, 0.25), rng.randint(8, 100), thrashes)
    flow = cf.source(itertools.count()).map(back_end.call, workers=auto, ordered=ordered)
    await consume_for(SETTLED + 30, flow)
    return back_end.judge(SETTLED, SETTLED + 30)


@scenario
async def queueing_back_end(auto, rng):
    return await endless_input(auto, rng)


@scenario
async def queueing_back_end_ordered(auto, rng):
    return await endless_input(auto, rng, ordered=True)


@scenario
async def thrashing_back_end(auto, rng):
    return await endless_input(auto, rng, thrashes=True)


@scenario
async def moving_limit(auto, rng):
    back_end = BackEnd(rng, rng.uniform(0.05, 0.25), 8)
    flow = cf.source(itertools.count()).map(back_end.call, workers=auto, ordered=False)
    moves = [(rng.uniform(25, 35), 64), (rng.uniform(70, 80), 8)]
    async with trio.open_nursery() as nursery:
        nursery.start_soon(consume_for, 115, flow)
        for when, limit in moves:
            await trio.sleep_until(when)
            back_end.slots.total_tokens = limit
    figures = {}
    for label, begin, end in (("after 20 s", 20, 35), ("after 8 s", 8, 20)):
        judged = [back_end.judge(when + begin, when + end, limit) for when, limit in moves]
        figures[f"throughput {label}"] = min(each["throughput"] for each in judged)
        figures[f"peak callers {label}"] = max(each["peak callers"] for each in judged)
    return figures


def workers_of(run):
    return [stage.workers for stage in run.statistics().stages if stage.name == "call"]


async def feed_slow_consumer(auto, rng, ordered):
    need, back_end = rng.uniform(5, 40), BackEnd(rng, rng.uniform(0.05, 0.25))
    waited, sizes = 0, []
    flow = cf.source(itertools.count()).map(back_end.call, workers=auto, ordered=ordered)
    async with flow.open() as run:
        for count in itertools.count():
            asked = trio.current_time()
            await run.receive()
            if asked > SETTLED:
                waited += trio.current_time() - asked
                sizes += workers_of(run) if count % 20 == 0 else []
            if asked > SETTLED + 30:
                break
            await trio.sleep(back_end.seconds / need)
    return {"seconds waited": waited, "peak workers": max(sizes) / need}


@scenario
async def slow_consumer(auto, rng):
    return await feed_slow_consumer(auto, rng, ordered=False)


@scenario
async def slow_consumer_ordered(auto, rng):
    """Here it may also wait for one very slow call, which no pool size prevents."""
    return await feed_slow_consumer(auto, rng, ordered=True)


async def watch_sizes(flow, begin, end):
    sizes = []

    async def discard():
        with contextlib.suppress(trio.ClosedResourceError):
            async for _ in run:
                pass

    async with trio.open_nursery() as nursery, flow.open() as run:
        nursery.start_soon(discard)
        for step in range(100):
            await trio.sleep_until(begin + (end - begin) * step / 99)
            sizes.append(workers_of(run))
    return list(zip(*sizes, strict=True))


@scenario
async def two_stages(auto, rng):
    limited = BackEnd(rng, rng.uniform(0.05, 0.25), rng.randint(8, 40))
    free = BackEnd(rng, rng.uniform(0.05, 0.25))
    back_ends = rng.sample([limited, free], 2)
    flow = cf.source(itertools.count())
    for back_end in back_ends:
        flow = flow.map(back_end.call, workers=auto)
    sizes = await watch_sizes(flow, SETTLED, SETTLED + 30)
    needs = [limited.limit / limited.seconds * each.seconds for each in back_ends]
    return {
        "throughput": limited.judge(SETTLED, SETTLED + 30)["throughput"],
        "mean workers": max(fmean(size) / need for size, need in zip(sizes, needs, strict=True)),
        "peak over maximum": max(map(max, sizes)) / MOST_WORKERS,
    }


async def calls_of(seconds, limit, begin, end, auto, rng):
    back_end = BackEnd(rng, seconds, limit)
    flow = cf.source(itertools.count()).map(back_end.call, workers=auto, ordered=False)
    await consume_for(end, flow)
    return back_end.judge(begin, end)


@scenario
async def calls_of_1_ms(auto, rng):
    return await calls_of(0.001, rng.randint(4, 10), 3, 6, auto, rng)


@scenario
async def calls_of_5_s(auto, rng):
    return await calls_of(5, rng.randint(8, 60), 300, 700, auto, rng)


@scenario
async def cpu_bound(auto, rng):
    """Each call holds the whole loop for a while, and then waits a little."""
    clock, back_end = trio.lowlevel.current_clock(), BackEnd(rng, rng.uniform(0.002, 0.01))

    async def call(item):
        clock.jump(back_end.call_time())
        await trio.sleep(back_end.seconds)

    flow = cf.source(itertools.count()).map(call, workers=auto)
    return {"workers": max((await watch_sizes(flow, SETTLED, SETTLED + 20))[0])}


async def paced(pacing, auto, rng):
    back_end = BackEnd(rng, rng.uniform(0.05, 0.25), rng.randint(8, 40))
    tx, rx = cf.open_chain(rng.randint(100, 400), cf.DropNewest(), on_drop=(drops := Drops()))
    fills = []

    async def call(item):
        if trio.current_time() > SETTLED:
            fills.append(rx.statistics().fill)
        await back_end.call(item)

    with trio.move_on_after(SETTLED + 20):
        async with cf.open_controller() as controller:
            controller.pace(tx, pacing)
            controller.scale(rx, call, auto)
            await tx.send_many(itertools.count())
    return {
        "dropped": sum(reason == "overflow" for _, reason in drops),
        "throughput": back_end.judge(SETTLED, SETTLED + 20)["throughput"],
        "lowest fill": min(fills),
        "peak fill": max(fills),
    }


@scenario
async def paced_by_watermarks(auto, rng):
    return await paced(cf.Watermarks(), auto, rng)


@scenario
async def paced_smoothly(auto, rng):
    return await paced(cf.Smooth(), auto, rng)


def at_least(bound):
    return (bound, math.inf)


def at_most(bound):
    return (0, bound)


TARGETS = {
    load_step: {
        "dropped": at_most(0),
        "peak fill": at_most(0.79),
        "peak workers": at_most(1.6),
        "workers after": at_most(0.2),
    },
    overload_arrives: {"throughput": at_least(0.9), "peak callers": at_most(2)},
    queueing_back_end: {"throughput": at_least(0.9), "peak callers": at_most(1.6)},
    queueing_back_end_ordered: {"throughput": at_least(0.85), "peak callers": at_most(1.6)},
    thrashing_back_end: {"throughput": at_least(0.75), "peak callers": at_most(1.6)},
    moving_limit: {"throughput after 20 s": at_least(0.85), "peak callers after 20 s": at_most(2)},
    slow_consumer: {"seconds waited": at_most(0), "peak workers": at_most(2)},
    slow_consumer_ordered: {"seconds waited": at_most(1), "peak workers": at_most(2)},
    two_stages: {
        "throughput": at_least(0.8),
        "mean workers": at_most(2),
        "peak over maximum": at_most(0.6),
    },
    calls_of_1_ms: {"throughput": at_least(0.85), "peak callers": at_most(2)},
    calls_of_5_s: {"throughput": at_least(0.85), "peak callers": at_most(2)},
    cpu_bound: {"workers": at_most(20)},
    paced_by_watermarks: {
        "dropped": at_most(0),
        "throughput": at_least(0.9),
        "lowest fill": (0.4, 0.55),
        "peak fill": (0.75, 0.85),
    },
    paced_smoothly: {
        "dropped": at_most(0),
        "throughput": at_least(0.9),
        "lowest fill": at_least(0.1),
        "peak fill": at_most(0.4),
    },
}


def misses(scenario, figures):
    return {
        name: figures[name]
        for name, (low, high) in TARGETS[scenario].items()
        if not low <= figures[name] <= high
    }
