import contextlib
import functools

import trio

import chanflow as cf
from benchmarks.chains import count_items, produce
from benchmarks.jobs import Job, on_trio

FORWARDERS = "trio forwarding tasks"


def busy_ends(nursery, open_channel, count, width):
    ends = []
    for _ in range(width):
        tx, rx = open_channel(128)
        nursery.start_soon(produce, tx, count // width)
        ends.append(rx)
    return ends


async def forwarded(count, width):
    async def forward(rx, tx):
        with tx:
            async for item in rx:
                await tx.send(item)

    tx, merged = trio.open_memory_channel(128)
    async with trio.open_nursery() as nursery:
        with tx:
            for rx in busy_ends(nursery, trio.open_memory_channel, count, width):
                nursery.start_soon(forward, rx, tx.clone())
        return await count_items(merged)


async def count_turns(selector):
    seen = 0
    with contextlib.suppress(trio.EndOfChannel):
        while True:
            seen += len((await selector.receive_turn())[1])
    return seen


async def selected(count, width, budget=64, read=count_items):
    async with trio.open_nursery() as nursery:
        ends = busy_ends(nursery, cf.open_chain, count, width)
        return await read(cf.Selector(dict(enumerate(ends)), budget))


@functools.cache
def idle_selector(idle):
    """Built once, so that making the idle chains is not timed."""
    selector = cf.Selector({key: cf.open_chain(128)[1] for key in range(idle)})
    with contextlib.suppress(trio.WouldBlock):
        selector.receive_nowait()
    return selector


async def among_idle(count, idle):
    selector, seen = idle_selector(idle), 0
    async with trio.open_nursery() as nursery:
        selector.add("active", *busy_ends(nursery, cf.open_chain, count, 1))
        async for _ in selector:
            seen += 1
            if seen == count:
                break
    selector.remove("active")
    return seen


async def one_shot(count, capacity):
    seen = 0
    async with trio.open_nursery() as nursery:
        (tx, rx), (_quiet_tx, quiet) = cf.open_chain(capacity), cf.open_chain(0)

        async def one_by_one():
            with tx:
                for item in range(count):
                    await tx.send(item)
                    if not capacity:
                        await trio.lowlevel.checkpoint()  # so that the select has to wait

        nursery.start_soon(one_by_one)
        while seen < count:
            await cf.select(cf.receiving(rx), cf.receiving(quiet))
            seen += 1
    return seen


async def busy(count, with_timers):
    (tx, rx), ticks, seen = cf.open_chain(128), cf.ticker(60), 0
    async with trio.open_nursery() as nursery:
        nursery.start_soon(produce, tx, count)
        while seen < count:
            if with_timers:
                await cf.select(cf.receiving(rx), cf.receiving(ticks), cf.after(60))
            else:
                await cf.select(cf.receiving(rx))
            seen += 1
    return seen


async def raced(count, capacity):
    """The usual stand-in for select. With two busy channels it would lose items."""

    async def receive(rx, race):
        got.append(await rx.receive())
        race.cancel()

    got = []
    (tx, rx), (_quiet_tx, quiet) = (trio.open_memory_channel(capacity) for _ in range(2))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(produce, tx, count)
        while len(got) < count:
            async with trio.open_nursery() as race:
                race.start_soon(receive, rx, race.cancel_scope)
                race.start_soon(receive, quiet, race.cancel_scope)
    return len(got)


async def polled(count):
    tx, rx = cf.open_chain(1)
    cases = (cf.sending(tx, 1), cf.receiving(rx))
    return sum(cf.select_nowait(*cases) or 0 for _ in range(2 * count))


async def polled_by_hand(count):
    tx, rx = trio.open_memory_channel(1)
    seen = 0
    while seen < count:
        try:
            tx.send_nowait(1)
        except trio.WouldBlock:
            seen += rx.receive_nowait()
    return seen


async def merged(count):
    return len(await cf.merge(*(cf.source(range(count // 8)) for _ in range(8))).collect())


async def cold_round_trips(count, fair):
    """Each item is one trip of a cold message past a flooding producer."""
    open_channel = cf.open_chain if fair else trio.open_memory_channel
    hot_tx, hot = open_channel(1024)
    cold_tx, cold = open_channel(1) if fair else (hot_tx, hot)
    inbox = cf.Selector({"hot": hot, "cold": cold}) if fair else hot
    message = ("cold", None) if fair else None
    async with trio.open_nursery() as nursery:
        with contextlib.suppress(trio.WouldBlock):
            while True:
                hot_tx.send_nowait(0)
        nursery.start_soon(produce, hot_tx, 10**9)
        for trips in range(1, count + 1):  # noqa: B007
            nursery.start_soon(cold_tx.send, None)
            while await inbox.receive() != message:
                pass
        nursery.cancel_scope.cancel()
    return trips


def beside_forwarders(name, ours, width=8, sizes=(8_000, 80_000), **goals):
    return Job(name, ours, FORWARDERS, on_trio(forwarded, width), sizes, **goals)


JOBS = [
    beside_forwarders("Selector of 8", on_trio(selected, 8), floor=10, aim=20),
    beside_forwarders(
        "Selector of 1,000", on_trio(selected, 1000), 1000, (100_000, 300_000), floor=10, aim=20
    ),
    Job(
        "one active among 10,000 idle",
        on_trio(among_idle, 10_000),
        "the same among 10",
        on_trio(among_idle, 10),
        floor=0.8,
        aim=1,
    ),
    *(
        beside_forwarders(f"Selector of 8, budget {budget}", on_trio(selected, 8, budget))
        for budget in (1, 8, 32, 256, 0)
    ),
    beside_forwarders("receive_turn", on_trio(selected, 8, read=count_turns)),
    beside_forwarders("merge of 8", on_trio(merged)),
    *(
        Job(
            f"select, {name}",
            on_trio(one_shot, capacity),
            "a race in a nursery",
            on_trio(raced, capacity),
            (1_000, 10_000),
        )
        for name, capacity in (("ready", 128), ("waiting", 0))
    ),
    Job(
        "select with a ticker and after",
        on_trio(busy, True),
        "the same, with neither",
        on_trio(busy, False),
        floor=0.5,
        aim=0.8,
    ),
    Job(
        "select_nowait, send or receive",
        on_trio(polled),
        "trio, by hand",
        on_trio(polled_by_hand),
        floor=0.5,
        aim=1,
    ),
    Job(
        "cold message's latency",
        on_trio(cold_round_trips, True),
        "one shared trio channel",
        on_trio(cold_round_trips, False),
        (10, 60),
    ),
]
