import asyncio
import collections
import contextlib
import functools
from time import perf_counter

import trio
from trio.lowlevel import checkpoint_if_cancelled

import chanflow as cf
from benchmarks.jobs import Job, on_trio, on_uvloop

TRIO = "trio channel"


async def produce(tx, count):
    with tx:
        for item in range(count):
            await tx.send(item)


async def count_items(rx):
    seen = 0
    async for _ in rx:
        seen += 1
    return seen


async def pump(count, open_channel, capacity, pairs=1):
    tx, rx = open_channel(capacity)
    counts = []

    async def consume(rx):
        counts.append(await count_items(rx))

    async with trio.open_nursery() as nursery:
        with tx:
            for _ in range(pairs):
                nursery.start_soon(produce, tx.clone(), count // pairs)
                nursery.start_soon(consume, rx.clone())
    return sum(counts)


async def pump_queue(count, capacity):
    queue = asyncio.Queue(capacity)

    async def put_all():
        for item in range(count):
            await queue.put(item)
        await queue.put(None)

    task, seen = asyncio.create_task(put_all()), 0
    while await queue.get() is not None:
        seen += 1
    await task
    return seen


async def checks_alone(count):
    """What trio asks of a send and a receive, and asyncio doesn't. There is no channel."""
    for item in range(count):
        await check()
        await check()
        if not item % 64:
            await trio.lowlevel.checkpoint()
            await trio.lowlevel.checkpoint()
    return item + 1


async def check():
    await trio.lowlevel.checkpoint_if_cancelled()


class BareChain:
    """A deque, with a chain's cancellation checks and turns. It has no bound, waiters or counts."""

    def __init__(self):
        self._items = collections.deque()
        self._calls, self._deadline, self._is_closed = 0, 0.0, False

    def __enter__(self):
        pass

    def __exit__(self, *exc_info):
        self._is_closed = True

    def __aiter__(self):
        return self

    async def _pause(self):
        await trio.lowlevel.cancel_shielded_checkpoint()
        self._calls, self._deadline = 0, perf_counter() + 0.001

    async def send(self, item):
        await checkpoint_if_cancelled()
        self._items.append(item)
        self._calls += 1
        if self._calls >= 64 or perf_counter() > self._deadline:
            await self._pause()

    async def __anext__(self):
        await checkpoint_if_cancelled()
        while not self._items:
            if self._is_closed:
                raise StopAsyncIteration
            await self._pause()
        item = self._items.popleft()
        self._calls += 1
        if self._calls >= 64 or perf_counter() > self._deadline:
            await self._pause()
        return item


async def pump_barely(count):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(produce, chain := BareChain(), count)
        return await count_items(chain)


async def pump_batches(count):
    tx, rx = cf.open_chain(1024)

    async def send_all():
        with tx:
            for start in range(0, count, 250):
                await tx.send_many(list(range(start, start + 250)))

    seen = 0
    async with trio.open_nursery() as nursery:
        nursery.start_soon(send_all)
        with contextlib.suppress(trio.EndOfChannel):
            while True:
                seen += len(await rx.receive_many(250))
    return seen


async def nowait(count, open_channel):
    tx, rx = open_channel(128)
    for item in range(count):
        tx.send_nowait(item)
        rx.receive_nowait()
    return item + 1


async def overload(count, policy):
    """Awaited sends, with a receiver that is stuck."""
    if policy is cf.Redirect:
        spill, _spilled = cf.open_chain(count)
    tx, _rx = cf.open_chain(128, policy(spill) if policy is cf.Redirect else policy())
    for item in range(count):
        try:  # noqa: SIM105
            await tx.send(item)
        except cf.ChainFull:
            pass
    return tx.statistics().offered


async def overload_nowait(count):
    tx, _rx = cf.open_chain(128, cf.DropOldest())
    for item in range(count):
        tx.send_nowait(item)
    return tx.statistics().offered


async def overload_by_hand(count, awaited):
    tx, rx = trio.open_memory_channel(128)
    for item in range(count):
        try:
            tx.send_nowait(item)
        except trio.WouldBlock:
            rx.receive_nowait()
            tx.send_nowait(item)
        if awaited:
            await trio.lowlevel.checkpoint()
    return item + 1


async def open_many(count, open_channel):
    for opened in range(1, count + 1):  # noqa: B007
        tx, rx = open_channel(8)
        tx.clone().close()
        tx.statistics()
        tx.close()
        rx.close()
    return opened


async def resized(count):
    tx, _rx = cf.open_chain(1)
    for size in range(1, count + 1):
        tx.resize(size)
    return tx.statistics().max_buffer_size


async def resized_limiter(count):
    limiter = trio.CapacityLimiter(1)
    for size in range(1, count + 1):
        limiter.total_tokens = size
    return limiter.total_tokens


async def fan_out(count, broadcast):
    counts = collections.Counter()

    async def listen(rx):
        seen = await count_items(rx)
        counts[seen] += 1

    async with trio.open_nursery() as nursery:
        if broadcast:
            tx = cf.Broadcast()
            for _ in range(100):
                nursery.start_soon(listen, tx.subscribe(128))
            await produce(tx, count)
        else:
            channels = [trio.open_memory_channel(128) for _ in range(100)]
            for _, rx in channels:
                nursery.start_soon(listen, rx)
            for item in range(count):
                for tx, _ in channels:
                    await tx.send(item)
            for tx, _ in channels:
                tx.close()
    return min(counts)


async def paced(count, policy):
    tx, rx = cf.open_chain(128)
    async with cf.open_controller() as controller, trio.open_nursery() as nursery:
        controller.pace(tx, policy)
        nursery.start_soon(produce, tx, count)
        return await count_items(rx)


async def latest(count, keys):
    """With fewer keys than are sent in a turn, items are replaced."""
    tx, rx = cf.open_chain(1024, order=cf.Latest(lambda item: item % keys))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(produce, tx, count)
        return await count_items(rx) + rx.statistics().dropped


def beside_trio(name, capacity, floor=None, aim=None, pairs=1, sizes=(5_000, 100_000), **options):
    ours = on_trio(pump, functools.partial(cf.open_chain, **options), capacity, pairs)
    peer = on_trio(pump, trio.open_memory_channel, capacity, pairs)
    return Job(name, ours, TRIO, peer, sizes, floor, aim)


OPTIONS = {
    "a limit by key": {"limits": [cf.Limit(50_000, cf.Block(), key=lambda item: item % 8)]},
    "Priority, 8 levels": {"order": cf.Priority(lambda item: item % 8)},
    "Priority, all distinct": {"order": cf.Priority(lambda item: item * 7919 % 1_000_003)},
    "RoundRobin, 8 keys": {"order": cf.RoundRobin(lambda item: item % 8)},
    "max_age": {"max_age": 60},
    "weigh": {"weigh": lambda item: 1},
}

JOBS = [
    beside_trio("chain, capacity 128", 128, 7, 10),
    Job(
        "no chain, but a deque with its checks and turns",
        on_trio(pump_barely),
        TRIO,
        on_trio(pump, trio.open_memory_channel, 128),
    ),
    beside_trio("chain, capacity 16", 16, 4, 6),
    beside_trio("chain, capacity 0", 0, 1.15, 1.5, sizes=(5_000, 50_000)),
    beside_trio("chain, 50 senders and 50 receivers", 128, pairs=50),
    Job(
        "chain, item by item",
        on_trio(pump, cf.open_chain, 128),
        "asyncio.Queue",
        on_uvloop(pump_queue, 128),
    ),
    Job(
        "no chain, but its cancellation checks and yields",
        on_trio(checks_alone),
        "asyncio.Queue",
        on_uvloop(pump_queue, 128),
    ),
    Job(
        "chain, batches of 250",
        on_trio(pump_batches),
        "asyncio.Queue",
        on_uvloop(pump_queue, 1024),
        (20_000, 500_000),
        8,
        15,
    ),
    Job(
        "chain, nowait calls",
        on_trio(nowait, cf.open_chain),
        TRIO,
        on_trio(nowait, trio.open_memory_channel),
    ),
    *(
        Job(
            f"overload, {policy.__name__}",
            on_trio(overload, policy),
            "trio, by hand",
            on_trio(overload_by_hand, True),
            (2_000, 20_000),
            1,
            3,
        )
        for policy in (cf.DropNewest, cf.DropOldest, cf.Reject, cf.Redirect)
    ),
    Job(
        "overload, DropOldest, nowait",
        on_trio(overload_nowait),
        "trio, by hand",
        on_trio(overload_by_hand, False),
    ),
    Job(
        "open, clone, statistics, close",
        on_trio(open_many, cf.open_chain),
        TRIO,
        on_trio(open_many, trio.open_memory_channel),
        (500, 10_000),
        0.8,
        1,
    ),
    Job("resize", on_trio(resized), "trio.CapacityLimiter", on_trio(resized_limiter)),
    *(
        beside_trio(f"{name}, capacity {capacity:,}", capacity, 3, 5, **options)
        for name, options in OPTIONS.items()
        for capacity in (128, 100_000)
    ),
    *(
        Job(
            f"Latest, {keys:,} keys",
            on_trio(latest, keys),
            TRIO,
            on_trio(pump, trio.open_memory_channel, 1024),
            floor=floor,
            aim=aim,
        )
        for keys, floor, aim in ((1000, 3, 5), (10, None, None))
    ),
    *(
        Job(
            f"paced by {type(policy).__name__}",
            on_trio(paced, policy),
            f"{TRIO}, unpaced",
            on_trio(pump, trio.open_memory_channel, 128),
            (2_000, 20_000),
            *targets,
        )
        for policy, targets in ((cf.Watermarks(), (3, 6)), (cf.Smooth(), ()))
    ),
    Job(
        "Broadcast to 100",
        on_trio(fan_out, True),
        "a loop over trio channels",
        on_trio(fan_out, False),
        (200, 1_500),
        5,
    ),
]
