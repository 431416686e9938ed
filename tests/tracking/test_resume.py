"""``resume=``, and the files that it keeps in step."""

import gzip
import itertools
import os
import shutil
import sqlite3
import tempfile
import threading
import tracemalloc
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import chanflow as cf
from chanflow._files import blocks, chunks
from tests.helpers import Boom, failing_on, measuring_memory

STORED = Path(__file__).parent / "stored"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbers(start, stop):
    return "".join(f"{number}\n" for number in range(start, stop))


def copy(*bad, source="in", target="out", **options):
    lines = cf.read_lines(source, resume="state", **options)
    return lines.map(failing_on(*bad)).write_lines(target)


async def half_done(count=100):
    Path("in").write_text(numbers(0, count))
    with pytest.raises(Boom):
        await copy(str(count // 2)).run()


async def test_a_job_goes_on_where_it_failed_and_then_with_what_was_added():
    await half_done()
    statistics = await copy().run()
    assert (statistics.skipped, statistics.stages[0].received) == (50, 50)
    assert (await copy().run()).progress == cf.Progress(290, 290, "bytes")
    with open("in", "a") as file:
        file.write(numbers(100, 110))
    assert await copy().collect() == numbers(100, 110).split()
    assert Path("out").read_text() == numbers(0, 110)


LINES = st.lists(
    st.tuples(st.text("aé😀", max_size=9), st.sampled_from(["\n", "\r\n", "\r"])), max_size=30
)


@given(
    lines=LINES,
    encoding=st.sampled_from(["utf-8-sig", "utf-16", "gb18030"]),
    name=st.sampled_from(["in", "in.gz"]),
    block=st.integers(1, 40),
    rounds=st.lists(st.sets(st.integers(1, 30)), max_size=3),
    is_ended=st.booleans(),
)
def test_each_run_gives_just_the_lines_that_are_not_done(
    lines, encoding, name, block, rounds, is_ended
):
    async def run(stuck):
        async def call(line):
            seen.append((line.number, line.text))
            if line.number in stuck:
                await trio.sleep_forever()

        async def watch():
            while len(seen) < len(undone):
                await trio.sleep(0.001)
            scope.cancel()

        seen = []
        flow = cf.read_lines(path, encoding=encoding, numbered=True, resume=Path(folder, "state"))
        with trio.CancelScope() as scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch)
                await flow.for_each(call, workers=40)
                scope.cancel()
        assert sorted(seen) == undone

    text = "".join(line + end for line, end in lines) + ("" if is_ended else "z")
    undone = list(enumerate(text.splitlines(), 1))
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(blocks, "BLOCK_BYTES", block),
        mock.patch.object(chunks, "BLOCK_BYTES", block),
    ):
        path, data = Path(folder, name), text.encode(encoding)
        path.write_bytes(gzip.compress(data) if name == "in.gz" else data)
        for stuck in [*rounds, ()]:
            trio.run(run, stuck)
            undone = [line for line in undone if line[0] in stuck]
        flow = cf.read_lines(path, encoding=encoding, resume=Path(folder, "state"))
        assert trio.run(flow.collect) == []


@pytest.mark.parametrize(("more", "lines"), [("\nc\n", ["c"]), ("b\nc", ["bb", "c"]), ("", [])])
async def test_a_last_line_is_done_again_only_if_it_has_grown(more, lines):
    Path("in").write_text("a\nb")
    assert await copy().collect() == ["a", "b"]
    Path("in").write_text("a\nb" + more)
    assert (await copy().collect(), await copy().collect()) == (lines, [])


async def test_a_last_line_is_done_again_if_its_last_character_is_completed():
    for data, lines in (b"caf\xc3", ["caf\ufffd"]), (b"caf\xc3\xa9\n", ["café"]):
        Path("in").write_bytes(data)
        assert await copy(errors="replace").collect() == lines


@pytest.mark.parametrize("stuck", [None, "5"])
async def test_little_of_a_large_file_is_read_again(stuck, monkeypatch):
    async def call(line):
        if line != stuck:
            scope.cancel()
        await trio.sleep_forever()

    Path("in").write_text(numbers(0, 1_000_000))
    lines = cf.read_lines("in", resume="state")
    with trio.CancelScope() as scope:
        rare = lines.filter({stuck, "999990"}.__contains__)
        await rare.for_each(call, workers=2)
    read = mock.Mock(side_effect=blocks.BlockReader.read)
    monkeypatch.setattr(blocks.BlockReader, "read", lambda self: read(self))
    again = await lines.collect()
    assert again[: 1 + bool(stuck)] == [*filter(None, [stuck]), "999990"]
    assert read.call_count <= 6  # of 27


