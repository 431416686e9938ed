"""A chain does all that a trio memory channel does."""

import math

import attrs
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import Boom, Drops, drain, filled, start


@pytest.mark.parametrize("capacity", [0, 1, 7, math.inf])
async def test_items_arrive_in_order(capacity, nursery):
    tx, rx = cf.open_chain[int](capacity)
    assert isinstance(tx, trio.abc.SendChannel) and isinstance(rx, trio.abc.ReceiveChannel)

    async def produce():
        async with tx:
            for item in range(300):
                await tx.send(item)

    nursery.start_soon(produce)
    async with rx:
        assert [item async for item in rx] == list(range(300))


def test_nowait_calls_work_outside_trio():
    tx, rx = filled([None])
    with pytest.raises(trio.WouldBlock):
        tx.send_nowait(2)
    assert rx.receive_nowait() is None
    with pytest.raises(trio.WouldBlock):
        rx.receive_nowait()
    tx.close()
    with pytest.raises(trio.EndOfChannel):
        rx.receive_nowait()


def test_statistics_have_trios_fields():
    theirs = attrs.fields_dict(type(trio.open_memory_channel(0)[0].statistics()))
    assert theirs.keys() <= attrs.fields_dict(cf.ChainStatistics).keys()


async def test_fill_and_peak(nursery):
    tx, rx = filled(range(3), 4, name="jobs")
    rx.receive_nowait()
    stats = rx.statistics()
    assert (stats.name, stats.fill, stats.peak_buffer_used) == ("jobs", 0.5, 3)
    assert repr(tx) == "<SendChain 'jobs': 2/4, Block()>"
    tx, rx = cf.open_chain(0)
    assert tx.statistics().fill == 0
    await start(nursery, tx.send, 1)
    assert tx.statistics().fill == 1
    assert filled([1], math.inf)[0].statistics().fill == 0


async def test_waiters_are_served_as_they_came(nursery):
    tx, rx = cf.open_chain(0)
    called = []

    async def send(item):
        called.append(item)
        await tx.send(item)

    for item in range(200):
        nursery.start_soon(send, item)
    await wait_all_tasks_blocked()
    assert drain(rx) == called
    receivers = [await start(nursery, rx.receive) for _ in range(3)]
    await tx.send_many("abc")
    await wait_all_tasks_blocked()
    assert [receiver.value for receiver in receivers] == ["a", "b", "c"]


async def test_a_closed_end_refuses_everything_though_its_clone_is_busy():
    tx, rx = filled(range(4), 4)
    rx.receive_nowait()
    closed_tx, closed_rx = tx.clone(), rx.clone()
    await closed_tx.aclose()
    await closed_rx.aclose()
    tx.send_nowait(rx.receive_nowait())  # opens both shortcuts again
    for call in (
        lambda: closed_tx.send_nowait(1),
        lambda: closed_tx.resize(1),
        closed_tx.clone,
        closed_rx.clone,
        closed_rx.receive_nowait,
    ):
        with pytest.raises(trio.ClosedResourceError):
            call()
    for call in (
        lambda: closed_tx.send(1),
        lambda: closed_tx.send_many([]),
        lambda: closed_tx.send_many([1]),
        closed_rx.receive,
        lambda: closed_rx.receive_many(2),
    ):
        with pytest.raises(trio.ClosedResourceError):
            await call()
    assert "closed" in repr(closed_rx)


async def test_last_receiver_closing_drops_each_item_and_breaks_senders(nursery):
    tx, rx = filled("abc", on_drop=(drops := Drops()))
    blocked = await start(nursery, tx.send, "d")
    rx.close()
    await wait_all_tasks_blocked()
    assert drops == [("a", "closed"), ("b", "closed"), ("c", "closed")]
    assert isinstance(blocked.error, trio.BrokenResourceError)
    with pytest.raises(trio.BrokenResourceError):
        await tx.send("e")


@pytest.mark.parametrize("capacity", [0, 1])
async def test_a_send_at_the_receivers_deadline_is_not_lost(capacity, autojump_clock):
    for _ in range(30):
        tx, rx = cf.open_chain(capacity)
        got = []

        async def send(tx=tx):
            await trio.sleep(1)
            await tx.send("item")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            with trio.move_on_after(1):
                got.append(await rx.receive())
            await wait_all_tasks_blocked()
            assert got + drain(rx) == ["item"]


async def test_cancelled_calls_change_nothing():
    tx, rx = filled([1], 5)
    for call in (
        lambda: tx.send(2),
        lambda: tx.send_many([2]),
        lambda: tx.send_many(iter([2])),
        rx.receive,
        lambda: rx.receive_many(3),
    ):
        with trio.CancelScope() as scope:
            scope.cancel()
            await call()
        assert scope.cancelled_caught
    assert drain(rx) == [1]


@pytest.mark.parametrize("kind", [list, tuple, iter, lambda items: items])
@pytest.mark.parametrize("capacity", [0, 3, 100, math.inf])
async def test_batches(kind, capacity, nursery):
    tx, rx = cf.open_chain(capacity)
    nursery.start_soon(tx.send_many, kind(range(5000)))
    got = []
    while len(got) < 5000:
        batch = await rx.receive_many(40)
        assert 1 <= len(batch) <= 40
        got += batch
    assert got == list(range(5000))
    stats = rx.statistics()
    assert stats.delivered == 5000 and stats.peak_buffer_used <= capacity


async def test_a_cancelled_send_many_has_sent_a_prefix(autojump_clock):
    tx, rx = cf.open_chain(3)
    items = iter(range(10))
    with trio.move_on_after(1):
        await tx.send_many(items)
    assert drain(rx) == [0, 1, 2]
    assert next(items) == 4


async def test_send_many_keeps_what_came_before_the_iterators_error():
    def items():
        yield 1
        raise Boom

    tx, rx = cf.open_chain(5)
    with pytest.raises(Boom):
        await tx.send_many(items())
    assert drain(rx) == [1]


async def test_resize(nursery):
    tx, rx = filled(range(4))
    blocked = await start(nursery, tx.send, 4)
    tx.resize(1)
    assert tx.statistics().fill == 1
    assert rx.receive_nowait() == 0
    await wait_all_tasks_blocked()
    assert blocked.waiting
    tx.resize(4)
    await wait_all_tasks_blocked()
    assert not blocked.waiting
    assert drain(rx) == [1, 2, 3, 4]


async def test_the_peak_survives_the_shortcuts(nursery):
    tx, rx = filled(range(2), 9)
    rx.receive_nowait()
    for item in range(4):
        tx.send_nowait(item)
    drain(rx)
    assert tx.statistics().peak_buffer_used == 5
    await start(nursery, rx.receive_many, 9)
    for item in range(9):
        tx.send_nowait(item)
    await wait_all_tasks_blocked()
    assert tx.statistics().peak_buffer_used == 8


async def test_a_batch_stops_if_its_end_is_closed_half_way(nursery):
    tx, rx = cf.open_chain(9)
    closing_tx, closing_rx = tx.clone(), rx.clone()
    receiver = await start(nursery, closing_rx.receive_many, 9)
    tx.send_nowait(1)
    tx.send_nowait(2)
    closing_rx.close()
    await wait_all_tasks_blocked()
    assert (receiver.value, drain(rx)) == ([1], [2])
    tx.resize(0)
    sender = await start(nursery, closing_tx.send_many, [3, 4])
    tx.resize(9)
    closing_tx.close()
    tx.send_nowait(5)
    await wait_all_tasks_blocked()
    assert isinstance(sender.error, trio.ClosedResourceError) and drain(rx) == [3, 5]
