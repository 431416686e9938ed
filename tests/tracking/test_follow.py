"""``follow=True``, on real files and in real time."""

import gzip
import os
import shutil
import time
from pathlib import Path

import pytest
import trio

import chanflow as cf
from chanflow._files.blocks import BlockReader


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app.log").touch()
    Path("app-errors.log").write_text("another program's\n")


def append(text, path="app.log"):
    with open(path, "a") as file:
        file.write(text)


def rotate(how):
    for number in (2, 1):
        if os.path.exists(f"app.log.{number}"):
            os.rename(f"app.log.{number}", f"app.log.{number + 1}")
    (os.rename if how == "rename" else shutil.copy)("app.log", "app.log.1")
    Path("app.log").write_text("")


async def expect(run, *lines):
    with trio.fail_after(20):
        assert [await run.receive() for _ in lines] == list(lines)
    with trio.move_on_after(0.25):
        pytest.fail(f"got {await run.receive()!r} too")


def following(**options):
    return cf.read_lines("app.log", follow=True, **options).open()


async def read_then_write(first, write, rest, resumes):
    """If it ``resumes``, the writing comes after the run, and ``rest`` is left for the next."""
    async with following(resume="state") as run:
        await expect(run, *first)
        if not resumes:
            write()
            await expect(run, *rest)
    if resumes:
        write()


async def test_it_holds_an_unfinished_line_back_until_it_is_stopped():
    append("a\nb")
    async with following() as run:
        await expect(run, "a")
        append("c\nd")
        await expect(run, "bc")
        run.stop()
        assert [line async for line in run] == []
    assert (run.outcome, run.statistics().progress) == ("stopped", None)


@pytest.mark.parametrize("resume", [None, "state"])
async def test_a_named_pipe_is_refused(resume):
    os.mkfifo("pipe")
    with trio.fail_after(20), pytest.raises(ValueError, match="pipe"):
        await cf.read_lines("pipe", follow=True, resume=resume).run()


async def test_a_renamed_file_is_read_until_the_writer_has_moved_on():
    async with following(numbered=True) as run:
        await expect(run)
        os.rename("app.log", "app.log.1")
        append("a\n", "app.log.1")
        await expect(run, ("app.log", 1, "a"))
        Path("app.log").touch()
        await expect(run)
        append("b", "app.log.1")
        append("c\n")
        await expect(run, ("app.log", 2, "b"), ("app.log", 1, "c"))


@pytest.mark.parametrize("new", ["x\n", "y\nz\n", "longer\nthan\nbefore\n"])
async def test_a_file_that_is_cut_starts_again(new):
    append("a\nb\n")
    async with following() as run:
        await expect(run, "a", "b")
        Path("app.log").write_text(new)
        await expect(run, *new.split())


@pytest.mark.parametrize("how", ["rename", "copy"])
@pytest.mark.parametrize("resumes", [False, True])
async def test_no_line_is_missed_over_several_rotations(how, resumes):
    def write():
        for line in "bcd":
            append(f"{line}\n")
            rotate(how)
        append("e\n")

    append("a\n")
    await read_then_write("a", write, "bcde", resumes)
    async with following(resume="state") as run:
        await expect(run, *"bcde" * resumes)


@pytest.mark.parametrize("header", [[], ["header"]])
@pytest.mark.parametrize("resumes", [False, True])
async def test_a_copy_is_noticed_though_the_new_file_begins_like_the_old(header, resumes):
    def write():
        append("a\n")
        rotate("copy")
        append(top + "b\n")

    append(top := "".join(f"{line}\n" for line in header))
    await read_then_write(header, write, ["a", *header, "b"], resumes)
    async with following(resume="state") as run:
        await expect(run, *["a", *header, "b"] * resumes)


async def test_lines_that_were_not_done_are_found_in_each_file():
    append("a\nb\n")
    async with following(resume="state") as run:
        assert [await run.receive(), await run.receive()] == ["a", "b"]
        rotate("rename")
        append("c\n")
        while run.statistics().stages[0].received < 3:
            await trio.sleep(0.02)
    rotate("rename")
    async with following(resume="state") as run:
        await expect(run, "b", "c")


@pytest.mark.parametrize("text", ["", "a\n"])
async def test_a_rotated_file_that_is_gone_fails_the_run(text):
    append(text)
    async with following(resume="state") as run:
        await expect(run, *text.split())
    rotate("rename")
    os.remove("app.log.1")
    with pytest.raises(ValueError, match=r"no longer lies beside it; put that back.*delete state"):
        await cf.read_lines("app.log", follow=True, resume="state").run()


@pytest.mark.parametrize("resumes", [False, True])
async def test_a_late_line_in_a_rotated_file_makes_it_no_copy(resumes):
    append("a\n")
    async with following(resume="state" if resumes else None) as run:
        await expect(run, "a")
    rotate("rename")
    append("b\n")
    await trio.sleep(0.02)
    append("late\n", "app.log.1")
    for lines in (["late", "b"], []) if resumes else (["b"],):
        async with following(resume="state" if resumes else None) as run:
            await expect(run, *lines)