@pytest.mark.parametrize("kind", ["lines", "keys", "ack"])
@pytest.mark.slow
async def test_memory_is_flat_while_one_item_is_stuck(kind):
    async def memory(count):
        async def call(item):
            if int(item):
                await trio.sleep(0.5)  # for the keys to be saved
                held.append(tracemalloc.get_traced_memory()[0])
                end.set()
            await end.wait()

        end, held = trio.Event(), []
        Path("in").write_text("".join(f"{number:0100}\n" for number in range(count)))
        flow = {
            "lines": cf.read_lines("in", resume=f"{count}"),
            "keys": cf.source(range(count), resume=f"{count}"),
            "ack": cf.source(range(count), ack=id),
        }[kind]
        with (
            measuring_memory(),
            mock.patch("chanflow._flow.tracking.saving._INTERVAL", 0),
        ):
            await flow.filter(lambda item: int(item) in (0, count - 1)).for_each(call, workers=2)
        return held[0]

    assert await memory(100_000) < 1_500_000 + await memory(10_000)


async def test_chunks_and_lines_share_a_position():
    await half_done()
    flow = cf.read_chunks("in", resume="state").flat_map(list).write_lines("out")
    assert await flow.collect() == numbers(50, 100).split()
    assert (await copy().collect(), Path("out").read_text()) == ([], numbers(0, 100))


async def test_files_may_be_added_and_the_folder_moved():
    os.mkdir("job")
    for name in "abc":
        Path("job", name).write_text(name)
    assert await cf.read_lines(["job/a", "job/b"], resume="job/state").collect() == ["a", "b"]
    shutil.copytree("job", "moved")
    os.chdir("moved")
    assert await cf.read_lines(["c", "b"], resume="state").collect() == ["c"]
    assert await cf.read_lines("a", resume="state", encoding="latin-1").collect() == []


async def test_keys_are_skipped_in_any_order():
    def job(items, *bad):
        return cf.source(items, resume="state", ack=acked.extend).map(failing_on(*bad))

    acked, keys = [], [1, "1", "a\nb", "\udc80é", Path("p"), 2.5, b"x", (1, "x"), 10**30, 1j]
    with pytest.raises(Boom):
        await job([*keys, "last"], "last").run()
    acked.clear()
    alike = {0: 1.0, 4: "p"}
    again = [alike.get(index, key) for index, key in enumerate(keys)]
    async with job(["last", *reversed(again)]).open() as run:
        assert [item async for item in run] == ["last"]
    assert (run.statistics().skipped, run.statistics().lost, len(acked)) == (10, 0, 11)
    with pytest.raises(TypeError, match="got dict; pass key="):
        await job([{}]).run()
    rows = cf.source([{"id": True}, {"id": 7}], resume="state", key=lambda row: row["id"])
    assert await rows.collect() == [{"id": 7}]


async def test_a_key_that_repeats_is_skipped_only_as_often_as_it_was_done():
    assert await cf.source("aba", resume="state").collect() == list("aba")
    assert await cf.source("cbaaab", resume="state").collect() == list("cab")
    assert await cf.source("ababac", resume="state").collect() == []


async def test_a_source_that_never_waits_makes_way_for_a_save(monkeypatch):
    """The save's thread needs the GIL, which a loop gives up for sure only by sleeping."""

    class Sleeps(trio.abc.Instrument):
        def before_io_wait(self, timeout):
            if timeout and is_saving.is_set():
                has_slept.set()

    def slow_sync(descriptor):
        if Path("out").stat().st_size and not outcomes:
            is_saving.set()
            outcomes.append(has_slept.wait(5))

    is_saving, has_slept, outcomes = threading.Event(), threading.Event(), []
    monkeypatch.setattr(os, "fsync", slow_sync)
    trio.lowlevel.add_instrument(Sleeps())
    items = itertools.takewhile(lambda _: not outcomes, itertools.count())
    lines = cf.source(items, resume="state").filter(lambda n: n == 0).map(str)
    await lines.write_lines("out").run()
    assert outcomes == [True]


@pytest.mark.parametrize("encodings", [*itertools.permutations(["utf-8", "utf-16", "utf-32"], 2)])
async def test_an_output_is_not_continued_in_another_encoding(encodings):
    await cf.source("a", resume="state").write_lines("out", encoding=encodings[0]).run()
    with pytest.raises(ValueError, match="another encoding"):
        await cf.source("ab", resume="state").write_lines("out", encoding=encodings[1]).run()
    assert Path("out").read_text(encodings[0]) == "a\n"


