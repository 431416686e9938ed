"""Ten times the input takes ten times the work, and no more memory.

Work is counted in function calls, which doesn't depend on the machine.
"""

import cProfile
import pstats
from contextlib import nullcontext

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import echo, failing_on, filled, measuring_memory, relay, run_virtually

pytestmark = pytest.mark.slow


async def twice(item):
    yield item
    yield item


def pooled(fn=echo, **options):
    return lambda flow: flow.map(fn, workers=4, **options)


def buffered(**options):
    return lambda flow: flow.buffer(16, cf.DropOldest(), **options)


STAGES = {
    "fused": lambda flow: flow.map(abs).filter(bool).flat_map(lambda n: [n, n]).take(10**9),
    "async": lambda flow: flow.map(echo).flat_map(twice),
    "on_error": lambda flow: flow.map(lambda n: failing_on(n)(n), on_error=id),
    "batch": lambda flow: flow.batch(7, within=1).batch(9, weigh=len),
    "through": lambda flow: flow.through(relay),
    "merge": lambda flow: cf.merge(flow, flow),
    "streams": lambda flow: flow.flat_map(twice, workers=4),
    "expand": lambda flow: flow.expand(lambda n, add: add(-n) if n > 0 else None),
    "auto": lambda flow: flow.map(lambda n: trio.sleep(0.01), workers=cf.Auto(3, 4)),
    "unordered": pooled(ordered=False),
    "key": pooled(key=int),
    "rate": pooled(rate=cf.Rate(10, 0.01)),
    "retry and timeout": pooled(retry=cf.Retry(2), timeout=1),
    "resource": pooled(lambda _, n: echo(n), resource=nullcontext),
    "limits": buffered(limits=[cf.Limit(1, cf.DropOldest(), key=int)], max_age=1),
    "priority": buffered(order=cf.Priority(int), weigh=lambda n: 2),
    "round robin": buffered(order=cf.RoundRobin(int)),
    "pace": buffered(pace=cf.Watermarks()),
}


def work_of(main):
    profile = cProfile.Profile()
    profile.runcall(run_virtually, main)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("name", STAGES)
def test_a_longer_input(name):
    def job(count):
        return lambda: STAGES[name](cf.source(range(count))).for_each(id)

    run_virtually(job(50))
    assert work_of(job(4000)) < 12 * work_of(job(400))
    peaks = []
    for count in (400, 4000):
        with measuring_memory() as memory:
            run_virtually(job(count))
        peaks.append(memory.peak)
    assert peaks[1] < 1.5 * peaks[0] + 100_000


async def many_chains(count):
    selector = cf.Selector({key: filled([key], close=True)[1] for key in range(count)})
    assert len([pair async for pair in selector]) == count


def many_senders(**options):
    async def job(count):
        tx, rx = cf.open_chain(8, **options)

        async def send(tx, item):
            with tx:
                await tx.send(item)

        async with trio.open_nursery() as nursery:
            with tx:
                for item in range(count):
                    nursery.start_soon(send, tx.clone(), item)
            await wait_all_tasks_blocked()
            if "max_age" not in options:
                assert len([item async for item in rx]) == count

    return job


async def many_workers(count):
    workers = count // 2
    await cf.source(range(count)).for_each(lambda _: trio.sleep(1), workers=workers)
    assert trio.current_time() == 2


async def many_callers(count):
    async with cf.open_service(echo, capacity=count) as service, trio.open_nursery() as nursery:
        for request in range(count):
            nursery.start_soon(service.call, request)


CROWDS = {
    "chains": many_chains,
    "senders": many_senders(),
    "patient senders": many_senders(overflow=cf.Reject(after=60)),
    "senders under quotas": many_senders(limits=[cf.Limit(1, cf.Block(), key=lambda n: n % 3)]),
    "senders behind expiry": many_senders(max_age=1),
    "workers": many_workers,
    "callers": many_callers,
}


@pytest.mark.parametrize("name", CROWDS)
def test_a_crowd_of_ten_thousand(name):
    assert work_of(lambda: CROWDS[name](10_000)) < 12 * work_of(lambda: CROWDS[name](1000))
