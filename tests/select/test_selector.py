import itertools
import math
from collections import Counter, defaultdict

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import Boom, Call, drain, filled, notes, run_virtually, start


def closed(items):
    return filled(items, close=True)[1]


@pytest.mark.parametrize(("budget", "place"), [(64, 64), (5, 5), (0, 10_000)])
async def test_a_cold_item_waits_for_one_budget(budget, place):
    with cf.Selector({"hot": closed(range(10_000)), "cold": closed("x")}, budget) as selector:
        items = [item async for _, item in selector]
    assert items.index("x") == place
    items.remove("x")
    assert items == list(range(10_000))


async def test_budgets_are_weights(nursery):
    selector = cf.Selector()
    for budget in (10, 30):
        tx, rx = filled(range(500))
        selector.add(budget, rx, budget)
        nursery.start_soon(tx.send_many, itertools.count())
    assert Counter([(await selector.receive())[0] for _ in range(8000)]) == {10: 2000, 30: 6000}


async def test_budget_0_takes_only_what_was_there_when_the_turn_began():
    tx, hot = filled([1, 2], 9)
    selector = cf.Selector({"hot": hot, "cold": closed("x")}, budget=0)
    assert selector.receive_nowait() == ("hot", 1)
    tx.send_nowait(3)
    assert [item for _, item in drain(selector)] == [2, "x", 3]


async def test_receive_turn_gives_the_rest_of_the_turn():
    selector = cf.Selector({"a": closed(range(7)), "b": closed("xy")}, budget=4)
    assert await selector.receive() == ("a", 0)
    turns = [await selector.receive_turn() for _ in range(3)]
    assert turns == [("a", [1, 2, 3]), ("b", ["x", "y"]), ("a", [4, 5, 6])]
    with pytest.raises(trio.EndOfChannel):
        await selector.receive_turn()


async def test_it_takes_a_hand_off_after_plain_receivers(nursery):
    tx, rx = cf.open_chain(0)
    selecting = await start(nursery, cf.Selector({"k": rx.clone()}).receive)
    plain = await start(nursery, rx.receive)
    tx.send_nowait(1)
    tx.send_nowait(2)
    await wait_all_tasks_blocked()
    assert (plain.value, selecting.value) == (1, ("k", 2))


async def test_a_hand_off_counts_against_the_budget(nursery):
    (tx_a, rx_a), (tx_b, rx_b) = cf.open_chain(9), cf.open_chain(9)
    selector = cf.Selector({"a": rx_a, "b": rx_b}, budget=3)
    call = await start(nursery, selector.receive_turn)
    for item in range(5):
        tx_a.send_nowait(item)
    tx_b.send_nowait("x")
    await wait_all_tasks_blocked()
    assert call.value == ("a", [0, 1, 2])
    assert drain(selector) == [("b", "x"), ("a", 3), ("a", 4)]


async def test_two_selectors_on_one_chain_take_turns(nursery):
    tx, rx = cf.open_chain(0)
    counts = Counter()

    async def listen(name):
        async for _ in cf.Selector({0: rx.clone()}):
            counts[name] += 1

    nursery.start_soon(listen, "a")
    nursery.start_soon(listen, "b")
    for item in range(10):
        await wait_all_tasks_blocked()
        tx.send_nowait(item)
    await wait_all_tasks_blocked()
    assert counts == {"a": 5, "b": 5}


async def test_adding_and_removing_while_a_task_waits(nursery):
    tx, rx = cf.open_chain(1)
    selector = cf.Selector({"old": rx}, end_when_empty=False)
    call = await start(nursery, selector.receive_turn)
    assert selector.remove("old") is rx
    tx.send_nowait(1)
    await wait_all_tasks_blocked()
    assert call.waiting
    selector.add("new", rx)
    await wait_all_tasks_blocked()
    assert call.value == ("new", [1])
    call = await start(nursery, selector.receive_turn)
    tx.send_nowait(2)
    tx.send_nowait(3)
    selector.remove("new")
    await wait_all_tasks_blocked()
    assert (call.value, drain(rx)) == (("new", [2]), [3])


async def test_removing_the_last_chain_ends_it(nursery):
    selector = cf.Selector({"only": cf.open_chain(0)[1]})
    assert repr(selector) == "<Selector of 1 chains, budget 64>"
    call = await start(nursery, selector.receive)
    selector.remove("only")
    await wait_all_tasks_blocked()
    assert isinstance(call.error, trio.EndOfChannel)


async def test_a_failed_chain_raises_once_and_the_others_go_on(nursery):
    (bad_tx, bad), (good_tx, good) = cf.open_chain(0), cf.open_chain(0)
    ended = []
    selector = cf.Selector({"bad": bad, "good": good}, on_close=ended.append)
    calls = [await start(nursery, selector.receive) for _ in range(2)]
    bad_tx.fail(Boom())
    await wait_all_tasks_blocked()
    failed, waiting = sorted(calls, key=lambda call: call.waiting)
    assert isinstance(failed.error, cf.SenderFailed) and "'bad'" in notes(failed.error)
    good_tx.send_nowait(1)
    good_tx.close()
    assert drain(selector) == []
    await wait_all_tasks_blocked()
    assert (waiting.value, ended) == (("good", 1), ["good"])


