import os
from pathlib import Path

import pytest
import trio

import chanflow as cf
from tests.helpers import Boom, failing_on, measuring_memory, notes, stage, until_error


@pytest.fixture
def out(tmp_path):
    (path := tmp_path / "out").write_text("old\n")
    return path


@pytest.mark.parametrize("count", [0, 1, 30_000])
async def test_it_replaces_the_file_and_passes_the_lines_on(count, out):
    lines = [f"é{number}" for number in range(count)]
    flow = cf.source(lines).write_lines(out)
    assert await flow.collect() == lines == out.read_text("utf-8").splitlines()
    assert repr(flow).endswith(f"write_lines({str(out)!r})>")


async def test_a_line_is_in_the_file_when_it_is_passed_on(out):
    tx, rx = cf.open_chain(1)
    async with cf.source(rx).write_lines(out).open() as run:
        await tx.send("a")
        assert (await run.receive(), out.read_text()) == ("a", "a\n")


async def test_it_writes_no_more_than_a_take_needs(out):
    await cf.source("abcdef").write_lines(out).take(2).run()
    assert out.read_text() == "a\nb\n"


@pytest.mark.parametrize(("bad", "text"), [("a", "old\n"), ("c", "a\nb\n")])
async def test_a_failure_before_it(bad, text, out):
    with pytest.raises(Boom):
        await cf.source("abc").map(failing_on(bad)).write_lines(out).run()
    assert out.read_text() == text


@pytest.mark.parametrize("before", [[], ["a", "b"]])
@pytest.mark.parametrize(("bad", "kind"), [(1, TypeError), ("\udc80", UnicodeEncodeError)])
async def test_a_bad_item_fails_after_the_lines_before_it(bad, kind, before, out):
    results = []
    with pytest.raises(kind) as raised:
        async with cf.source([*before, bad, "z"]).write_lines(out).open() as run:
            async for line in run:
                results.append(line)
    assert f"'write_lines', at item {len(before)}" in notes(raised.value)
    assert results == before == out.read_text().split()
    figures = stage(run.statistics(), "write_lines")
    assert (figures.received, figures.failed, figures.abandoned) == (len(before) + 2, 1, 1)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs Linux's full device")
async def test_a_full_disk_is_named():
    results, error = await until_error(cf.source("ab").write_lines("/dev/full"))
    assert results == [] and "No space left on device: '/dev/full'" in str(error)


async def test_few_large_lines_are_held():
    with measuring_memory() as memory:
        lines = cf.source(range(400), capacity=4).map(lambda number: f"{number:1000000}")
        await lines.write_lines(os.devnull).for_each(lambda _: trio.lowlevel.checkpoint())
    assert memory.peak < 100_000_000


@pytest.mark.parametrize(("path", "message"), [("-", "for_each"), (Path("a.GZ"), "compress")])
def test_paths_that_would_mislead(path, message):
    with pytest.raises(ValueError, match=message):
        cf.source("a").write_lines(path)
