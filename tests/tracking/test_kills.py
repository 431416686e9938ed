"""A real job, killed at random instants until it finishes."""

import gzip
import json
import random
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

JOB = [sys.executable, Path(__file__).with_name("job.py")]


def write_rows(path, count):
    text = "".join(json.dumps({"id": number, "é": "x" * 200}) + "\n" for number in range(count))
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return text


@pytest.mark.parametrize(
    ("name", "order"), [("in", "ordered"), ("in.gz", "ordered"), ("in", "unordered")]
)
@pytest.mark.slow
def test_each_row_comes_out_once(name, order, tmp_path):
    text, rng, kills = write_rows(tmp_path / name, 3000), random.Random(name + order), []
    while True:
        with subprocess.Popen([*JOB, name, order], cwd=tmp_path, stdout=subprocess.PIPE) as job:
            job.stdout.readline()
            with suppress(subprocess.TimeoutExpired):
                assert (
                    job.wait(rng.choice([0.1, 0.5, 2]) * rng.uniform(0.5, 1) + len(kills) / 50) == 0
                )
                break
            job.kill()
        kills.append(time.time())
    out = (tmp_path / "out.jsonl").read_text()
    assert (
        out == text if order == "ordered" else sorted(out.split("\n")) == sorted(text.split("\n"))
    )
    # At most 1,000 calls end in a second, and at most 300 results are on their way.
    calls = [line.split() for line in (tmp_path / "calls").read_text().splitlines()]
    assert len(kills) >= 2
    for kill in kills:
        before = {row for row, when in calls if float(when) < kill}
        after = {row for row, when in calls if float(when) > kill}
        assert len(before & after) < 1500


@pytest.mark.parametrize("room", [5_000, 100_000])
def test_a_full_disk_loses_nothing(room, tmp_path):
    text, command = write_rows(tmp_path / "in", 600), [*JOB, "in", "ordered"]
    full = subprocess.run([*command, str(room)], cwd=tmp_path, capture_output=True, text=True)
    culprit = "job.state can't be kept up to date" if room == 5_000 else "too large: 'out.jsonl'"
    assert full.returncode == 1 and culprit in full.stderr
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "out.jsonl").read_text() == text
