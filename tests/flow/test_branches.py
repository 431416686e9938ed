"""``route`` and ``tee``. The plain-loop and tracking properties have them too."""

import itertools
import math

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import chanflow as cf
from tests.helpers import (
    Boom,
    Transactions,
    as_async,
    echo,
    failing_on,
    filled,
    notes,
    sleeper,
    stage,
    until_error,
)


def parity(number):
    return "odd" if number % 2 else "even"


def as_it_is(flow):
    return flow


def by_parity(flow, odd, even):
    return flow.route(parity, {"odd": odd}, default=even)


FORKS = [by_parity, cf.Flow.tee]


async def silent_after(items):
    for item in items:
        yield item
    await trio.sleep_forever()


@pytest.mark.parametrize("key", [parity, as_async(parity), lambda n: as_async(parity)(n)])
async def test_route_sends_each_item_one_way(key):
    flow = cf.source(range(500)).route(key, {"odd": lambda f: f.map(str), "even": as_it_is})
    for _ in range(2):
        results = await flow.collect()
        assert [each for each in results if type(each) is int] == list(range(0, 500, 2))
        assert [int(each) for each in results if type(each) is str] == list(range(1, 500, 2))


async def test_an_item_with_no_branch_fails_the_run():
    results, error = await until_error(cf.source(["a", "secret", "a"]).route(str, {"a": as_it_is}))
    assert results == ["a"] and type(error) is KeyError
    assert "it has 'a'" in str(error) and "secret" not in str(error) and "item 1" in notes(error)


async def test_stages_are_named_by_their_branch(tmp_path):
    def inner(flow):
        written = flow.map(str).write_lines(tmp_path / "out")
        return cf.merge(written, cf.source([])).buffer(1).buffer(1, name="b").through(relay)

    async def relay(items):
        async for item in items:
            yield item

    failures = []
    flow = by_parity(
        cf.source(range(4)),
        lambda f: f.tee(inner, lambda f: f.map(failing_on(1), on_error=failures.append)),
        lambda f: f.map(failing_on(6), name="even"),
    )
    statistics = await flow.run()
    first = ["", "/str", "/write_lines", "/source", "/merge", "/buffer", "/b", "/relay"]
    assert [each.name for each in statistics.stages] == [
        *["source", "parity", "odd", *(f"odd/tee[0]{name}" for name in first)],
        *["odd/tee[1]", "odd/tee[1]/check", "odd/merge", "default", "default/even", "merge"],
    ]
    assert [(each.received, each.emitted) for each in statistics.stages[1:3]] == [(4, 4), (2, 2)]
    assert failures[0].stage == "odd/tee[1]/check" and statistics.lost == 1
    flow = by_parity(cf.source([0, 1, 3]), lambda f: f.map(failing_on(3)), as_it_is).take(9)
    assert notes((await until_error(flow))[1]) == "in stage 'odd/check', at item 1"
    assert repr(flow) == (
        "<Flow source(list) -> route(parity) -> branches(odd -> map(check), default) -> take(9)>"
    )


@pytest.mark.parametrize("fork", FORKS)
async def test_a_failure_in_a_branch_stops_a_silent_source(fork, autojump_clock):
    stored, resource = [], Transactions()

    async def store(_, rows):
        await trio.sleep(1)
        stored.extend(rows)

    flow = fork(
        cf.source(silent_after(range(302))),
        lambda f: f.map(failing_on(301)),
        lambda f: f.batch(1000).map(store, resource=resource),
    )
    with pytest.raises(Boom) as caught:
        await flow.run()
    assert set(stored) >= set(range(0, 301, 2)) and resource.exits == [caught.value]


@pytest.mark.parametrize("fork", FORKS)
async def test_a_branchs_failure_comes_before_a_later_one_in_the_trunk(fork, autojump_clock):
    trunk = cf.source(range(9)).map(failing_on(8))
    _, error = await until_error(
        fork(trunk, lambda f: f.map(sleeper(1)).map(failing_on(3)), as_it_is)
    )
    assert error.args == (3,) and "a later failure" in notes(error)


