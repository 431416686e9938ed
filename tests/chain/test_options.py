import bisect
import math
import random

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import Boom, Drops, drain, filled, measuring_memory, notes, start


def first(item):
    return item[0]


def identity(item):
    return item


async def test_limits_by_type_and_by_key():
    limits = [cf.Limit(1, cf.Reject(), only=int), cf.Limit(2, cf.DropOldest(), only=str, key=first)]
    tx, rx = filled([1, "a1", "b1", "a2", "a3", 2.5], 10, limits=limits)
    with pytest.raises(cf.ChainFull):
        await tx.send(2)
    assert drain(rx) == [1, "b1", "a2", "a3", 2.5]


async def test_a_sender_blocked_by_a_quota_holds_nobody_up_and_keeps_its_place(nursery):
    tx, rx = filled(["a1"], 2, limits=[cf.Limit(1, cf.Block(), key=first)])
    for item in ("a2", "a3", "b1", "c1"):
        await start(nursery, tx.send, item)
    assert tx.statistics().tasks_waiting_send == 3
    assert drain(rx) == ["a1", "b1", "a2", "c1", "a3"]


async def test_a_waiting_sender_meets_a_quotas_policy_when_it_gets_there(nursery):
    tx, rx = filled(["x", "y"], limits=[cf.Limit(1, cf.Reject(), key=first)])
    await start(nursery, tx.send, "a1")
    second = await start(nursery, tx.send, "a2")
    assert rx.receive_nowait() == "x"
    await wait_all_tasks_blocked()
    assert isinstance(second.error, cf.ChainFull)


async def test_a_lossy_sender_whose_obstacle_becomes_a_blocking_one_waits(autojump_clock, nursery):
    limits = [cf.Limit(1, cf.Block(), key=first)]
    tx, rx = filled(["x", "y"], overflow=cf.DropOldest(after=2), limits=limits)
    await start(nursery, tx.send, "z")
    late = await start(nursery, tx.send, "a2")
    tx.send_nowait("a1")
    await trio.sleep(5)
    assert late.waiting
    assert drain(rx) == ["a1", "z", "a2"]


def test_priority_is_stable_and_evicts_the_least_urgent():
    options = {"order": cf.Priority(first), "on_drop": (drops := Drops())}
    _tx, rx = filled(["5a", "1a", "5b", "1b", "9a"], 3, overflow=cf.DropOldest(), **options)
    assert drain(rx) == ["1a", "1b", "5b"]
    assert [item for item, _ in drops] == ["5a", "9a"]


@pytest.mark.parametrize(
    ("sent", "kept"),
    [("a0 a9 a9 a5", "a0 a5"), ("a0 a1 a9", "a0 a1"), ("b9 a0 a1 a0", "a0 a0 b9")],
)
def test_a_quota_evicts_the_least_urgent_of_its_own_items(sent, kept):
    limit = cf.Limit(2, cf.DropOldest(), key=lambda job: job[0])
    _tx, rx = filled(sent.split(), 9, order=cf.Priority(lambda job: job[1]), limits=[limit])
    assert drain(rx) == kept.split()


def test_an_item_that_one_quota_evicts_at_once_costs_no_other_its_place():
    limits = [cf.Limit(1, cf.DropOldest(), key=lambda job, at=at: job[at]) for at in (0, 1)]
    order = cf.Priority(lambda job: job[2])
    _tx, rx = filled(["ax9", "by0", "ay5"], 9, order=order, limits=limits)
    assert drain(rx) == ["by0", "ax9"]


@pytest.mark.parametrize("widths", [(1, 2), (2, 1)])
def test_one_eviction_serves_two_quotas_in_either_order(widths):
    limits = [cf.Limit(3 - n, cf.DropOldest(), key=lambda job, n=n: job[:n]) for n in widths]
    _tx, rx = filled(["ax1", "ay2", "ay3"], 9, limits=limits)
    assert drain(rx) == ["ax1", "ay3"]


def test_thousands_of_priorities():
    items = random.Random(1).sample(range(5000), 5000)
    _tx, rx = filled(items, 3000, overflow=cf.DropOldest(), order=cf.Priority(identity))
    assert drain(rx) == list(range(3000))


