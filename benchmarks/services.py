import trio

import chanflow as cf
from benchmarks.chains import produce
from benchmarks.flows import checkpoint
from benchmarks.jobs import Job, on_trio


async def call_from_many(call, count, callers):
    replies = []

    async def client():
        for request in range(count // callers):
            replies.append(await call(request))

    async with trio.open_nursery() as nursery:
        for _ in range(callers):
            nursery.start_soon(client)
    return len(replies)


async def served(count, callers):
    async with cf.open_service(checkpoint) as service:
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


async def scaled(count):
    tx, rx = cf.open_chain(128)
    async with cf.open_controller() as controller:
        pool = controller.scale(rx, checkpoint, workers=32)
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
    Job(
        "controller.scale, 32 workers",
        on_trio(scaled),
        "trio, by hand",
        on_trio(scaled_by_hand),
        SIZES,
    ),
]
