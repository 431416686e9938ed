"""A service under more load than it can serve, beside a plain trio channel and pool."""

import random
from contextlib import asynccontextmanager, suppress

import trio

import chanflow as cf
from tests.control.scenarios import BackEnd
from tests.helpers import run_virtually

WORKERS = 4


@asynccontextmanager
async def chanflow_service(handler):
    async with cf.open_service(handler) as service:
        yield service.call


@asynccontextmanager
async def plain_pool(handler):
    """The same workers and bound. It even skips requests whose caller has left."""

    async def call(request):
        done, left = trio.Event(), []
        tx.send_nowait((request, done, left))
        try:
            await done.wait()
        finally:
            left.append(True)

    async def work():
        async for request, done, left in rx:
            if not left:
                await handler(request)
                done.set()

    tx, rx = trio.open_memory_channel(256)
    async with trio.open_nursery() as nursery, tx:
        for _ in range(WORKERS):
            nursery.start_soon(work)
        yield call


def simulate(open_server, phases, seed):
    """Run phases of (load, length in call times), with deadlines of about seven call times.

    Return, in call times, when each call was made and whether it was answered in time.
    """

    async def main():
        rng = random.Random(seed)
        back_end = BackEnd(rng, 1)
        patience = rng.uniform(6.5, 7.5)

        async def caller():
            asked, answered = trio.current_time(), False
            with trio.move_on_after(patience), suppress(cf.Overloaded, trio.WouldBlock):
                await call(None)
                answered = True
            calls.append((asked, answered))

        async with open_server(back_end.call) as call, trio.open_nursery() as nursery:
            for load, length in phases:
                until = trio.current_time() + length
                while trio.current_time() < until:
                    await trio.sleep(rng.expovariate(load * WORKERS))
                    nursery.start_soon(caller)

    calls = []
    run_virtually(main)
    return calls


def goodput(open_server, load, seed, length=400):
    """Timely answers, as a share of what the workers can do."""
    calls = simulate(open_server, [(load, length)], seed)
    return sum(answered for asked, answered in calls if asked > 20) / (WORKERS * (length - 20))
