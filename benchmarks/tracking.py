import json
import tempfile
from pathlib import Path

import chanflow as cf
from benchmarks.flows import collected, log_file, pool
from benchmarks.jobs import Job, on_trio

UNTRACKED = "the same, untracked"


def in_a_folder(side):
    def run(count):
        with tempfile.TemporaryDirectory() as folder:
            return side(count, Path(folder))

    return run


def on_files(fn, *args):
    return in_a_folder(lambda count, folder: on_trio(fn, folder, *args)(count))


async def emitted(flow):
    return (await flow.run()).stages[-1].emitted


async def mapped(count, end, **tracking):
    return await end(pool()(cf.source(range(count), **tracking)))


async def by_for_each(flow):
    return (await flow.for_each(id)).stages[-1].emitted


async def by_iterating(flow):
    async with flow.open() as run:
        return sum([1 async for _ in run])


async def acked_and_collected(count):
    return len(await pool()(cf.source(range(count), ack=len)).collect())


async def mapped_lines(count, folder, resumes):
    state = folder / "state" if resumes else None
    return await emitted(pool()(cf.read_lines(log_file(count), resume=state)))


async def copied(count, folder, fn, resumes):
    lines = cf.read_lines(log_file(count), resume=folder / "state" if resumes else None)
    return await emitted(lines.map(fn).write_lines(folder / "out"))


def copied_in_a_loop(fn):
    def copy(count, folder):
        with log_file(count).open(encoding="utf-8") as lines, (folder / "out").open("w") as out:
            for line in lines:
                out.write(fn(line.rstrip("\n")) + "\n")
        return count

    return in_a_folder(copy)


async def by_key(count, folder):
    """Half are done in one run, and skipped in the next."""
    keys = [f"{number * 2654435761 % 2**32:x}" for number in range(count)]
    await cf.source(keys[: count // 2], resume=folder / "state").run()
    statistics = await cf.source(keys, resume=folder / "state").run()
    return statistics.skipped + statistics.stages[-1].emitted


def by_key_in_ten_parts(count):
    return sum(on_files(by_key)(count // 10) for _ in range(10))


def with_ack(name, end):
    ours, peer = on_trio(mapped, end, ack=len), on_trio(mapped, end)
    return Job(f"ordered async map, ack, {name}", ours, UNTRACKED, peer, floor=0.6, aim=0.85)


def copying(name, fn, resumes, *targets):
    ours, sizes = on_files(copied, fn, resumes), (30_000, 300_000)
    return Job(f"read_lines, {name}", ours, "a plain loop", copied_in_a_loop(fn), sizes, *targets)


JOBS = [
    with_ack("run", emitted),
    with_ack("for_each", by_for_each),
    with_ack("async for", by_iterating),
    Job(
        "ordered async map, ack, collect",
        on_trio(acked_and_collected),
        UNTRACKED,
        on_trio(collected, pool()),
        floor=0.6,
        aim=0.85,
    ),
    Job(
        "ordered async map, resume on a file",
        on_files(mapped_lines, True),
        UNTRACKED,
        on_files(mapped_lines, False),
        (10_000, 100_000),
        0.6,
        0.85,
    ),
    copying("str.upper, write_lines", str.upper, False),
    copying("resume, str.upper, write_lines", str.upper, True, 0.2, 0.5),
    copying("resume, json.dumps, write_lines", json.dumps, True, 0.2, 0.5),
    Job(
        "resume by key",
        on_files(by_key),
        "ten jobs of a tenth the size",
        by_key_in_ten_parts,
        (100_000, 1_000_000),
        0.83,
    ),
]