async def test_a_cancellation_does_not_swallow_a_failure(mock_clock):
    tx, rx = cf.open_chain(0)
    tx.fail(Boom())
    selector = cf.Selector({0: rx})
    with trio.move_on_after(1) as scope:
        mock_clock.jump(1)  # noticed only when the call yields
        await selector.receive()
    assert scope.cancelled_caught
    with pytest.raises(cf.SenderFailed):
        selector.receive_nowait()
    with pytest.raises(trio.EndOfChannel):
        selector.receive_nowait()


async def test_it_owns_its_ends_and_reads_nothing_ahead(nursery):
    def on_drop(item, reason):
        raise Boom

    tx, rx = filled([1, 2, 3], on_drop=on_drop)
    other_tx, other_rx = cf.open_chain(1)
    selector = cf.Selector({0: rx, 1: other_rx})
    await selector.receive()
    assert tx.statistics().held == 2
    with pytest.raises(Boom):
        selector.close()
    assert other_tx.statistics().open_receive_channels == 0
    for call in (selector.receive_nowait, lambda: selector.add(2, rx)):
        with pytest.raises(trio.ClosedResourceError):
            call()


async def test_closing_it_or_an_end_wakes_a_waiting_task(nursery):
    for close_selector in (True, False):
        _tx, rx = cf.open_chain(0)
        selector = cf.Selector({0: rx})
        call = await start(nursery, selector.receive)
        (selector if close_selector else rx).close()
        await wait_all_tasks_blocked()
        assert isinstance(call.error, trio.ClosedResourceError)


BUDGETS = [1, 2, 3, 5]
steps = st.tuples(
    st.sampled_from(["send", "send", "receive", "receive", "close", "add", "remove", "cancel"]),
    st.integers(0, 3),
    st.integers(1, 12),
)


@given(st.lists(steps, max_size=60))
def test_nothing_is_lost_and_no_ready_chain_waits_for_more_than_a_round(script):
    async def main():
        chains = [cf.open_chain(math.inf) for _ in BUDGETS]
        members, ended, closed_keys = set(), [], set()
        sent, received, passed_over = Counter(), defaultdict(list), Counter()
        selector = cf.Selector(on_close=ended.append, end_when_empty=False)
        call = None

        async def receive(count):
            for _ in range(count):
                key, item = await selector.receive()
                received[key].append(item)
                for other in members:
                    waiting = other != key and chains[other][1].statistics().held
                    passed_over[other] = passed_over[other] + 1 if waiting else 0
                    assert passed_over[other] <= sum(BUDGETS) - BUDGETS[other]

        async with trio.open_nursery() as nursery:
            for verb, key, count in [("add", key, 0) for key in range(3)] + script:
                tx, rx = chains[key]
                if verb == "send" and key not in closed_keys:
                    for _ in range(count):
                        tx.send_nowait(sent[key])
                        sent[key] += 1
                elif verb == "close":
                    closed_keys.add(key)
                    tx.close()
                elif verb == "add" and key not in members:
                    members.add(key)
                    selector.add(key, rx, BUDGETS[key])
                elif verb == "remove" and key in members and key not in ended:
                    members.remove(key)
                    passed_over[key] = 0
                    selector.remove(key)
                elif verb == "cancel" and call:
                    call.scope.cancel()
                elif verb == "receive" and not (call and call.waiting):
                    nursery.start_soon((call := Call(receive, [count])).run)
                    calls.append(call)
                if count % 2:
                    await wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        for key, (_, rx) in enumerate(chains):
            rest = [] if key in ended else drain(rx)
            assert received[key] + rest == list(range(sent[key]))

    calls = []
    run_virtually(main)
    assert not [call.error for call in calls if hasattr(call.outcome, "error")]


async def test_it_sees_a_sender_that_came_while_nobody_waited(nursery):
    tx, rx = cf.open_chain(0)
    selector = cf.Selector({0: rx})
    assert drain(selector) == []
    await start(nursery, tx.send, 1)
    assert selector.receive_nowait() == (0, 1)


async def test_an_end_that_is_closed_in_mid_turn_gives_no_more():
    _tx, rx = filled(range(9))
    selector = cf.Selector({0: (clone := rx.clone())})
    await selector.receive()
    clone.close()
    rx.receive_nowait()
    with pytest.raises(trio.ClosedResourceError):
        await selector.receive()


async def test_a_cancelled_receive_takes_nothing(nursery):
    selector = cf.Selector(end_when_empty=False)
    call = await start(nursery, selector.receive)
    selector.add(0, closed([1, 2]))
    call.scope.cancel()
    await wait_all_tasks_blocked()
    with trio.CancelScope() as scope:
        scope.cancel()
        await selector.receive()
    assert drain(selector) == [(0, 1), (0, 2)]
