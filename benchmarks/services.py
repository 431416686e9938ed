from contextlib import suppress

import trio
from outcome import Value

import chanflow as cf
from benchmarks.chains import produce
from benchmarks.flows import checkpoint, terminal
from benchmarks.jobs import Job, on_trio
from chanflow import observe


async def call_from_many(call, count, callers):
    replies = []

    async def client():
        for request in range(count // callers):
            replies.append(await call(request))

    async with trio.open_nursery() as nursery:
        for _ in range(callers):
            nursery.start_soon(client)
    return len(replies)


async def served(count, callers, is_measured=False):
    async with cf.open_service(checkpoint) as service:
        if is_measured:
            service.measure_latency()
        return await call_from_many(service.call, count, callers)


async def served_by_hand(count, callers):
    async def call(request):
        reply_tx, reply_rx = trio.open_memory_channel(1)
        await tx.send((request, reply_tx))
        return await reply_rx.receive()

    async def work():
        async for request, reply_tx in rx:
            reply_tx.send_nowait(await checkpoint(request))

    tx, rx = trio.open_memory_channel(256)
    async with trio.open_nursery() as nursery, tx:
        for _ in range(4):
            nursery.start_soon(work)
        return await call_from_many(call, count, callers)


async def all_at_once(requests):
    await trio.lowlevel.checkpoint()
    return requests


async def batched(count, within):
    async with cf.open_service(all_at_once, batch=32, within=within) as service:
        return await call_from_many(service.call, count, 256)


async def batched_by_hand(count, within, polls):
    async def call(request):
        await tx.send(job := [request, trio.Event()])
        await job[1].wait()
        return job[0]

    async def work():
        async for first in rx:
            jobs = [first]
            with trio.move_on_after(within), suppress(trio.EndOfChannel):
                while len(jobs) < 32:
                    try:
                        jobs.append(rx.receive_nowait() if polls else await rx.receive())
                    except trio.WouldBlock:
                        jobs.append(await rx.receive())
            for job, reply in zip(jobs, await all_at_once([job[0] for job in jobs]), strict=True):
                job[0] = reply
                job[1].set()

    tx, rx = trio.open_memory_channel(256)
    async with trio.open_nursery() as nursery, tx:
        for _ in range(4):
            nursery.start_soon(work)
        return await call_from_many(call, count, 256)


async def batched_barely(count):
    """Only what trio charges for a call that knows its deadline: no bound, timer or counts."""

    async def call(request):
        await trio.lowlevel.checkpoint_if_cancelled()
        jobs.append([request, trio.lowlevel.current_task(), trio.current_effective_deadline()])
        return await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)

    async def work():
        while True:
            batch, jobs[:32] = jobs[:32], []
            for job, reply in zip(batch, await all_at_once([job[0] for job in batch]), strict=True):
                trio.lowlevel.reschedule(job[1], Value(reply))

    jobs = []
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(work)
        replies = await call_from_many(call, count, 256)
        nursery.cancel_scope.cancel()
    return replies


async def coalesced(count):
    async with cf.open_service(checkpoint, coalesce=abs) as service:
        return await call_from_many(service.call, count, 50)


async def coalesced_by_hand(count):
    async def perform(request, flight):
        async with limiter:
            flight.append(await checkpoint(request))
        del flights[request]
        flight[0].set()

    async def call(request):
        if (flight := flights.get(request)) is None:
            flight = flights[request] = [trio.Event()]
            nursery.start_soon(perform, request, flight)
        await flight[0].wait()
        return flight[1]

    flights, limiter = {}, trio.CapacityLimiter(4)
    async with trio.open_nursery() as nursery:
        return await call_from_many(call, count, 50)


async def on_the_dashboard(count, callers, is_shown=True):
    """If a spare chain is shown in its place, only the drawing and its nursery cost anything."""
    async with (
        cf.open_service(checkpoint) as service,
        observe.dashboard(service if is_shown else cf.open_chain(1)[0], console=terminal()),
    ):
        return await call_from_many(service.call, count, callers)


async def nap(item):
    await trio.sleep(0.002)


async def scaled(count, is_measured=False, handler=checkpoint, workers=32):
    tx, rx = cf.open_chain(128)
    async with cf.open_controller() as controller:
        pool = controller.scale(rx, handler, workers)
        if is_measured:
            pool.measure_latency()
        await produce(tx, count)
    return pool.statistics().completed


async def scaled_by_hand(count):
    async def work():
        async for item in rx:
            done.append(await checkpoint(item))

    done = []
    tx, rx = trio.open_memory_channel(128)
    async with trio.open_nursery() as nursery:
        for _ in range(32):
            nursery.start_soon(work)
        await produce(tx, count)
    return len(done)


SIZES = (2_000, 20_000)

JOBS = [
    *(
        Job(
            f"service.call, {name}",
            on_trio(served, callers),
            "trio, by hand",
            on_trio(served_by_hand, callers),
            SIZES,
            1,
            2,
        )
        for name, callers in (("1 caller", 1), ("50 callers", 50))
    ),
    *(
        Job(
            f"a batched service, 256 callers{name}",
            on_trio(batched, 0.002),
            f"trio, by hand, with {how}",
            on_trio(batched_by_hand, 0.002, how == "receive_nowait"),
            (2_560, 25_600),
            1.3,
            2,
        )
        for name, how in (("", "receive"), (", again", "receive_nowait"))
    ),
    Job(
        "batching with no chanflow, bound, timer or counts",
        on_trio(batched_barely),
        "trio, by hand, with receive_nowait",
        on_trio(batched_by_hand, 0.002, True),
        (2_560, 25_600),
    ),
    Job(
        "coalesce, 50 callers",
        on_trio(coalesced),
        "trio, by hand",
        on_trio(coalesced_by_hand),
        SIZES,
    ),
    Job(
        "a service on the dashboard",
        on_trio(on_the_dashboard, 50),
        "the same, unwatched",
        on_trio(served, 50),
        (50_000, 150_000),
        0.97,
    ),
    Job(
        "a service that isn't measured, under the dashboard of an idle chain",
        on_trio(on_the_dashboard, 50, False),
        "the same, with no dashboard",
        on_trio(served, 50),
        (50_000, 150_000),
    ),
    Job(
        "controller.scale with histograms",
        on_trio(scaled, True),
        "the same, unwatched",
        on_trio(scaled),
        (20_000, 100_000),
        0.97,
    ),
    Job(
        "controller.scale with histograms, 500 calls of 2 ms",
        on_trio(scaled, True, nap, 500),
        "the same, unwatched",
        on_trio(scaled, False, nap, 500),
        (20_000, 60_000),
        0.97,
    ),
    Job(
        "a service with histograms",
        on_trio(served, 50, True),
        "the same, unwatched",
        on_trio(served, 50),
        (5_000, 50_000),
        0.97,
    ),
    Job(
        "controller.scale, 32 workers",
        on_trio(scaled),
        "trio, by hand",
        on_trio(scaled_by_hand),
        SIZES,
    ),
]
