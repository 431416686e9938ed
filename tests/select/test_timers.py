"""``after``, ``ticker``, and the options of `select`."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import filled, measuring_memory, run_virtually, sleeper, start


async def test_none_is_skipped():
    _, rx = filled([1, 2])
    assert (
        await cf.select(None, cf.receiving(rx)) == 1 == cf.select_nowait(cf.receiving(rx), None) - 1
    )
    with pytest.raises(trio.EndOfChannel):
        await cf.select(None, None)


async def test_biased_takes_the_first_that_is_ready():
    cases = [cf.receiving(filled(items)[1]) for items in ("ab", "cd")]
    assert [await cf.select(*cases, biased=True) for _ in range(2)] == ["a", "b"]
    assert cf.select_nowait(*cases, biased=True) == "c"


async def test_after_counts_from_each_select(autojump_clock, nursery):
    tx, rx = filled([1, 2])
    cases = cf.after(5), cf.after(2, trio.current_time), cf.receiving(rx)
    assert [await cf.select(*cases) for _ in range(4)] == [1, 2, 2, 4]
    call = await start(nursery, cf.select, *cases)
    tx.send_nowait(3)
    await wait_all_tasks_blocked()
    assert call.value == 3
    tx.close()
    assert await cf.select(*cases) == 6


async def test_after_no_time_is_a_default():
    cases = cf.after(0, str), cf.receiving(filled([1, 2])[1])
    assert [await cf.select(*cases) for _ in range(3)] == [1, 2, ""]
    with pytest.raises(trio.WouldBlock):
        cf.select_nowait(cf.after(1))
    with pytest.raises(ValueError, match="seconds"):
        cf.after(-1)


async def by_receive(ticks):
    return await ticks.receive()


async def by_select(ticks):
    return await cf.select(cf.receiving(ticks), cf.after(99))


async def by_selector(ticks):
    selector = cf.Selector({0: ticks})
    try:
        return (await selector.receive())[1]
    finally:
        selector.remove(0)


@pytest.mark.parametrize("take", [by_receive, by_select, by_selector])
async def test_ticks_keep_to_their_schedule(take, autojump_clock):
    await trio.sleep(0.5)
    ticks, seen = cf.ticker(2), []
    for work in (0.7, 0.7, 9, 0, 0):
        seen.append((await take(ticks), trio.current_time()))
        await trio.sleep(work)
    assert seen == [(2.5, 2.5), (4.5, 4.5), (6.5, 6.5), (14.5, 15.5), (16.5, 16.5)]


async def test_no_tick_is_doubled_or_missed_by_rounding(autojump_clock):
    ticks = cf.ticker(0.1)
    assert [await ticks.receive() for _ in range(500)] == [0.1 * n for n in range(1, 501)]


async def test_a_busy_chain_holds_no_tick_up(mock_clock):
    _, busy = filled(range(1000))
    with cf.Selector({"busy": busy, "tick": cf.ticker(1), "slow": cf.ticker(9)}, 4) as selector:
        for _ in range(50):
            await selector.receive()
        mock_clock.jump(1)
        assert ("tick", 1) in [await selector.receive() for _ in range(5)]


@pytest.mark.parametrize("take", [by_receive, by_select])
async def test_each_tick_goes_to_one_task_and_closing_wakes_the_rest(take, autojump_clock, nursery):
    with cf.ticker(1) as ticks:
        calls = [await start(nursery, take, ticks) for _ in range(2)]
        await trio.sleep(1.5)
    await wait_all_tasks_blocked()
    first, second = sorted(calls, key=lambda call: call.ended_at)
    assert first.value == 1 and type(second.error) is trio.ClosedResourceError
    assert repr(ticks) == "<ticker of 1 s, closed>"


def test_a_flow_reads_no_tick_ahead():
    async def main():
        async with flow.open() as run:
            assert [await run.receive() for _ in range(3)] == [1, 11, 21]
            run.stop()
            await run.wait()

    flow = cf.source(cf.ticker(1)).map(sleeper(10.25))
    run_virtually(main)


def test_a_ticker_starts_again_in_each_trio_run():
    ticks = cf.ticker(1)
    assert [run_virtually(ticks.receive) for _ in range(2)] == [1, 1]


@pytest.mark.slow
async def test_tickers_that_are_dropped_leave_nothing_behind(autojump_clock):
    selector, before = cf.Selector({"quiet": filled([])[1]}), trio.lowlevel.current_statistics()
    with measuring_memory() as memory:
        for _ in range(10_000):
            selector.add("tick", ticks := cf.ticker(3600))
            with pytest.raises(trio.WouldBlock):
                selector.receive_nowait()
            await cf.select(cf.receiving(selector.remove("tick")), cf.after(0.001))
        del ticks
    after = trio.lowlevel.current_statistics()
    assert memory.kept < 100_000 and after.tasks_living == before.tasks_living
    assert after.seconds_to_next_deadline == before.seconds_to_next_deadline