async def test_merged_sources_share_one_state_file():
    Path("in").write_text("a\nb\n")
    sources = cf.read_lines("in", resume="state"), cf.source("ab", resume="state"), cf.source("z")
    assert sorted(await cf.merge(*sources).collect()) == list("aabbz")
    assert await cf.merge(*sources).collect() == ["z"]
    with pytest.raises(ValueError, match="one state file"):
        cf.merge(sources[0], cf.source("a", resume="other"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shape", ["one", "several", "batches"])
async def test_no_line_is_doubled_wherever_the_consumer_leaves(shape, encoding):
    flow = cf.source(range(20), resume="state").map(lambda number: f"é{number}")
    expected = [f"é{number}" for number in range(20) for _ in range(3 if shape == "several" else 1)]
    if shape != "one":
        flow = (
            flow.batch(3).flat_map(list)
            if shape == "batches"
            else flow.flat_map(lambda x: (x for _ in "123"))
        )
    for count in itertools.count(1):
        async with flow.write_lines("out", encoding=encoding).open() as run:
            with suppress(trio.EndOfChannel):
                for _ in range(count):
                    await run.receive()
        if run.outcome == "exhausted" and run.statistics().skipped == 20:
            break
    assert Path("out").read_bytes() == ("\n".join(expected) + "\n").encode(encoding)


async def test_an_earlier_output_loses_no_line():
    Path("in").write_text(numbers(0, 50))
    with pytest.raises(Boom):
        await copy().map(failing_on("20")).write_lines("last").run()
    await copy().write_lines("last").run()
    assert Path("last").read_text() == numbers(0, 50)
    assert set(Path("out").read_text().split()) == set(numbers(0, 50).split())


async def test_output_is_synced_before_the_state_that_counts_it(monkeypatch):
    def fail_for_files(descriptor):
        if os.path.samestat(os.fstat(descriptor), os.stat("out")):
            raise OSError(5, "Input/output error")

    await half_done()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="error: 'out'"):
        patch.setattr(os, "fsync", fail_for_files)
        await copy().run()
    assert (await copy().run()).skipped == 50 and Path("out").read_text() == numbers(0, 100)


def execute(query):
    with closing(sqlite3.connect("state")) as database, database:
        database.execute(query)


def overwrite(path, at, data):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(data)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda: Path("in").write_text(numbers(1, 101)), "in has been replaced.*delete state"),
        (lambda: os.truncate("in", 10), "in has been replaced"),
        (lambda: (os.remove("in"), os.mkfifo("in")), "needs a regular file"),
        (lambda: os.truncate("out", 10), "out is shorter than the 140 bytes"),
        (lambda: os.remove("out"), "out doesn't exist"),
        (lambda: overwrite("out", 3, b"x"), "out no longer begins with"),
        (lambda: Path("state").write_text("notes\n" * 50), "state is damaged, or is no state file"),
        (lambda: Path("state").write_text("x"), "state is damaged"),
        (lambda: os.truncate("state", 5000), "state is damaged"),
        (lambda: overwrite("state", 4096, b"\xff" * 50), "state is damaged"),
        (lambda: execute("UPDATE progress SET json = replace(json, '51', '61')"), "checksum"),
        (lambda: execute("DELETE FROM progress"), "progress is missing"),
        (lambda: execute("INSERT INTO keys VALUES (0, '', 0)"), "keys are missing"),
        (lambda: execute("PRAGMA application_id = 0"), "another program's database"),
        (lambda: execute("PRAGMA user_version = 2"), "version 2.*upgrade chanflow"),
    ],
)
async def test_what_has_changed_is_refused_and_nothing_is_touched(harm, message):
    def contents():
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    await half_done()
    with open("out", "a") as file:
        file.write("not saved yet\n")
    harm()
    before = contents()
    with pytest.raises(ValueError, match=message):
        await copy().run()
    assert contents() == before


async def test_another_jobs_state_is_refused():
    await half_done()
    shutil.copy("in", "other")
    with pytest.raises(ValueError, match="counts the lines of in as utf-8-sig"):
        await copy(encoding="utf-16").run()
    with pytest.raises(ValueError, match="belongs to a job that reads in;"):
        await copy(source="other").run()
    for flow in (
        cf.read_lines("in", resume="state"),
        cf.source("a", resume="state").write_lines("out"),
    ):
        with pytest.raises(ValueError, match="other sources or outputs"):
            await flow.run()


async def test_a_second_run_is_refused_while_the_first_lasts():
    Path("in").write_text(numbers(0, 999))
    async with copy().open() as first:
        await first.receive()
        with pytest.raises(RuntimeError, match="in use by another run"):
            await copy().run()
        await first.wait()
    assert Path("out").read_text() == numbers(0, 999)


async def test_paths_that_cannot_work():
    Path("in").write_text("a\n")
    with pytest.raises(OSError, match="missing/state can't be kept"):
        await cf.source("a", resume="missing/state").run()
    with pytest.raises(OSError, match="must be a regular file"):
        await copy(target=os.devnull).run()
    for flow in copy(target="./in"), copy(target="state"), cf.read_lines("in", resume="in"):
        with pytest.raises(ValueError, match="would destroy"):
            await flow.run()
    with pytest.raises(ValueError, match="standard input can't be resumed"):
        copy(source="-")
    with pytest.raises(ValueError, match="only once"):
        copy(source=["in", "./in"])


def stored_job():
    lines = cf.read_lines(["first.txt", "second.txt.gz"], resume="job.state")
    return cf.merge(lines, cf.source(["k1", "k2", 3, Path("k4")], resume="job.state")).map(str)


async def test_a_state_file_of_version_1_opens():
    """Never change these files: users have their like. Three items were stuck as it was saved."""
    shutil.copytree(STORED / "1", ".", dirs_exist_ok=True)
    statistics = await stored_job().write_lines("out.txt").run()
    assert (statistics.skipped, statistics.stages[-1].received) == (7, 3)
    expected = ["3", "a1", "a2", "a3", "a4", "b1", "b2", "k1", "k2", "k4"]
    assert sorted(Path("out.txt").read_text().split()) == expected
