import functools
import time

import pytest

from benchmarks import chains, commands, flows, offloading, operators, selecting, services, tracking
from benchmarks.jobs import CLOCK

MODULES = [chains, selecting, flows, operators, tracking, offloading, commands, services]
JOBS = [job for module in MODULES for job in module.JOBS]
LAPS = 5  # of all the jobs, so that a slow spell of the machine spoils only one of a job's ratios
SECONDS_PER_CASE = 0.15


@functools.cache
def warm_up(run, size):
    """Check the job, and return how many rounds to time it for."""
    began = time.perf_counter()
    assert run(size) == size
    return max(1, min(30, int(SECONDS_PER_CASE / (time.perf_counter() - began))))


@pytest.mark.benchmark(timer=CLOCK.now)
@pytest.mark.parametrize("side", ["ours", "peer"])
@pytest.mark.parametrize("scale", ["small", "large"])
@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
@pytest.mark.parametrize("lap", range(LAPS))
def test_job(lap, job, scale, side, benchmark, timings):
    size = job.sizes[scale == "large"]
    if benchmark.disabled and (lap or scale == "large"):
        pytest.skip("the smoke run is one lap at the small size")
    run = getattr(job, side)
    benchmark.group = f"{job.name}, {size} items"
    rounds = warm_up(run, size)
    if benchmark.disabled:
        benchmark(int)  # the plugin warns if the fixture goes unused
    else:
        benchmark.pedantic(run, (size,), rounds=rounds)
        laps = timings.setdefault(job, {}).setdefault((size, side), [])
        laps.append(benchmark.stats.stats.min / size)
