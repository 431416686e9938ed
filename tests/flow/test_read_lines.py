import bz2
import gzip
import io
import lzma
import os
import pickle
import random
import sys
from compression import zstd

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import chanflow as cf
from chanflow._files.splitting import LineSplitter
from tests.helpers import measuring_memory, until_error

COMPRESSORS = {
    ".gz": gzip.compress,
    ".BZ2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": zstd.compress,
}
each_format = pytest.mark.parametrize(("suffix", "compress"), COMPRESSORS.items(), ids=COMPRESSORS)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs pipes that can be polled")


@pytest.mark.parametrize(
    "data",
    [b"a\n\n\xc3\xa9\x0c\n", b"a\r\n\r\n\xc3\xa9\x0c", b"\xef\xbb\xbfa\r\r\xc3\xa9\x0c\r"],
)
@pytest.mark.parametrize(("suffix", "compress"), [("", bytes), *COMPRESSORS.items()])
async def test_files_as_people_save_them(data, suffix, compress, tmp_path):
    path = tmp_path / f"file{suffix}"
    path.write_bytes(compress(data))
    assert await cf.read_lines(path).collect() == ["a", "", "é\x0c"]


@given(
    st.text("aé😀\r\n\u2028", max_size=30),
    st.sampled_from(["utf-8-sig", "utf-16", "gb18030"]),
    st.integers(1, 9),
)
def test_block_edges_never_show(text, encoding, size):
    data = text.encode(encoding)
    splitter = LineSplitter("file", encoding, "strict", 100)
    blocks = [*(data[at : at + size] for at in range(0, len(data), size)), b""]
    expected = [line.removesuffix("\n") for line in io.TextIOWrapper(io.BytesIO(data), encoding)]
    text = "".join(splitter.feed(block, is_last=not block) for block in blocks)
    assert list(cf.TextChunk("file", 1, text)) == expected


async def test_numbers_start_again_in_each_file(tmp_path):
    paths = [tmp_path / name for name in ("big", "empty", "small")]
    for path, text in zip(paths, ("line\n" * 100_000, "", "last"), strict=True):
        path.write_text(text)
    lines = []
    statistics = await cf.read_lines(paths, numbered=True).for_each(lines.append)
    assert lines[-2:] == [(str(paths[0]), 100_000, "line"), cf.Line(str(paths[2]), 1, "last")]
    assert statistics.progress == cf.Progress(500_004, 500_004, "bytes")