def test_thousands_of_priorities_come_and_go_at_both_ends():
    rng, held = random.Random(3), []
    tx, rx = cf.open_chain(1500, cf.DropOldest(), order=cf.Priority(identity))
    for highest in (10**9, 10**6, 10**12, 10**3):
        for item in (rng.randrange(highest) for _ in range(3000)):
            tx.send_nowait(item)
            bisect.insort(held, item)
            del held[1500:]
        count = len(held) if highest == 10**6 else 700
        assert [rx.receive_nowait() for _ in range(count)] == held[:count]
        del held[:count]
    assert drain(rx) == held


def test_round_robin_takes_turns_and_evicts_from_the_longest_key():
    items = ["b1", "a1", "a2", "a3", "a4", "c1", "b2", "b3"]
    _tx, rx = filled(items, 7, overflow=cf.DropOldest(), order=cf.RoundRobin(first, budget=2))
    assert drain(rx) == ["b1", "b2", "a2", "a3", "c1", "b3", "a4"]


async def test_stale_items_are_never_delivered(autojump_clock):
    tx, rx = filled([1], 5, max_age=2, on_drop=(drops := Drops()))
    await trio.sleep(1)
    tx.send_nowait(2)
    await trio.sleep(1)
    assert await rx.receive_many(5) == [2]
    assert drops == [(1, "expired")]


async def test_a_batch_leaves_out_what_expired_while_it_yielded(mock_clock, nursery):
    tx, rx = cf.open_chain(5, max_age=1, yield_every=1)
    call = await start(nursery, rx.receive_many, 5)
    tx.send_nowait(1)
    tx.send_nowait(2)
    mock_clock.jump(1)
    await wait_all_tasks_blocked()
    assert call.value == [1]


async def test_blocked_senders_wake_at_each_expiry_in_order(autojump_clock, nursery):
    tx, _rx = filled([0], max_age=2)
    senders = [await start(nursery, tx.send, item) for item in range(4)]
    await trio.sleep(20)
    assert [sender.ended_at for sender in senders] == [2, 4, 6, 8]


async def test_weights(nursery):
    tx, rx = filled(["abc"], 5, weigh=len)
    heavy = await start(nursery, tx.send, "x" * 9)
    light = await start(nursery, tx.send, "d")
    assert heavy.waiting and light.waiting
    assert rx.receive_nowait() == "abc"
    stats = rx.statistics()
    assert (stats.held, stats.current_buffer_used, stats.fill) == (1, 9, 1)
    assert drain(rx) == ["x" * 9, "d"]


@pytest.mark.parametrize("how", ["cancel", "cancel a select", "close"])
async def test_a_heavy_sender_that_leaves_lets_the_light_ones_in(how, nursery):
    tx, _rx = filled(["abc"], 5, weigh=len)
    clone = tx.clone()
    call = (cf.select, cf.sending(clone, "xxxx")) if "select" in how else (clone.send, "xxxx")
    heavy = await start(nursery, *call)
    light = await start(nursery, tx.send, "d")
    clone.close() if how == "close" else heavy.scope.cancel()
    await wait_all_tasks_blocked()
    assert not light.waiting


def crash(item):
    raise Boom


@pytest.mark.parametrize(
    ("options", "item", "error"),
    [
        ({"weigh": identity}, -1, ValueError),
        ({"weigh": identity}, math.nan, ValueError),
        ({"weigh": identity}, math.inf, ValueError),
        ({"weigh": identity}, None, TypeError),
        ({"order": cf.Priority(identity)}, "a", TypeError),
        ({"order": cf.Priority(identity)}, math.nan, ValueError),
        ({"order": cf.RoundRobin(identity)}, [], TypeError),
        ({"limits": [cf.Limit(5, cf.Block(), key=identity)]}, [], TypeError),
        ({"limits": [cf.Limit(5, cf.Block(), only=str, key=crash)]}, "a", Boom),
    ],
)
async def test_a_bad_key_or_weight_leaves_the_chain_unchanged(options, item, error):
    tx, rx = filled([1, 1], overflow=cf.DropOldest(), name="jobs", **options)
    before = tx.statistics()
    with pytest.raises(error) as caught:
        await tx.send(item)
    assert "'jobs'" in notes(caught.value)
    assert tx.statistics() == before
    assert drain(rx) == [1, 1]


