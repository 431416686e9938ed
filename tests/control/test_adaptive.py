import itertools
import statistics

import pytest
import trio

import chanflow as cf
from tests.control.scenarios import TARGETS, misses
from tests.helpers import Boom, run_virtually, sleeper


@pytest.mark.slow
@pytest.mark.parametrize("scenario", TARGETS, ids=lambda scenario: scenario.__name__)
def test_scenario(scenario):
    assert misses(scenario, scenario(cf.Adaptive(), seed=0)) == {}


async def sizes_over(seconds, flow):
    sizes = []
    async with flow.filter(lambda _: False).open() as run:
        for _ in range(seconds):
            await trio.sleep(1)
            sizes.append(run.statistics().stages[1].workers)
    return sizes


async def fail_then_wait(item):
    await trio.sleep(0.05)
    raise Boom


@pytest.mark.parametrize(
    ("fn", "options", "most"),
    [
        (sleeper(0.05), {"rate": cf.Rate(40)}, 40),
        (fail_then_wait, {"retry": cf.Retry(3, backoff=1), "on_error": id}, 8),
        (sleeper(0.05), {"key": lambda item: item % 2}, 12),
    ],
    ids=["rate", "retry", "key"],
)
async def test_waiting_does_not_make_it_grow(fn, options, most, autojump_clock):
    flow = cf.source(itertools.count()).map(fn, workers=cf.Auto(1, 500), **options)
    assert max(await sizes_over(40, flow)) <= most


async def test_with_no_limit_it_reaches_the_maximum_and_stays(autojump_clock):
    flow = cf.source(itertools.count()).map(sleeper(0.5), workers=cf.Auto(1, 50))
    sizes = (await sizes_over(100, flow))[20:]
    assert min(sizes) >= 40 and sizes.count(50) > 0.85 * len(sizes)


async def test_a_cache_that_stops_hitting_does_not_empty_the_pool(autojump_clock):
    async def call(item):
        await trio.sleep(0.00002 if item == "hit" else 0.05)

    tx, rx = cf.open_chain(200)
    sizes = []
    async with cf.open_controller() as controller, tx:
        pool = controller.scale(rx, call, workers=cf.Auto(1, 200))
        for batch in [["hit"] * 100] * 100 + [["miss"] * 5] * 600:
            await tx.send_many(batch)
            await trio.sleep(0.01)
            sizes.append(pool.statistics().workers)
    peaks = itertools.accumulate(sizes, max)
    assert all(size > peak / 4 for size, peak in zip(sizes, peaks, strict=True) if peak < 25)
    assert sizes[-1] >= 25


def test_calls_that_get_slower_are_not_taken_for_overload():
    async def call(item):
        await trio.sleep(0.1 if trio.current_time() < 10 else 0.5)

    def smallest_size(seed):
        trio._core._run._r.seed(seed)  # calls with no noise end together, in the tasks' order
        flow = cf.source(itertools.count()).map(call, workers=cf.Auto(1, 50))
        return min(run_virtually(sizes_over, 50, flow)[25:])

    assert statistics.median(map(smallest_size, range(5))) >= 40


async def test_it_keeps_up_when_calls_get_slower(autojump_clock):
    async def call(item):
        await trio.sleep(0.1 if trio.current_time() < 20 else 0.5)

    tx, rx = cf.open_chain(200, cf.Reject())
    async with cf.open_controller() as controller, tx:
        pool = controller.scale(rx, call, cf.Auto(1, 500))
        for item in range(4000):
            tx.send_nowait(item)
            await trio.sleep(0.01)
        assert 50 <= pool.workers <= 80
