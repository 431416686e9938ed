import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import Boom, counting_passes, drain, measuring_memory, start


@pytest.mark.parametrize("policy", [cf.Block(), cf.DropOldest()])
async def test_every_subscriber_gets_everything_in_one_order(policy):
    broadcast = cf.Broadcast[int]()
    seen = [[], [], [], []]

    async def listen(rx, items):
        items += [item async for item in rx]

    async with trio.open_nursery() as nursery:
        for capacity, items in zip((0, 1, 5, 500), seen, strict=True):
            nursery.start_soon(listen, broadcast.subscribe(capacity, policy), items)
        async with broadcast, trio.open_nursery() as senders:
            senders.start_soon(broadcast.send_many, range(100))
            senders.start_soon(broadcast.send_many, range(100, 200))
    assert sorted(seen[0]) == list(range(200))
    assert seen == [seen[0]] * 4


async def test_a_cancelled_send_reaches_nobody(autojump_clock):
    broadcast = cf.Broadcast()
    roomy, tight = broadcast.subscribe(9), broadcast.subscribe(1)
    with trio.move_on_after(1):
        await broadcast.send_many([1, 2])
    with pytest.raises(trio.WouldBlock):
        broadcast.send_nowait(3)
    assert drain(roomy) == drain(tight) == [1]


async def test_with_no_subscriber_it_counts_as_dropped():
    broadcast = cf.Broadcast(name="news")
    await broadcast.send(1)
    with broadcast.subscribe(1):
        broadcast.send_nowait(2)
    await broadcast.send(3)
    assert broadcast.statistics() == cf.BroadcastStatistics("news", 0, offered=3, dropped=2)


async def test_a_stuck_lossy_subscriber_does_not_slow_the_others(mock_clock):
    broadcast = cf.Broadcast()
    fast, stuck = broadcast.subscribe(640), broadcast.subscribe(2, cf.DropOldest())
    async with counting_passes() as counter:
        await broadcast.send_many(range(640))
    assert counter.passes <= 14
    assert (drain(fast), drain(stuck)) == (list(range(640)), [638, 639])


async def test_unsubscribing_or_closing_frees_a_waiting_sender(nursery):
    broadcast = cf.Broadcast()
    stuck, other = broadcast.subscribe(0), broadcast.subscribe(1)
    first = await start(nursery, broadcast.send, 1)
    second = await start(nursery, broadcast.send, 2)
    stuck.close()
    await wait_all_tasks_blocked()
    assert not first.waiting and second.waiting
    broadcast.close()
    await wait_all_tasks_blocked()
    assert isinstance(second.error, trio.ClosedResourceError)
    assert drain(other) == [1]


async def test_a_refusal_reaches_the_sender_after_the_others_have_the_item():
    broadcast = cf.Broadcast()
    _full, other = broadcast.subscribe(0, cf.Reject()), broadcast.subscribe(5)
    with pytest.raises(cf.ChainFull):
        await broadcast.send(1)
    with pytest.raises(cf.ChainFull):
        broadcast.send_nowait(2)
    assert drain(other) == [1, 2]


async def test_a_subscribers_redirect(autojump_clock):
    broadcast = cf.Broadcast()
    spill_tx, spill_rx = cf.open_chain(2)
    rx = broadcast.subscribe(0, cf.Redirect(spill_tx))
    broadcast.send_nowait(1)
    with trio.move_on_after(1):
        await broadcast.send_many([2, 3])
    broadcast.send_nowait(4)
    assert drain(spill_rx) == [1, 2]
    assert (rx.statistics().redirected, rx.statistics().dropped) == (2, 2)
    spill_rx.close()
    with pytest.raises(trio.BrokenResourceError):
        await broadcast.send(5)


async def test_failure_reaches_present_and_later_subscribers():
    with pytest.raises(Boom), cf.Broadcast() as broadcast:
        early = broadcast.subscribe(1)
        raise Boom
    broadcast.fail(ValueError())
    for rx in (early, broadcast.subscribe(1)):
        with pytest.raises(cf.SenderFailed, match="Boom"):
            await rx.receive()


def test_subscribers_that_left_are_forgotten_without_a_send():
    broadcast = cf.Broadcast()
    with measuring_memory() as memory:
        for _ in range(2000):
            broadcast.subscribe(1).close()
    assert memory.kept < 100_000