@pytest.mark.parametrize(
    ("name", "data", "kind", "before"),
    [
        ("missing", None, FileNotFoundError, []),
        ("cut.gz", gzip.compress(b"a\nb\n")[:-4], EOFError, ["a", "b"]),
        ("cut.bz2", bz2.compress(b"a\nb\n")[:20], EOFError, []),
        ("empty.gz", b"", EOFError, []),
        ("plain.gz", b"a\nb\n", OSError, []),
        ("corrupt.gz", gzip.compress(b"a")[:10] + b"\xff" * 20, OSError, []),
        ("latin", b"\xef\xbb\xbfa\nb\ncaf\xe9 \nd\n", UnicodeDecodeError, ["a", "b"]),
        ("mac", b"a\rb\r\xff", UnicodeDecodeError, ["a", "b"]),
        ("half", b"a\n\xc3", UnicodeDecodeError, ["a"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_errors_name_the_file_and_follow_the_good_lines(name, data, kind, before, tmp_path):
    if data is not None:
        (tmp_path / name).write_bytes(data)
    lines, error = await until_error(cf.read_lines(tmp_path / name))
    assert lines == before
    assert isinstance(error, kind) and name in str(error)
    assert kind is not UnicodeDecodeError or f"line {len(before) + 1}" in str(error)


@each_format
async def test_every_stream_of_a_file_is_read(suffix, compress, tmp_path):
    noise = random.Random(0).randbytes(300_000).hex("\n", 20)
    parts = ["a\nb", "", "c\n" * 300_000, noise, *"x\n" * 50]
    between, after = bytes(4 * (suffix == ".xz")), bytes(4 * (suffix in (".gz", ".xz")))
    path = tmp_path / f"file{suffix}"
    path.write_bytes(between.join(compress(part.encode()) for part in parts) + after)
    assert await cf.read_lines(path).collect() == "".join(parts).splitlines()


@each_format
async def test_a_later_stream_that_is_damaged_or_cut_is_an_error(suffix, compress, tmp_path):
    stream, path = compress(b"line\n" * 10), tmp_path / f"file{suffix}"
    for rest in [b"\xff" + stream[1:] + stream, *(stream[:n] for n in range(1, len(stream)))]:
        path.write_bytes(stream + rest)
        lines, error = await until_error(cf.read_lines(path))
        assert lines[:10] == ["line"] * 10
        assert isinstance(error, OSError | EOFError) and path.name in str(error)


@each_format
async def test_nuls_are_not_a_stream(suffix, compress, tmp_path):
    stream, path = compress(b"line\n"), tmp_path / f"file{suffix}"
    for data in [bytes(4096), *[stream + bytes(100_000) + stream] * (suffix != ".xz")]:
        path.write_bytes(data)
        with pytest.raises(OSError, match=path.name):
            await cf.read_lines(path).collect()


async def test_the_hole_that_copytruncate_leaves_is_skipped(tmp_path):
    (tmp_path / "file").write_bytes(bytes(1_000_000) + b"a\n\0b")
    assert await cf.read_lines(tmp_path / "file", max_line=100).collect() == ["a", "\0b"]


async def test_chunks_are_whole_numbered_lines(tmp_path):
    lines = [f"line {number}\x0c" for number in range(1, 100_001)]
    (path := tmp_path / "file").write_bytes("\r\n".join(lines).encode())
    chunks = await cf.read_chunks([path, path]).collect()
    numbered = [pair for chunk in chunks for pair in enumerate(chunk, chunk.first_line)]
    assert numbered == list(enumerate(lines, 1)) * 2
    assert "".join(chunk.text for chunk in chunks) == ("\n".join(lines) + "\n") * 2
    assert 10 <= len(chunks) <= 14 and {chunk.path for chunk in chunks} == {str(path)}
    assert pickle.loads(pickle.dumps(chunks[0])) == chunks[0] and "line 1" not in repr(chunks[0])


async def test_few_chunks_are_read_ahead(tmp_path):
    (path := tmp_path / "file").write_text("line\n")
    async with cf.read_chunks([path] * 100).open() as run:
        await trio.sleep(0.2)
        assert run.statistics().stages[0].received <= 24


async def test_errors_option(tmp_path):
    (tmp_path / "file").write_bytes(b"caf\xe9\n")
    assert await cf.read_lines(tmp_path / "file", errors="replace").collect() == ["caf\ufffd"]


async def test_max_line_is_exact(tmp_path):
    (tmp_path / "file").write_bytes(b"123\r\n1234\nz")
    assert len(await cf.read_lines(tmp_path / "file", max_line=4).collect()) == 3
    lines, error = await until_error(cf.read_lines(tmp_path / "file", max_line=3))
    assert lines == ["123"] and "file, line 2 is longer than max_line=3" in str(error)


async def test_an_endless_line_is_not_read_into_memory(tmp_path):
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"x" * 1_000_000) * 100)
    with measuring_memory() as memory, pytest.raises(ValueError, match="max_line"):
        await cf.read_lines(tmp_path / "bomb.gz", max_line=1_000_000).collect()
    assert memory.peak < 5_000_000


async def test_stop_leaves_the_rest_of_a_block_unread(tmp_path):
    (tmp_path / "file").write_text("line\n" * 20_000)
    async with cf.read_lines(tmp_path / "file").open() as run:
        await run.receive()
        run.stop()
        assert len([line async for line in run]) < 300
    assert run.statistics().lost == 0


@pytest.fixture
def stdin_writer(monkeypatch):
    read_end, write_end = os.pipe()
    with open(read_end) as stdin, open(write_end, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield writer


@posix_only
async def test_a_slow_line_is_passed_on_at_once_and_waiting_can_be_cancelled(stdin_writer):
    async with cf.read_lines("-").open() as run:
        stdin_writer.write(b"first\nsec")
        assert await run.receive() == "first"
        stdin_writer.write(b"ond\r")
        assert await run.receive() == "second"
        stdin_writer.write(b"\nthird\n")
        assert await run.receive() == "third"
    assert not sys.stdin.closed and run.statistics().progress is None


@posix_only
async def test_stop_finishes_what_came_out_of_a_pipe(stdin_writer):
    stdin_writer.write(b"x\n" * 2000)
    async with cf.read_lines("-").open() as run:
        await run.receive()
        run.stop()
        assert len([line async for line in run]) == 1999


@posix_only
async def test_standard_input_after_a_header_was_read_as_bytes(stdin_writer):
    stdin_writer.write(b"header\nfirst\n")
    sys.stdin.buffer.readline()
    assert await cf.read_lines("-").take(1).collect() == ["first"]


async def test_standard_input_is_refused_once_it_holds_decoded_text(stdin_writer):
    stdin_writer.write(b"header\nfirst\n")
    sys.stdin.readline()
    with pytest.raises(OSError, match=r"standard input: .* sys\.stdin\.buffer"):
        await cf.read_lines("-").collect()
    assert sys.stdin.readline() == "first\n"


async def test_a_stand_in_for_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a\nb")))
    assert await cf.read_lines("-").collect() == ["a", "b"]
    monkeypatch.setattr(sys, "stdin", io.StringIO("a"))
    assert "use source(" in str((await until_error(cf.read_lines("-")))[1])


@posix_only
async def test_a_named_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with trio.move_on_after(0.02) as scope:
        await cf.read_lines(path).collect()
    assert scope.cancelled_caught
    async with cf.read_lines(path).open() as run:
        await trio.to_thread.run_sync(path.write_text, "a\nb")
        assert [line async for line in run] == ["a", "b"]
