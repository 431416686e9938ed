"""Runs the jobs, and prints the table of ratios."""

from operator import truediv
from statistics import median

import pytest
import trio

_seconds_per_item = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--smoke", action="store_true", help="check each job once, without timing")


def pytest_configure(config):
    # pytest-trio makes trio sort its tasks in every pass, which no user's program does.
    trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING = False
    config.stash[_seconds_per_item] = {}
    config.option.benchmark_quiet = True
    config.option.benchmark_disable = config.getoption("--smoke")


@pytest.fixture
def timings(request):
    return request.config.stash[_seconds_per_item]


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    timings = config.stash[_seconds_per_item]
    if not timings:
        return
    write = terminalreporter.write_line
    write("| Job | Against | Small | Large | Floor | Aim | µs per item |")
    write("|---|---|---|---|---|---|---|")
    for job, times in timings.items():
        if len(times) < 4:
            continue
        laps = [(times[size, "peer"], times[size, "ours"]) for size in job.sizes]
        ratios = [f"{median(map(truediv, *each, strict=False)):.3g}x" for each in laps]
        goals = [f"{goal:g}x" if goal else "" for goal in (job.floor, job.aim)]
        ours = f"{min(times[job.sizes[1], 'ours']) * 1e6:.3g}"
        write(f"| {' | '.join([job.name, job.against, *ratios, *goals, ours])} |")
