from collections import Counter

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import assert_checkpoints, wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import Boom, drain, filled, measuring_memory, run_virtually, start


async def test_two_ready_chains_give_exactly_one_item():
    ends = [filled("a")[1], filled("b")[1]]
    assert await cf.select(*(cf.receiving(rx, str.upper) for rx in ends)) == "A"
    assert [drain(rx) for rx in ends] == [[], ["b"]]


async def test_a_loop_starves_no_case():
    tx, _rx = cf.open_chain(100)
    cases = [cf.receiving(filled(name * 100)[1]) for name in "ab"]
    cases.append(cf.sending(tx, 1, lambda: "sent"))
    assert Counter([await cf.select(*cases) for _ in range(90)]) == {"a": 30, "b": 30, "sent": 30}


async def test_a_waiting_select_takes_only_the_first_item(nursery):
    (tx_a, rx_a), (tx_b, rx_b) = cf.open_chain(0), cf.open_chain(0)
    call = await start(nursery, cf.select, cf.receiving(rx_a), cf.receiving(rx_b))
    tx_b.send_nowait("b")
    with pytest.raises(trio.WouldBlock):
        tx_a.send_nowait("a")
    call.scope.cancel()
    await wait_all_tasks_blocked()
    assert call.value == "b"


async def test_one_chain_named_twice_wakes_once(nursery):
    tx, rx = cf.open_chain(1)
    call = await start(nursery, cf.select, cf.receiving(rx), cf.receiving(rx))
    tx.send_nowait(1)
    tx.send_nowait(2)
    await wait_all_tasks_blocked()
    assert (call.value, drain(rx)) == (1, [2])
    call = await start(nursery, cf.select, cf.receiving(rx), cf.receiving(rx))
    rx.close()
    await wait_all_tasks_blocked()
    assert isinstance(call.error, trio.ClosedResourceError)


async def test_a_select_meets_another_but_not_itself(nursery):
    tx, rx = cf.open_chain(0)
    first = await start(nursery, cf.select, cf.sending(tx, "one"), cf.receiving(rx))
    assert first.waiting
    assert await cf.select(cf.receiving(rx), cf.sending(tx, "two")) == "one"
    await wait_all_tasks_blocked()
    assert first.value is None
    assert tx.statistics().offered == 1


@pytest.mark.slow
async def test_timed_out_selects_leave_nothing(autojump_clock):
    tx, rx = cf.open_chain(0)
    with measuring_memory() as memory:
        for _ in range(10_000):
            with trio.move_on_after(1):
                await cf.select(cf.receiving(rx), cf.sending(tx, 1))
    stats = rx.statistics()
    assert (stats.tasks_waiting_receive, stats.tasks_waiting_send) == (0, 0)
    assert memory.kept < 200_000


async def test_a_send_case_never_sets_off_the_policy(autojump_clock):
    tx, rx = filled([1], overflow=cf.Abort())
    with pytest.raises(trio.WouldBlock):
        cf.select_nowait(cf.sending(tx, 2))
    with trio.move_on_after(1):
        await cf.select(cf.sending(tx, 2))
    assert cf.select_nowait(cf.receiving(rx)) == 1


async def test_a_send_case_wakes_when_an_item_expires(autojump_clock):
    tx, rx = filled([1], max_age=3)
    await cf.select(cf.sending(tx, 2))
    assert (trio.current_time(), drain(rx)) == (3, [2])


async def test_ended_chains(nursery):
    (tx_a, rx_a), (tx_b, rx_b) = cf.open_chain(0), cf.open_chain(0)
    call = await start(nursery, cf.select, cf.receiving(rx_a), cf.receiving(rx_b))
    tx_a.close()
    await wait_all_tasks_blocked()
    assert call.waiting
    assert await cf.select(cf.receiving(rx_b), cf.receiving(rx_a, on_end=lambda: "end")) == "end"
    tx_b.close()
    await wait_all_tasks_blocked()
    assert isinstance(call.error, trio.EndOfChannel)


async def test_a_failed_chain_raises(nursery):
    tx, rx = cf.open_chain(0)
    case = cf.receiving(rx, on_end=lambda: "end")
    call = await start(nursery, cf.select, case)
    tx.fail(Boom())
    await wait_all_tasks_blocked()
    assert isinstance(call.error, cf.SenderFailed)
    with pytest.raises(cf.SenderFailed):
        cf.select_nowait(case)


async def test_a_run_can_be_selected_on():
    async with cf.source([1, 0]).map(lambda item: 1 / item).open() as run:
        assert await cf.select(cf.receiving(run)) == 1
        with pytest.raises(ZeroDivisionError):
            await cf.select(cf.receiving(run))


cases = st.lists(st.tuples(st.booleans(), st.integers(0, 2)), min_size=1, max_size=4)


@given(
    capacities=st.tuples(*[st.integers(0, 1)] * 3),
    scripts=st.lists(st.lists(st.tuples(cases, st.integers(1, 3)), max_size=5), max_size=5),
)
def test_exactly_one_case_happens_or_none(capacities, scripts):
    chains = [cf.open_chain(capacity) for capacity in capacities]
    sent, received = [], []

    def case(is_send, index):
        tx, rx = chains[index]
        item = object()
        if is_send:
            return cf.sending(tx, item, lambda: sent.append(item))
        return cf.receiving(rx, received.append)

    async def play(script):
        for choices, timeout in script:
            with trio.move_on_after(timeout):
                await cf.select(*(case(*choice) for choice in choices))

    async def main():
        async with trio.open_nursery() as nursery:
            for script in scripts:
                nursery.start_soon(play, script)

    run_virtually(main)
    assert Counter(sent) == Counter(received + [item for _, rx in chains for item in drain(rx)])


async def test_an_ending_is_reported_after_a_full_checkpoint(mock_clock):
    with assert_checkpoints():
        await cf.select(cf.receiving(filled([], close=True)[1], on_end=list))


@pytest.mark.parametrize("side", [0, 1])
async def test_a_threads_end_is_not_a_case(side):
    tx, rx = ends = cf.open_chain(1)
    tx.send_nowait("kept")
    with pytest.raises(TypeError, match="each case must be"):
        cf.select_nowait(cf.receiving(rx), ends[side].clone_for_thread())
    assert rx.receive_nowait() == "kept"
