import time

import pytest

from benchmarks import chains, commands, flows, offloading, operators, selecting, services, tracking
from benchmarks.jobs import CLOCK

MODULES = [chains, selecting, flows, operators, tracking, offloading, commands, services]
JOBS = [job for module in MODULES for job in module.JOBS]
LAPS = 5  # of all the jobs, so that a slow spell of the machine spoils only one of a job's ratios
SECONDS_PER_CASE = 0.15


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
    with job.setting():
        if not lap:
            began = time.perf_counter()
            assert run(size) == size  # also the warm-up
        if benchmark.disabled:
            benchmark(int)  # the plugin warns if the fixture goes unused
            return
        laps = timings.setdefault(job, {}).setdefault((size, side), [])
        seconds = min(laps) * size if lap else time.perf_counter() - began
        benchmark.pedantic(run, (size,), rounds=max(1, min(30, int(SECONDS_PER_CASE / seconds))))
        laps.append(benchmark.stats.stats.min / size)
