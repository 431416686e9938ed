"""Histograms of waiting time and call time."""

import random
import time

import pytest
import trio

import chanflow as cf
from tests.helpers import echo, sleeper, stage, start

SCRIPT = [(0, 1), (0.25, 1), (0.5, 4), (0.75, 1)]  # when each item comes, and how long it takes
WAITS = 0 + 0.75 + 1.5 + 5.25


async def send(tx, script=SCRIPT):
    with tx:
        for at, seconds in script:
            await trio.sleep_until(at)
            await tx.send(seconds)


def totals(statistics):
    waits, calls = statistics.wait_times, statistics.call_times
    return waits.count, pytest.approx(waits.seconds), calls.count, pytest.approx(calls.seconds)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (4, WAITS, 4, 7)),
        ({"order": cf.Priority(abs)}, (4, 0.75 + 1.25 + 2.5, 4, 7)),
        ({"capacity": 2, "overflow": cf.DropOldest()}, (3, 0.5 + 4.25, 3, 6)),
        ({"capacity": 1}, (4, 0.75 + 1 + 4, 4, 7)),
    ],
)
async def test_a_pool(options, expected, autojump_clock):
    tx, rx = cf.open_chain(**{"capacity": 9, **options})
    async with cf.open_controller() as controller:
        pool = controller.scale(rx, trio.sleep, workers=1)
        assert pool.statistics().call_times is None
        pool.measure_latency()
        await send(tx)
    assert totals(pool.statistics()) == expected


@pytest.mark.parametrize("before", [lambda flow: flow, lambda flow: flow.buffer(9, max_age=99)])
async def test_a_stage(before, autojump_clock, nursery):
    tx, rx = cf.open_chain(9)
    async with before(cf.source(rx)).map(trio.sleep, timeout=99).open() as run:
        run.measure_latency()
        nursery.start_soon(send, tx)
        assert totals(stage(await run.wait(), "sleep")) == (4, WAITS, 4, 7)


@pytest.mark.parametrize(
    ("options", "expected"), [({}, (4, WAITS, 4, 7)), ({"batch": 2}, (4, 0.75 + 0.5 + 4.25, 3, 6))]
)
async def test_a_service(options, expected, autojump_clock, nursery):
    async def handler(request):
        await trio.sleep(max(request) if options else request)
        return request

    async with cf.open_service(handler, 1, **options) as service:
        service.measure_latency()
        for at, seconds in SCRIPT:
            await trio.sleep_until(at)
            await start(nursery, service.call, seconds)
    assert totals(service.statistics().pool) == expected


async def test_slow_calls_stand_out_among_quick_ones(autojump_clock):
    flow = cf.source(range(5000)).map(lambda n: echo(n) if n % 50 else sleeper(2)(n), workers=8)
    async with flow.open() as run:
        run.measure_latency()
        figures = (await run.wait()).stages[1]
    calls = figures.call_times
    assert (calls.count, figures.wait_times.count, calls.seconds) == (5000, 5000, 200)
    assert calls.quantile(0.5) < 0.001 and 1.6 < calls.quantile(0.99) <= 2


async def test_a_slow_call_stands_out_in_a_threads_chunk():
    flow = cf.source(range(999)).map(lambda n: n % 100 == 99 and time.sleep(0.05), run_in="thread")
    async with flow.open() as run:
        run.measure_latency()
        calls = (await run.wait()).stages[1].call_times
    assert calls.count == 999 and calls.quantile(0.995) >= 0.04


async def test_a_call_counts_with_all_its_attempts(autojump_clock):
    async def flaky(item):
        await trio.sleep(1)
        if trio.current_time() < 2:
            raise OSError

    async with cf.source([1]).map(flaky, retry=cf.Retry(2, backoff=lambda _: 5)).open() as run:
        run.measure_latency()
        assert run.statistics().stages[1].call_times.quantile(0.5) is None
        assert totals((await run.wait()).stages[1]) == (1, 5, 1, 2)


async def test_a_failed_attempt_counts_though_its_retry_is_quick(autojump_clock):
    async def flaky(item):
        if item in failing:
            failing.remove(item)
            await trio.sleep(1)
            raise OSError

    failing, retry = set(range(0, 2000, 100)), cf.Retry(2, backoff=lambda _: 0)
    async with cf.source(range(2000)).map(flaky, workers=8, retry=retry, window=2000).open() as run:
        run.measure_latency()
        calls = (await run.wait()).stages[1].call_times
    assert (calls.count, calls.counts[calls.bounds.index(1)]) == (2000, 20)
    assert calls.seconds == pytest.approx(20)


async def test_a_long_job_keeps_its_waits_right(autojump_clock):
    tx, rx = cf.open_chain(99)
    async with cf.open_controller() as controller:
        (pool := controller.scale(rx, trio.sleep, workers=1)).measure_latency()
        await send(tx, [(n // 2 * 2, 1) for n in range(12_000)])
    assert totals(pool.statistics()) == (12_000, 6000, 12_000, 12_000)


async def test_a_stall_among_quick_calls_shows_in_the_waits(autojump_clock):
    async def handle(item):
        if 2000 <= item < 2004:
            await trio.sleep(5)

    tx, rx = cf.open_chain(64)
    async with cf.open_controller() as controller, tx:
        (pool := controller.scale(rx, handle, workers=4)).measure_latency()
        await tx.send_many(range(2100))
    assert pool.statistics().wait_times.seconds == pytest.approx(64 * 5, rel=0.1)


async def test_a_services_queue_is_timed_from_when_measuring_began(autojump_clock, nursery):
    async with cf.open_service(trio.sleep, workers=1) as service:
        for _ in range(3):
            await start(nursery, service.call, 1)
        await trio.sleep(0.5)
        service.measure_latency()
    assert totals(service.statistics().pool) == (3, 0.5 + 1.5, 3, 3)


async def test_sampled_waits_do_not_favour_the_first_of_a_burst(autojump_clock):
    async def handle(sent):
        waits.append(trio.current_time() - sent)
        if rng.random() < 0.03:
            await trio.sleep(0.05)

    waits, rng, (tx, rx) = [], random.Random(2), cf.open_chain(1000)
    async with cf.open_controller() as controller, tx:
        (pool := controller.scale(rx, handle, workers=4)).measure_latency()
        for _ in range(30):
            await tx.send_many([trio.current_time()] * 100)
            await trio.sleep(0.05)
    assert pool.statistics().wait_times.seconds == pytest.approx(sum(waits), rel=0.15)


async def test_a_flood_of_slow_calls_has_exact_call_times_and_sampled_waits(autojump_clock):
    times = [0.01 * (1 + n % 7) for n in range(20_000)]
    tx, rx = cf.open_chain(len(times))
    async with cf.open_controller() as controller:
        (pool := controller.scale(rx, trio.sleep, workers=400)).measure_latency()
        with tx:
            await tx.send_many(times)
    waits, calls = pool.statistics().wait_times, pool.statistics().call_times
    assert (waits.count, calls.count, calls.seconds) == (20_000, 20_000, pytest.approx(sum(times)))
    assert calls.counts[calls.bounds.index(0.01)] == times.count(0.01)
    assert calls.counts[calls.bounds.index(0.08)] == times.count(0.07)
    assert waits.seconds / waits.count == pytest.approx(trio.current_time() / 2, rel=0.1)