def compress(name, keeps_time):
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    if keeps_time:
        shutil.copystat(name, f"{name}.gz")
    os.remove(name)


@pytest.mark.parametrize("keeps_time", [False, True])
@pytest.mark.parametrize("rotations", [1, 3])
async def test_files_that_are_compressed_as_they_are_rotated(keeps_time, rotations):
    append("old\n", f"app.log.{rotations + 1}")
    append("a\n")
    async with following() as run:
        await expect(run, "a")
        compress(f"app.log.{rotations + 1}", keeps_time)
        for number in range(rotations, 0, -1):
            os.rename("app.log", f"app.log.{number}")
            compress(f"app.log.{number}", keeps_time)
            append(f"{number}\n")
        await expect(run, *map(str, range(rotations, 0, -1)))


@pytest.mark.parametrize("name", ["app.log.{back}", "app.log.2027-01-04_19-08-0{number}"])
@pytest.mark.parametrize("how", [os.rename, shutil.copy])
@pytest.mark.parametrize("first", [[], ["a"]])
@pytest.mark.parametrize("resumes", [False, True])
async def test_the_rest_of_a_file_is_read_from_its_compressed_form(name, how, first, resumes):
    def write():
        for number, line in enumerate("bcd"):
            append(f"{line}\n")
            how("app.log", rotated := name.format(back=3 - number, number=number))
            Path("app.log").write_text("")
            compress(rotated, keeps_time=how is shutil.copy)
            time.sleep(0.01)
        append("e\n")

    if resumes and not first and how is os.rename:
        first = ["a"]  # an empty file is known by its inode alone
    append("".join(f"{line}\n" for line in first))
    await read_then_write(first, write, "bcde", resumes)
    if resumes:
        async with following(resume="state") as run:
            assert await run.receive() == "b"
    async with following(resume="state") as run:
        await expect(run, *"bcde" * resumes)


async def test_a_copy_whose_original_is_yet_to_be_cut_is_read_once():
    append("a\n")
    async with following() as run:
        await expect(run, "a")
        rotate("copy")
        append("b\n")
        os.rename("app.log.1", "app.log.2")
        shutil.copy("app.log", "app.log.1")
        await expect(run, "b")
        Path("app.log").write_text("c\n")
        await expect(run, "c")


@pytest.mark.parametrize("resume", [None, "state"])
@pytest.mark.parametrize("at_once", [[], ["x", "y", "z"]])
async def test_a_file_that_is_cut_during_a_read(resume, at_once, monkeypatch):
    def read_and_rotate(blocks):
        if (block := read(blocks)) == b"b\n" and not os.path.exists("app.log.1"):
            rotate("copy")
            append("".join(f"{line}\n" for line in at_once))
        return block

    read = BlockReader.read
    monkeypatch.setattr(BlockReader, "read", read_and_rotate)
    append("a\n")
    async with following(resume=resume) as run:
        await expect(run, "a")
        append("b\n")
        await expect(run, "b", *at_once)
        append("c\n")
        await expect(run, "c")


async def test_a_file_that_is_put_back_is_followed_by_the_compressed_ones():
    append("a\n")
    async with following(resume="state") as run:
        await expect(run, "a")
    for line in "bc":
        append(f"{line}\n")
        rotate("rename")
    append("d\n")
    compress("app.log.1", keeps_time=True)
    Path("app.log.2.gz").write_bytes(b"is being written")
    await trio.sleep(0.02)
    Path("app.log.2").touch()
    async with following(resume="state") as run:
        await expect(run, *"bcd")


@pytest.mark.parametrize("how", ["rename", "copy"])
async def test_the_files_after_one_that_was_deleted_are_read(how):
    append("a\n")
    async with following() as run:
        await expect(run, "a")
        rotate(how)
        append("b\n")
        rotate(how)
        os.remove("app.log.2")
        append("c\n")
        await expect(run, "b", "c")


@pytest.mark.parametrize("rotated", ["w{}.log.1", "w{}-20270104.log"])
async def test_another_numbered_log_is_left_alone(rotated):
    append("a\n", "w1.log")
    async with cf.read_lines("w1.log", follow=True).open() as run:
        await expect(run, "a")
        for number in (2, 12):
            append("other\n", rotated.format(number))
        os.rename("w1.log", rotated.format(1))
        append("b\n", "w1.log")
        await expect(run, "b")


async def test_what_cannot_be_followed():
    for paths in ["a", "b"], "-", "a.gz":
        with pytest.raises(ValueError, match="follow=True"):
            cf.read_lines(paths, follow=True)
    with pytest.raises(FileNotFoundError, match="missing"):
        await cf.read_lines("missing", follow=True).run()
