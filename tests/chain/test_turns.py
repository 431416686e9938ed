import contextlib
import math
import time

import pytest
import trio
from trio.testing import assert_checkpoints

import chanflow as cf
from tests.helpers import counting_passes, filled


class Steps(trio.abc.Instrument):
    count = 0

    def before_task_step(self, task):
        self.count += 1


async def test_yields_once_in_yield_every_calls(mock_clock):
    tx, rx = cf.open_chain(math.inf, yield_every=10)
    async with counting_passes() as counter:
        for item in range(500):
            await tx.send(item)
        for _ in range(500):
            await rx.receive()
    assert 99 <= counter.passes <= 101


async def test_yield_every_1_makes_each_call_a_checkpoint():
    tx, rx = cf.open_chain(9, yield_every=1)
    for call in (
        lambda: tx.send(1),
        lambda: tx.send_many([2, 3, 4]),
        lambda: tx.send_many([]),
        rx.receive,
        rx.__anext__,
        lambda: cf.select(cf.receiving(rx)),
        lambda: rx.receive_many(5),
    ):
        with assert_checkpoints():
            await call()


async def fresh_chain():
    await cf.open_chain(1)[0].send(1)


async def fresh_clone():
    await filled([1])[1].clone().receive()


async def fresh_selector():
    await cf.Selector({0: filled([1])[1]}).receive()


async def fresh_select():
    await cf.select(cf.receiving(filled([1])[1]))


async def empty_batch():
    await cf.open_chain(1)[0].send_many([])


async def nobody_listening():
    await cf.Broadcast().send(1)


async def bad_weight():
    with contextlib.suppress(ValueError):
        await cf.open_chain(1, weigh=lambda item: -1)[0].send(1)


@pytest.mark.parametrize(
    "call",
    [
        fresh_chain,
        fresh_clone,
        fresh_selector,
        fresh_select,
        empty_batch,
        nobody_listening,
        bad_weight,
    ],
)
async def test_no_loop_escapes(call, mock_clock):
    async with counting_passes() as counter:
        for _ in range(640):
            await call()
    assert counter.passes >= 9


@pytest.mark.parametrize("receiving", [False, True])
async def test_slow_work_between_calls_ends_the_turn(receiving):
    tx, rx = filled(range(10), 100)
    async with counting_passes() as counter:
        for item in range(10):
            await (rx.receive() if receiving else tx.send(item))
            time.sleep(0.002)
    assert counter.passes >= 8


async def test_wall_time_does_not_steer_virtual_time(mock_clock):
    tx, _rx = cf.open_chain(100)
    async with counting_passes() as counter:
        for item in range(10):
            await tx.send(item)
            time.sleep(0.002)
        assert counter.passes == 0


def test_a_chain_outlives_a_run():
    tx, rx = cf.open_chain(200)
    trio.run(tx.send_many, iter(range(100)))
    trio.run(tx.send_many, iter(range(100)))
    assert len(trio.run(rx.receive_many, 500)) == 200


@pytest.mark.parametrize("policy", [cf.DropNewest(), cf.DropOldest(), cf.Reject(), cf.Abort()])
@pytest.mark.parametrize("capacity", [0, 1, 2, 100])
@pytest.mark.parametrize(("senders", "yield_every"), [(1, 64), (1, 1), (7, 64), (7, 3)])
async def test_a_receiver_that_awaits_nothing_else_loses_nothing(
    policy, capacity, senders, yield_every
):
    tx, rx = cf.open_chain(capacity, policy, yield_every=yield_every)

    async def produce(tx):
        with tx:
            await tx.send_many(range(300))

    async with trio.open_nursery() as nursery:
        with tx:
            for _ in range(senders):
                nursery.start_soon(produce, tx.clone())
        assert len([item async for item in rx]) == 300 * senders


async def test_many_waiting_senders_do_not_all_spin():
    tx, rx = cf.open_chain(1, cf.DropNewest(), yield_every=1)
    trio.lowlevel.add_instrument(steps := Steps())
    async with trio.open_nursery() as nursery:
        for item in range(1000):
            nursery.start_soon(tx.send, item)
        assert len({await rx.receive() for _ in range(1000)}) == 1000
    assert steps.count < 10_000


async def test_a_wait_starts_a_new_turn(mock_clock):
    tx, rx = filled(range(60), 99)

    async def refill():
        for item in range(61):
            tx.send_nowait(item)

    async with trio.open_nursery() as nursery:
        for _ in range(60):
            await rx.receive()
        nursery.start_soon(refill)
        await rx.receive()
        trio.lowlevel.add_instrument(steps := Steps())
        for _ in range(60):
            await rx.receive()
        assert steps.count == 0


async def test_a_receiver_that_is_known_to_be_stuck_is_not_waited_for_again(mock_clock):
    tx, rx = cf.open_chain(1, cf.DropNewest())
    async with counting_passes() as counter:
        await tx.send_many(iter(range(641)))
    assert rx.statistics().dropped == 640 and 10 <= counter.passes <= 40
    mock_clock.jump(1)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(cf.source(rx).collect)
        with tx:
            await tx.send_many(iter(range(999)))
    assert rx.statistics().dropped == 640


@pytest.mark.parametrize("by_selector", [False, True])
@pytest.mark.parametrize("seed", range(8))
async def test_a_receiver_that_only_selects_loses_nothing(by_selector, seed, mock_clock):
    async def send(end):
        with end:
            await end.send_many(iter(range(3)))

    trio._core._run._r.seed(seed)
    tx, rx = cf.open_chain(1, cf.DropNewest(), yield_every=1)
    receive = cf.Selector({0: rx}).receive if by_selector else lambda: cf.select(cf.receiving(rx))
    async with trio.open_nursery() as nursery:
        with tx:
            for _ in range(20):
                nursery.start_soon(send, tx.clone())
        with contextlib.suppress(trio.EndOfChannel):
            while True:
                await receive()
    assert rx.statistics().delivered == 60
