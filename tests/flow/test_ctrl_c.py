"""Ctrl-C at a random instant comes out bare, and leaves nothing open or running."""

import gc
import itertools
import os
import random
import signal
import time
from contextlib import asynccontextmanager

import pytest
import trio

import chanflow as cf
from tests.helpers import AsyncByHand, agen, echo, failing_on, relay

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs an interval timer"),
    # Python itself can be interrupted between making a coroutine and awaiting it.
    pytest.mark.filterwarnings("ignore:coroutine .* was never awaited"),
    pytest.mark.timeout(120, method="thread"),  # the other method uses the timer too
]

ROUNDS = int(os.environ.get("CTRL_C_ROUNDS", "12"))


class Connection:
    """A resource that can itself be relied on under Ctrl-C."""

    def __init__(self):
        self.open = 0

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self):
        self.open += 1

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(self, *exc_info):
        self.open -= 1


CONNECTION = Connection()
OVERSLEPT = []


async def twice(item):
    yield item
    yield item


async def waiting_twice(item):
    yield await echo(item)
    yield item


async def quick(item):
    return item


def numbers():
    return cf.source(itertools.count(), capacity=8)


SHAPES = {
    "sync": lambda: numbers().map(abs).filter(bool).flat_map(lambda n: (n for _ in "ab")),
    "async": lambda: numbers().map(quick).map(echo).map(lambda n: echo(n)),
    "async source": lambda: cf.source(agen(itertools.count())).map(abs),
    "generators": lambda: numbers().flat_map(twice).flat_map(lambda n: AsyncByHand([n])),
    "pooled generators": lambda: numbers().flat_map(waiting_twice, workers=3),
    "unordered generators": lambda: numbers().flat_map(twice, workers=3, ordered=False),
    "gathered generators": lambda: numbers().flat_map(twice, retry=cf.Retry(2), timeout=9),
    "pool": lambda: numbers().map(echo, workers=4).filter(quick, workers=cf.Auto(1, 4)),
    "options": lambda: numbers().map(echo, workers=3, key=bool, timeout=9, rate=cf.Rate(10**6)),
    "resource": lambda: numbers().map(lambda _, n: echo(n), resource=lambda: CONNECTION, workers=2),
    "on_error": lambda: numbers().map(lambda n: failing_on(n)(n), on_error=lambda f: echo(f)),
    "batch": lambda: numbers().batch(3).map(sum).batch(2, within=0.0001),
    "strict": lambda: numbers().buffer(4, cf.DropOldest()).map(abs).map(echo, workers=2),
    "paced": lambda: numbers().buffer(9, pace=cf.Watermarks()).map(echo),
    "through": lambda: numbers().through(relay),
    "merge": lambda: cf.merge(numbers(), numbers().map(echo)),
    "route": lambda: numbers().route(bool, {True: lambda f: f.map(echo)}, default=lambda f: f),
    "tee": lambda: numbers().tee(lambda f: f.take(5), lambda f: f.batch(2, key=bool)),
    "zip": lambda: cf.zip(numbers().enumerate(), cf.concat(numbers().take(9), numbers())),
    "timers": lambda: numbers().debounce(9, abs, max_keys=2).aggregate(max, int, every=0.001),
    "flows": lambda: numbers().flat_map(lambda n: cf.source([n, n]).map(echo)),
    "expand": lambda: numbers().expand(lambda n, add: add(-1) if n > 0 else n),
    "threads": lambda: numbers().map(abs, run_in="thread", workers=2),
    "thread source": lambda: cf.source(itertools.count(), run_in="thread").map(abs),
}


async def iterating(flow):
    async with flow.open() as run:
        async for _ in run:
            pass


async def into(flow):
    tx, _rx = cf.open_chain(1, cf.DropOldest())
    await flow.into(tx)


async def again_and_again(flow):
    while True:
        await flow().take(3).run()


ENDS = [iterating, into, lambda flow: flow.for_each(id), lambda flow: flow.run()]


@pytest.fixture
def interrupt_after():
    def on_alarm(number, frame):
        signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    usual = signal.signal(signal.SIGALRM, on_alarm)
    gc.disable()  # Python ignores an interrupt that lands in a finalizer
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, usual)
    gc.enable()
    gc.collect()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_at_a_random_instant(shape, interrupt_after):
    rng = random.Random(shape)

    async def main(end):
        flow = SHAPES[shape]()
        interrupt_after(rng.uniform(0.00001, 0.004))
        try:
            await end(flow)
        finally:
            assert not trio.lowlevel.current_task().child_nurseries

    for end in ENDS * ROUNDS:
        with pytest.raises(KeyboardInterrupt):
            trio.run(main, end)
        assert not CONNECTION.open


@pytest.mark.parametrize("shape", ["sync", "async", "resource", "merge"])
def test_while_runs_open_and_close(shape, interrupt_after):
    rng = random.Random(shape)

    async def main():
        interrupt_after(rng.uniform(0.00001, 0.004))
        await again_and_again(SHAPES[shape])

    for _ in range(4 * ROUNDS):
        with pytest.raises(KeyboardInterrupt):
            trio.run(main)
        assert not CONNECTION.open


def stuck(*args):
    time.sleep(10)
    OVERSLEPT.append(args)


async def stuck_generator(item):
    yield stuck()


@asynccontextmanager
async def stuck_resource():
    yield stuck()


@pytest.mark.parametrize(
    "build",
    [
        lambda flow: flow.map(stuck),
        lambda flow: flow.map(stuck, retry=cf.Retry(2)),
        lambda flow: flow.map(echo, key=stuck),
        lambda flow: flow.map(failing_on(0), on_error=stuck),
        lambda flow: flow.flat_map(stuck_generator),
        lambda flow: flow.flat_map(stuck_generator, workers=2),
        lambda flow: flow.batch(2, weigh=stuck),
        lambda flow: flow.through(lambda rx, tx: stuck()),
        lambda flow: flow.expand(lambda n, add: n, unique=stuck),
        lambda flow: flow.map(max, resource=stuck_resource),
        lambda flow: cf.source(map(stuck, [1])),
    ],
)
def test_it_stops_user_code_that_is_stuck(build, interrupt_after):
    async def main():
        interrupt_after(0.05)
        await build(numbers()).run()

    OVERSLEPT.clear()
    with pytest.raises(KeyboardInterrupt):
        trio.run(main)
    assert not OVERSLEPT