async def test_a_waiting_senders_bad_priority_is_its_own_error(nursery):
    tx, rx = filled([1, 2], order=cf.Priority(identity))
    sender = await start(nursery, tx.send, "a")
    assert drain(rx) == [1, 2]
    await wait_all_tasks_blocked()
    assert isinstance(sender.error, TypeError)


@pytest.mark.parametrize("order", [cf.Priority(identity), cf.RoundRobin(identity)])
async def test_keys_that_have_passed_leave_no_memory(order):
    limits = [cf.Limit(1, cf.DropOldest(), key=identity)]
    tx, rx = cf.open_chain(8, cf.DropOldest(), limits=limits, order=order, max_age=60)

    def pass_through(items):
        for item in items:
            tx.send_nowait(item)
            if item % 2:
                rx.receive_nowait()

    pass_through(range(100))  # coverage allocates when it first meets a file
    with measuring_memory() as memory:
        pass_through(range(100, 20_000))
    assert memory.kept < 50_000


@pytest.mark.parametrize(
    ("newcomer", "kept"),
    [("bbb", ["aaaa", "c", "d"]), ("bb", ["aaaa", "bb"]), ("a" * 9, ["a" * 9])],
)
def test_nothing_is_evicted_for_an_item_that_would_be_evicted_too(newcomer, kept):
    items = ["aaaa", "c", "d", newcomer]
    _tx, rx = filled(items, 6, overflow=cf.DropOldest(), order=cf.Priority(first), weigh=len)
    assert drain(rx) == kept


def test_rounding_does_not_cost_both_an_item_and_those_that_it_evicts():
    items = [(0, 1.0), (9, 0.4), (9, 0.3), (9, 0.3), (5, 1.0)]
    options = {"order": cf.Priority(first), "weigh": lambda item: item[1]}
    _tx, rx = filled(items, 2, overflow=cf.DropOldest(), **options)
    assert drain(rx) in (items[:-1], [items[0], items[-1]])


def test_an_item_that_is_too_heavy_is_never_joined_by_another():
    _tx, rx = filled(["heavy", ""], 1, overflow=cf.DropOldest(), weigh=len)
    assert drain(rx) == [""]


async def test_nobody_slips_in_between_a_verdict_and_its_eviction(autojump_clock, nursery):
    limits = [cf.Limit(2, cf.Block())]
    tx, rx = filled([""], 1, overflow=cf.DropOldest(after=1), limits=limits, weigh=len)
    heavy = await start(nursery, tx.send, "heavy")
    await trio.sleep(0.5)
    await start(nursery, tx.send, "")
    await trio.sleep(0.6)
    assert heavy.value is None
    assert drain(rx) == ["heavy", ""]


@pytest.mark.parametrize("select_first", [False, True])
async def test_a_sender_that_waited_at_an_empty_chain_wakes_at_a_later_expiry(
    select_first, autojump_clock, nursery
):
    tx, _rx = cf.open_chain(0, max_age=2)
    calls = [(tx.send, "sent"), (cf.select, cf.sending(tx, "selected"))]
    _first, second = [await start(nursery, *call) for call in calls[:: -1 if select_first else 1]]
    await trio.sleep(1)
    tx.resize(1)
    await trio.sleep(9)
    assert second.ended_at == 3


async def test_a_sender_that_a_quota_lets_go_meets_the_chains_own_policy(nursery):
    limits = [cf.Limit(1, cf.Block(), key=first)]
    tx, rx = filled(["a", "bb"], 4, overflow=cf.Reject(), limits=limits, weigh=len)
    sender = await start(nursery, tx.send, "aaa")
    assert sender.waiting and rx.receive_nowait() == "a"
    await wait_all_tasks_blocked()
    assert isinstance(sender.error, cf.ChainFull)


def test_every_keys_latest_value_arrives():
    tx, rx = cf.open_chain(5, order=cf.Latest(lambda reading: reading[0]))
    seen = {}
    for value in range(3):
        for key in "abcde":
            tx.send_nowait((key, value))
        seen.update(rx.receive_nowait() for _ in range(2))
    assert seen == {"a": 2, "b": 0, "c": 1, "d": 1, "e": 2}
