"""The log example as a whole command. BENCHMARK_LOG may name a real, uncompressed log to repeat."""

import atexit
import functools
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.jobs import Job

ROOT = Path(__file__).parent.parent
ENVIRONMENT = dict(os.environ)  # before a Dask cluster adds its settings for the allocator
AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/130.0"


def generated_lines():
    rng = random.Random(0)
    for _ in range(10_000):
        client, page = (int(rng.paretovariate(0.4)) % 2000 for _ in range(2))
        yield (
            f"10.0.{client // 250}.{client % 250} - - [01/Jan/2025:00:00:00 +0000] "
            f'"GET /articles/{page}/index.html HTTP/1.1" 200 {rng.randrange(50_000)} '
            f'"https://example.com/" "{AGENT}"\n'
        ).encode()


@functools.cache
def folder():
    scratch = tempfile.TemporaryDirectory()
    atexit.register(scratch.cleanup)
    return scratch


@functools.cache
def log_of(count):
    real = os.environ.get("BENCHMARK_LOG")
    lines = Path(real).read_bytes().splitlines(keepends=True) if real else generated_lines()
    with Path(folder().name, f"{count}.log").open("wb") as file:
        file.writelines(itertools.islice(itertools.cycle(lines), count))
    return file.name


def command(script, *options):
    def run(count):
        arguments = [sys.executable, ROOT / script, log_of(count), *options]
        report = json.loads(subprocess.check_output(arguments, env=ENVIRONMENT))
        return report["requests"] + report["malformed"]

    return run


JOBS = [
    Job(
        " ".join(["the log example", *options]),
        command("examples/file_lines.py", "--json", *options),
        "a plain loop",
        command("benchmarks/plain_report.py"),
        (100_000, 4_000_000),
        floor,
        aim,
    )
    for options, floor, aim in [([], 0.85, 1), (["--processes", "2"], 1.15, 1.5)]
]