async def test_a_take_ends_only_its_branch_and_commits_at_once(autojump_clock):
    resource = Transactions()

    def sample(flow):
        return flow.map(lambda _, n: echo(-n), resource=resource).take(2)

    async with cf.source(silent_after(range(1, 1001))).tee(sample, as_it_is).open() as run:
        assert sorted([await run.receive() for _ in range(1002)]) == [-2, -1, *range(1, 1001)]
        await wait_all_tasks_blocked()
        assert resource.exits == [None]


async def test_a_sample_loses_nothing():
    statistics = await cf.source(range(5000)).tee(lambda f: f.take(3), as_it_is).run()
    assert (statistics.lost, statistics.progress.done) == (0, 5000)


async def test_the_source_ends_with_the_last_branch():
    flow = cf.source(itertools.count()).tee(lambda f: f.take(0), lambda f: f.take(300))
    assert await flow.collect() == list(range(300))


@pytest.mark.parametrize("fork", FORKS)
async def test_a_slow_branch_slows_the_source_unless_it_sheds(fork, autojump_clock):
    def slow(flow):
        return flow.map(sleeper(math.inf))

    async def read(branch):
        async with fork(cf.source(range(5000)), branch, as_it_is).open() as run:
            with trio.move_on_after(1):
                await run.wait()
        return run.statistics()

    statistics = await read(slow)
    assert statistics.stages[0].received < 1000 and statistics.progress.done < 1000
    assert statistics.lost >= 200 and statistics.bottleneck.endswith("/sleep")
    statistics = await read(lambda f: f.buffer(5, cf.DropOldest()).pipe(slow))
    assert statistics.stages[0].received == 5000


async def test_abandoned_lists_count_as_their_items(autojump_clock):
    def stuck(flow):
        return flow.map(sleeper(math.inf))

    flow = cf.source(itertools.count()).batch(100).route(len, {100: stuck, 1: stuck})
    async with flow.open() as run:
        await trio.sleep(1)
    assert run.statistics().lost == run.statistics().stages[0].received > 0


@pytest.mark.parametrize(("fork", "calls"), [(by_parity, 2), (cf.Flow.tee, 1)])
@pytest.mark.parametrize("workers", [1, 3])
async def test_items_wait_in_a_strict_chain(fork, calls, workers, autojump_clock):
    ages = []

    async def work(born):
        ages.append(trio.current_time() - born / 10)
        await trio.sleep(1)

    async def send():
        with tx:
            for tick in range(600):
                await trio.sleep_until(tick / 10)
                tx.send_nowait(tick)

    def branch(flow):
        return flow.map(work, workers=workers)

    tx, rx = cf.open_chain(1000, max_age=2)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(send)
        await fork(cf.source(rx), branch, branch).run()
    assert max(ages) <= 2 + calls - 0.99 and len(ages) > 60 * workers


async def test_a_busy_branch_starves_no_other():
    def busy(flow):
        return flow.flat_map(lambda _: itertools.repeat("busy"))

    results = await cf.source(range(100)).tee(busy, as_it_is).take(2000).collect()
    assert [each for each in results if each != "busy"] == list(range(100))


async def test_a_buffer_that_aborts_fails_the_run_after_the_other_branches(autojump_clock):
    def overflowing(flow):
        return flow.buffer(1, cf.Abort())

    seen = []
    flow = cf.source(range(500)).tee(overflowing, lambda f: f.batch(999).map(seen.extend))
    with pytest.raises(cf.ChainAborted):
        await flow.for_each(sleeper(1))
    assert seen == list(range(len(seen))) != []


async def test_stop_flushes_every_branch():
    flow = by_parity(cf.source(filled(range(5))[1]), lambda f: f.batch(9), lambda f: f.debounce(99))
    async with flow.open() as run:
        run.stop()
        assert sorted([each async for each in run], key=str) == [4, [1, 3]]
    assert run.outcome == "stopped" and stage(run.statistics(), "merge").emitted == 2


async def test_a_branch_cannot_be_opened_by_itself():
    kept = []
    cf.source([1]).tee(lambda f: kept.append(f) or f)
    with pytest.raises(RuntimeError, match="can't be opened by itself"):
        await kept[0].collect()
