import time

import pytest

from benchmarks import chains, commands, flows, offloading, operators, selecting, services, tracking
from benchmarks.jobs import CLOCK

MODULES = [chains, selecting, flows, operators, tracking, offloading, commands, services]
JOBS = [job for module in MODULES for job in module.JOBS]
SECONDS_PER_CASE = 0.6


@pytest.mark.benchmark(timer=CLOCK.now)
@pytest.mark.parametrize("side", ["ours", "peer"])
@pytest.mark.parametrize("scale", ["small", "large"])
@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_job(job, scale, side, benchmark, timings):
    size = job.sizes[scale == "large"]
    if benchmark.disabled and scale == "large":
        pytest.skip("the smoke run uses the small size")
    run = getattr(job, side)
    benchmark.group = f"{job.name}, {size} items"
    began = time.perf_counter()
    assert run(size) == size  # also the warm-up
    if benchmark.disabled:
        benchmark(int)  # the plugin warns if the fixture goes unused
    else:
        rounds = max(3, min(100, int(SECONDS_PER_CASE / (time.perf_counter() - began))))
        benchmark.pedantic(run, (size,), rounds=rounds)
        timings.setdefault(job, {})[size, side] = benchmark.stats.stats.min / size
