"""Branches and operators under ``ack`` and ``resume``."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
import trio

import chanflow as cf
from tests.flow.test_branches import as_it_is, by_parity, silent_after
from tests.flow.test_operators import add_one
from tests.helpers import Boom, echo, failing_on, sleeper


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def nested(flow):
    return flow.tee(lambda f: f.take(1), lambda f: f.batch(2).take(2))


@pytest.mark.parametrize(
    "sample",
    [
        lambda f: f.take(0),
        lambda f: f.map(echo, workers=4).filter(bool).take(3),
        lambda f: f.flat_map(range).take_while(lambda n: n < 5),
        lambda f: cf.zip(f, cf.source("ab"), strict=False),
        nested,
    ],
)
async def test_a_branch_that_has_ended_holds_no_acknowledgement_up(sample, autojump_clock):
    acked = []
    flow = cf.source(silent_after(range(500)), ack=acked.extend).tee(sample, as_it_is)
    with trio.move_on_after(1):
        await flow.run()
    assert sorted(acked) == list(range(500))


@pytest.mark.parametrize(
    "build",
    [
        lambda f: f.tee(lambda f: f.take(2), lambda f: f.map(sleeper(1)).take(5)),
        lambda f: f.route(bool, {True: as_it_is, False: as_it_is}).take(5),
        lambda f: f.take_while(lambda n: n < 5),
    ],
)
async def test_what_no_branch_has_had_is_handed_back(build, autojump_clock):
    acked = []
    await build(cf.source(range(500), ack=acked.extend)).run()
    assert len(acked) == 5


async def test_a_branch_may_bring_in_a_tracked_source():
    acked = []
    flow = cf.source("ab").tee(as_it_is, lambda f: cf.merge(f, cf.source("c", ack=acked.extend)))
    assert sorted(await flow.collect()) == list("aabbc") and acked == ["c"]


@pytest.mark.parametrize(
    ("build", "is_prompt"),
    [
        (lambda f, slow: by_parity(f, slow, slow), True),
        (lambda f, slow: f.tee(slow, lambda f: f.map(abs)), True),
        (lambda f, slow: f.tee(slow, lambda f: f.map(sleeper(0.1))), False),
        (lambda f, slow: f.tee(slow, lambda f: f.aggregate(add_one, int, every=9)), False),
        (lambda f, slow: f.tee(as_it_is, as_it_is).pipe(slow), False),
    ],
)
async def test_stop_gives_back_only_what_no_branch_would_repeat(build, is_prompt, autojump_clock):
    nacked = []
    flow = build(cf.source(range(50), nack=nacked.extend), lambda f: f.map(sleeper(1)))
    async with flow.open() as run:
        await trio.sleep(2.5)
        run.stop()
        assert (await run.wait()).lost == 0
    assert (trio.current_time() < 4) == bool(nacked) == is_prompt


async def test_every_output_has_each_line_once():
    def job(*bad):
        def writing(path):
            return lambda f: f.map(str).write_lines(path)

        def count(flow):
            counts = flow.aggregate(add_one, int, every=100, time=abs)
            return counts.map(lambda each: f"{each.start}:{each.value}").pipe(writing("counts"))

        def ship(flow):
            return by_parity(flow, writing("odd"), writing("even"))

        return cf.read_lines("in", resume="state").map(int).tee(ship, count).map(failing_on(*bad))

    Path("in").write_text("".join(f"{n}\n" for n in range(5000)))
    with pytest.raises(Boom):
        await job("777").run()
    awaited = {"2500", "2501", "2500:100"}  # one from each branch, since any may be ahead

    def fail_when_all_came(line):
        awaited.discard(line)
        if not awaited:
            raise Boom

    with pytest.raises(Boom):
        await job().map(fail_when_all_came).run()
    with suppress(Boom):
        await job("4999").run()
    assert (await job().run()).skipped > 2000
    lines = Counter((Path("odd").read_text() + Path("even").read_text()).split())
    assert lines == Counter(map(str, range(5000)))
    assert Path("counts").read_text().split() == [f"{n}:100" for n in range(0, 5000, 100)]


@pytest.mark.parametrize(
    "other",
    [
        lambda f: f.filter(lambda line: int(line) % 2).map(sleeper(0.005)),
        lambda f: f.aggregate(add_one, int, every=99, key=len).map(sleeper(0.005)),
    ],
)
async def test_a_stop_doubles_no_line_of_another_branch(other):
    Path("in").write_text(text := "".join(f"{n}\n" for n in range(120)))
    flow = cf.read_lines("in", resume="state").tee(lambda f: f.write_lines("out"), other)
    async with flow.open() as run:
        while await run.receive() != "119":
            pass
        run.stop()
        await run.wait()
    await flow.run()
    assert Path("out").read_text() == text


@pytest.mark.parametrize("bad", ["10", "13", "14"])
async def test_a_batch_that_another_branch_fails_in_is_written_once(bad):
    def job(*bad):
        return cf.read_lines("in", resume="state").tee(
            lambda f: f.batch(5).flat_map(list).write_lines("out"),
            lambda f: f.map(failing_on(*bad)),
        )

    Path("in").write_text(text := "".join(f"{n}\n" for n in range(40)))
    with pytest.raises(Boom):
        await job(bad).run()
    assert (await job().run()).skipped == 10
    assert Path("out").read_text() == text


@pytest.mark.parametrize("options", [{"ack": len}, {"resume": "state"}])
@pytest.mark.parametrize("time", [None, abs])
async def test_an_aggregate_tracks_only_so_many_items(options, time, monkeypatch):
    monkeypatch.setattr("chanflow._flow.engine.envelopes._MOST_FOLDED", 100)
    flow = cf.source(range(250), **options).aggregate(add_one, int, every=10**11, time=time)
    assert [each.value for each in await flow.collect()] == [100, 100, 50]


async def test_periods_that_have_closed_leave_room_for_the_next(monkeypatch):
    monkeypatch.setattr("chanflow._flow.engine.envelopes._MOST_FOLDED", 100)
    flow = cf.source(range(270), ack=len).aggregate(add_one, int, every=90, time=abs)
    assert [each.value for each in await flow.collect()] == [90, 90, 90]


async def test_overlapping_aggregates_hold_no_item_up_for_good(autojump_clock):
    def counting(every):
        return lambda f: f.aggregate(add_one, int, every=every, time=abs)

    acked = []
    flow = cf.source(silent_after(range(70)), ack=acked.extend, resume="state")
    async with flow.tee(counting(7), counting(11)).open() as run:
        while len(acked) < 55:
            with trio.move_on_after(1):
                await run.wait()
    assert sorted(acked) == list(range(55))


@pytest.mark.parametrize(
    "build",
    [
        lambda f: f.enumerate(),
        lambda f: f.skip(1),
        lambda f: f.take(1),
        lambda f: f.scan(max, ""),
        lambda f: f.distinct(remember=1),
        lambda f: cf.zip(cf.source([]), f),
        lambda f: cf.merge(f).tee(lambda f: f.tee(lambda f: f.enumerate())),
        lambda f: f.tee(lambda f: f.take(1)),
        lambda f: f.tee(as_it_is, lambda f: cf.merge(f.take_while(bool))),
    ],
)
def test_what_would_start_afresh_is_refused(build):
    with pytest.raises(ValueError, match="under resume"):
        build(cf.read_lines("in", resume="state"))


async def test_take_while_ends_at_the_same_item_in_each_run():
    flow = cf.source([1, 2, 0, 3], resume="state").take_while(bool)
    assert (await flow.collect(), await flow.collect()) == ([1, 2], [])
