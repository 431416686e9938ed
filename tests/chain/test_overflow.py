import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import Boom, Drops, counting_passes, drain, filled, notes, start


@pytest.mark.parametrize("capacity", [0, 1, 2, 5])
@pytest.mark.parametrize("policy", [cf.DropNewest(), cf.DropOldest()])
@pytest.mark.parametrize("options", [{}, {"weigh": lambda item: 1}])
async def test_one_on_drop_call_for_each_dropped_item(capacity, policy, options):
    tx, rx = cf.open_chain(capacity, policy, on_drop=(drops := Drops()), **options)
    for item in range(3):
        tx.send_nowait(item)
    await tx.send(3)
    await tx.send_many(range(4, 8))
    newest = isinstance(policy, cf.DropNewest)
    kept = list(range(capacity) if newest else range(8 - capacity, 8))
    assert drain(rx) == kept
    assert drops == [(item, "overflow") for item in range(8) if item not in kept]


async def test_it_reacts_after_two_idle_passes(mock_clock):
    tx, _rx = filled([0], overflow=cf.DropNewest(), yield_every=1)
    async with counting_passes() as counter:
        await tx.send_many(range(100))
    assert 199 <= counter.passes <= 201


async def test_reject_hands_the_item_back_without_printing_it():
    tx, rx = filled([1], overflow=cf.Reject(), name="jobs")
    with pytest.raises(cf.ChainFull, match=r"'jobs' is full$") as caught:
        await tx.send("secret")
    assert caught.value.item == "secret"
    assert "secret" not in repr(caught.value)
    assert rx.statistics().rejected == 1


async def test_after_waits_for_room_first(autojump_clock, nursery):
    tx, rx = filled([0], overflow=cf.DropOldest(after=2))
    lucky = await start(nursery, tx.send, 1)
    unlucky = await start(nursery, tx.send, 2)
    await trio.sleep(1)
    assert rx.receive_nowait() == 0
    await trio.sleep(5)
    assert (lucky.ended_at, unlucky.ended_at) == (1, 2)
    tx.send_nowait(3)
    assert drain(rx) == [3]


async def test_a_deadline_that_coincides_with_after_cancels_the_send(autojump_clock):
    tx, rx = filled([0], overflow=cf.DropOldest(after=1))
    with trio.move_on_after(1) as scope:
        await tx.send(1)
    assert scope.cancelled_caught
    assert drain(rx) == [0]


async def test_on_drop_sees_a_consistent_chain_and_its_errors_reach_the_caller():
    seen = []

    def on_drop(item, reason):
        seen.append((item, tx.statistics().dropped, tx.statistics().held))
        raise Boom

    tx, rx = filled([1, 2], overflow=cf.DropOldest(), on_drop=on_drop)
    with pytest.raises(Boom):
        await tx.send(3)
    with pytest.raises(Boom) as caught:
        rx.close()
    assert seen == [(1, 1, 2), (2, 3, 0), (3, 3, 0)]
    assert "1 more followed" in notes(caught.value)


async def test_user_callbacks_can_be_interrupted():
    protected = []

    def record(*args):
        protected.append(trio.lowlevel.currently_ki_protected())
        return 1

    spill_tx, _spill_rx = cf.open_chain(0, cf.DropNewest(), on_drop=record)
    tx, _rx = cf.open_chain(0, cf.Redirect(spill_tx, record), weigh=record)
    await tx.send_many(record() for _ in range(1))
    assert protected == [False] * 4


async def test_a_ladder_spills_down_and_closes_from_the_top():
    low_tx, low_rx = cf.open_chain(1, cf.Reject())
    mid_tx, mid_rx = cf.open_chain(1, cf.Redirect(low_tx, str))
    tx, rx = cf.open_chain(1, cf.Redirect(mid_tx))
    with tx:
        tx.send_nowait(1)
        tx.send_nowait(2)
        await tx.send(3)
        with pytest.raises(cf.ChainFull):
            await tx.send(4)
    stats = tx.statistics()
    assert (stats.offered, stats.redirected, stats.rejected) == (4, 2, 1)
    assert [[item async for item in end] for end in (rx, mid_rx, low_rx)] == [[1], [2], ["3"]]


async def test_a_redirect_waits_under_the_other_chains_policy(nursery):
    spill_tx, spill_rx = cf.open_chain(0)
    tx, _rx = cf.open_chain(0, cf.Redirect(spill_tx))
    with pytest.raises(trio.WouldBlock):
        tx.send_nowait(1)
    await start(nursery, tx.send, 2)
    assert tx.statistics().offered == 0
    assert spill_rx.receive_nowait() == 2
    await wait_all_tasks_blocked()
    assert tx.statistics().redirected == 1


async def test_a_shared_redirect_ends_with_its_last_owner_and_carries_failure():
    spill_tx, spill_rx = cf.open_chain(5)
    policy = cf.Redirect(spill_tx)
    first, second = cf.open_chain(0, policy), cf.open_chain(0, policy)
    first[0].fail(error := Boom())
    second[0].send_nowait(1)
    second[0].close()
    assert await spill_rx.receive() == 1
    with pytest.raises(cf.SenderFailed) as caught:
        await spill_rx.receive()
    assert caught.value.__cause__ is error


async def test_abort_fails_every_present_and_later_call(autojump_clock, nursery):
    tx, rx = filled([1], overflow=cf.Abort(after=5), on_drop=(drops := Drops()))
    waiting = await start(nursery, tx.send, 2)
    with pytest.raises(cf.ChainAborted) as caught:
        tx.send_nowait(3)
    await wait_all_tasks_blocked()
    assert caught.value.item == 3
    assert isinstance(waiting.error, cf.ChainAborted)
    assert drops == [(1, "aborted")]
    for call in (rx.receive, lambda: tx.send(4)):
        with pytest.raises(cf.ChainAborted):
            await call()
