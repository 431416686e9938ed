import pytest
import trio

import chanflow as cf
from tests.helpers import Boom, filled


async def test_the_buffer_drains_before_the_failure():
    tx, rx = filled([1], 2, name="jobs")
    other = tx.clone()
    tx.fail(first := Boom("secret"))
    other.send_nowait(2)
    other.fail(Boom())
    assert await rx.receive_many(5) == [1, 2]
    for _ in range(2):
        with pytest.raises(cf.SenderFailed, match=r"'jobs' failed with Boom$") as caught:
            await rx.receive()
        assert caught.value.__cause__ is first


async def test_failing_a_closed_end_does_nothing():
    tx, rx = filled([], close=True)
    tx.fail(Boom())
    assert [item async for item in rx] == []


@pytest.mark.parametrize("use_async_with", [False, True])
async def test_a_crash_surfaces_alone_and_never_looks_like_the_end(use_async_with):
    async def produce(tx):
        if use_async_with:
            async with tx:
                await tx.send(1)
                raise Boom
        with tx:
            await tx.send(1)
            raise Boom

    async def consume(rx):
        async for _ in rx:
            pass
        pytest.fail("the crash looked like the end")

    for capacity in [0, 1] * 20:
        tx, rx = cf.open_chain(capacity)
        with pytest.RaisesGroup(Boom):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(produce, tx)
                nursery.start_soon(consume, rx)


async def test_a_consumers_crash_surfaces_alone():
    async def consume(rx):
        with rx:
            await rx.receive()
            raise Boom

    for _ in range(20):
        tx, rx = cf.open_chain(1)
        with pytest.RaisesGroup(Boom):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(consume, rx)
                nursery.start_soon(tx.send_many, range(100))


@pytest.mark.parametrize("side", [0, 1])
async def test_an_error_escapes_async_with_in_a_cancelled_scope(side):
    with pytest.raises(Boom), trio.CancelScope() as scope:
        async with cf.open_chain(0)[side]:
            scope.cancel()
            raise Boom


async def test_cancellation_is_a_failure_unless_the_scope_is_inside(autojump_clock):
    tx, rx = cf.open_chain(0)
    with trio.move_on_after(1), tx:
        await trio.sleep_forever()
    with pytest.raises(cf.SenderFailed) as caught:
        await rx.receive()
    assert isinstance(caught.value.__cause__, trio.Cancelled)
    tx, rx = cf.open_chain(0)
    with tx, trio.move_on_after(1):
        await trio.sleep_forever()
    with pytest.raises(trio.EndOfChannel):
        await rx.receive()
