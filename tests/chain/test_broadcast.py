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
    await broadcast.send(5)
    assert rx.statistics().dropped == 3


async def test_a_send_goes_on_when_a_subscriber_that_redirects_closes(nursery):
    broadcast, (spill_tx, _spill_rx) = cf.Broadcast(), cf.open_chain(0)
    rx, other = broadcast.subscribe(0, cf.Redirect(spill_tx)), broadcast.subscribe(9)
    call = await start(nursery, broadcast.send, 1)
    await wait_all_tasks_blocked()
    rx.close()
    await wait_all_tasks_blocked()
    assert call.value is None and drain(other) == [1]


@pytest.mark.parametrize("policy", [cf.Abort, lambda: cf.Redirect(cf.open_chain(0, cf.Abort())[0])])
async def test_only_the_send_that_aborts_a_subscriber_raises(policy):
    broadcast = cf.Broadcast()
    rx, other = broadcast.subscribe(0, policy()), broadcast.subscribe(9)
    with pytest.raises(cf.ChainAborted):
        await broadcast.send(1)
    await broadcast.send(2)
    broadcast.send_nowait(3)
    assert drain(other) == [1, 2, 3] and rx.statistics().rejected == 1


@pytest.mark.parametrize("after", [0, 5])
async def test_a_slow_subscriber_is_disconnected(after, autojump_clock):
    broadcast = cf.Broadcast()
    slow, other = broadcast.subscribe(2, cf.Disconnect(after)), broadcast.subscribe(9)
    _also_stuck = [broadcast.subscribe(2, cf.Disconnect(after)) for _ in range(9)]
    await broadcast.send_many(range(5))
    assert (trio.current_time(), broadcast.statistics().subscribers) == (after, 1)
    assert drain(other) == list(range(5)) and await slow.receive_many(9) == [0, 1]
    with pytest.raises(cf.ChainFull, match="disconnected"):
        await slow.receive()


async def test_a_new_subscriber_gets_the_latest_items():
    with cf.Broadcast(replay=3) as broadcast:
        await broadcast.send_many(["a0", "a1", "b1", "a2"])
        small = broadcast.subscribe(1, cf.DropNewest())
        await broadcast.send("c1")
    assert [item async for item in small] == ["a1", "b1", "a2"]
    late = broadcast.subscribe(9, limits=[cf.Limit(2, cf.Block())])
    assert [item async for item in late] == ["b1", "a2"] and late.statistics().dropped == 1


async def test_the_subscribers_chains_end_with_the_last_clone(nursery):
    first = cf.Broadcast()
    second, rx = first.clone(), first.subscribe(1)
    await second.send(1)
    calls = [await start(nursery, each.send, 2) for each in (first, second)]
    first.fail(Boom())
    await wait_all_tasks_blocked()
    assert type(calls[0].error) is trio.ClosedResourceError
    assert [await rx.receive(), await rx.receive()] == [1, 2]
    second.close()
    with pytest.raises(cf.SenderFailed):
        await rx.receive()
    with pytest.raises(trio.ClosedResourceError):
        first.clone()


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
