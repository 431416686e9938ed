"""The simulated back ends that refuse, on one seed each."""

import pytest
import trio

import chanflow as cf
from tests.control import refusing
from tests.helpers import filled, run_virtually, sleeper

SEED = 1


@pytest.mark.slow
@pytest.mark.timeout(600)  # each runs its job several times, which is slow under coverage
@pytest.mark.parametrize("name", refusing.SCENARIOS)
def test_scenario(name):
    judge, _ = refusing.SCENARIOS[name]
    figures = judge(SEED)
    assert figures["goodput"] > 0.5 and refusing.missed(name, figures) == {}


def test_a_fixed_pool_uses_its_whole_quota_and_loses_nothing():
    figures = refusing.a_quota_by_the_minute.run(500, SEED)
    assert (figures["lost"], figures["quota used"]) == (0, 1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("seconds", [0.02, 1, 8])
@pytest.mark.slow
def test_twenty_a_minute_loses_nothing_and_a_raised_limit_is_soon_used(seconds, seed):
    async def main():
        full_at, started = 0, []

        async def ask(item):
            nonlocal full_at
            if len(started) < 100:
                if full_at - trio.current_time() > 60:
                    raise refusing.TooMany
                full_at = max(full_at, trio.current_time()) + 3
            started.append(trio.current_time())
            await trio.sleep(seconds)

        await cf.source(range(1000)).for_each(ask, workers=cf.Auto(1, 500), retry=cf.Retry(5))
        return trio.current_time() - started[100]

    trio._core._run._r.seed(seed)
    assert run_virtually(main) < 100 + 60 * seconds  # at the old rate, 2,700 s


@pytest.mark.parametrize("seed", range(10))
def test_a_short_job_is_quick_in_any_order_of_tasks(seed):
    async def main():
        await cf.source(range(100)).for_each(sleeper(0.1), workers=cf.Auto(1, 500))
        return trio.current_time()

    trio._core._run._r.seed(seed)
    assert run_virtually(main) < 0.8


async def test_a_pool_is_back_to_size_as_soon_as_calls_stop_hanging(autojump_clock):
    served = []

    async def call(item):
        await trio.sleep_until(50 if 20 < trio.current_time() < 50 else 0)
        await trio.sleep(0.1 + item % 10 / 100)
        served.append(trio.current_time())

    with trio.move_on_after(55):
        await cf.source(range(10**6)).for_each(call, workers=cf.Auto(1, 20))
    assert sum(time > 50 for time in served) > 0.8 * 5 * 20 / 0.145


async def test_one_very_slow_call_does_not_hold_up_a_light_load(autojump_clock):
    tx, rx = cf.open_chain(100)
    async with cf.open_controller() as controller, tx:
        pool = controller.scale(rx, trio.sleep, cf.Auto(1, 50))
        for seconds in [*[0.01] * 100, 60, *[0.01] * 10]:
            await tx.send(seconds)
            await trio.sleep(0.5)
        assert pool.statistics().completed == 110


async def test_a_policy_sees_failures_apart_from_throughput(autojump_clock):
    samples = []

    class Watching:
        def scaler(self, minimum, maximum):
            return samples.append

    async def call(error):
        await trio.sleep(0.25)
        if error:
            raise error

    items = [refusing.TooMany(), TimeoutError(), KeyError(), None, None, None]
    options = {"workers": cf.Auto(1, 9, Watching()), "on_error": id, "patience": 0}
    with trio.move_on_after(3):
        await cf.source(filled(items)[1]).for_each(call, **options)
    names = ["completed", "call_time", "failed", "refusals", "timeouts", "failed_time"]
    totals = [sum(getattr(sample, name) for sample in samples) for name in names]
    assert totals == pytest.approx([3, 0.75, 3, 1, 1, 0.75])
