"""Simulated back ends that refuse, fail or change, and short jobs. All run on virtual time.

Each scenario runs one job under the given ``workers``. Goodput is a share of what the best fixed
pool does on the same job. The targets are for the median of `Auto(1, 500)`.
"""

import contextlib
import functools
import itertools
import math
import random
from collections import deque
from statistics import fmean

import trio

import chanflow as cf
from tests.control.scenarios import MOST_WORKERS, BackEnd, at_least, at_most
from tests.helpers import Boom, run_virtually

SCENARIOS = {}


class TooMany(Exception):
    status_code = 429

    def __init__(self, seconds=None):
        self.headers = {} if seconds is None else {"Retry-After": str(math.ceil(seconds))}


class Api(BackEnd):
    """``turn_away(item)`` may return an error, which comes back in a tenth of a call's time."""

    def __init__(self, rng, seconds=None, limit=None):
        super().__init__(rng, seconds or rng.uniform(0.1, 0.5), limit or rng.randint(8, 60))
        self.errors = 0
        self.turn_away = lambda item: None

    async def ask(self, item):
        if (error := self.turn_away(item)) is not None:
            self.errors += 1
            await trio.sleep(self.call_time() / 10)
            raise error
        await self.call(item)


def scenario(*, pools=(1, 1.25), prefer="latency", **targets):
    """``pools`` are the fixed sizes that could be best, as multiples of the back end's limit."""

    def register(fn):
        def run(workers, seed):
            trio._core._run._r.seed(seed)
            return run_virtually(fn, workers, random.Random(f"{fn.__name__} {seed}"))

        @functools.cache
        def best_fixed(limit, seed):
            sizes = {min(MOST_WORKERS, max(1, round(limit * times))) for times in pools}
            return max(run(size, seed)["goodput"] for size in sizes)

        def judge(seed):
            figures = run(cf.Auto(1, MOST_WORKERS, cf.Adaptive(prefer)), seed)
            figures["goodput"] /= best_fixed(figures.pop("limit"), seed)
            return figures

        judge.run = run
        SCENARIOS[fn.__name__] = judge, {name.replace("_", " "): to for name, to in targets.items()}
        return judge

    return register


async def job(api, workers, count=None, limit=None, **options):
    """By default, 150 calls for each slot."""
    limit, failures = limit or api.limit, []
    count = count or round(150 * limit)
    flow = cf.source(range(count)).map(
        api.ask, workers=workers, on_error=failures.append, **options
    )
    await flow.for_each(id)
    return {
        "limit": limit,
        "goodput": (count - len(failures)) / trio.current_time(),
        "lost": len(failures) / count,
        "errors": api.errors / count,
        "peak callers": max(callers for _, callers in api.seen) / limit,
    }


def shedding(rng, kind):
    api = Api(rng)
    api.turn_away = lambda _: kind() if api.callers >= api.limit else None
    return api


NONE_LOST = {"goodput": at_least(0.9), "lost": at_most(0), "errors": at_most(0.1)}


@scenario(**NONE_LOST)
async def refusals_above_n_calls(workers, rng):
    return await job(shedding(rng, TooMany), workers, retry=cf.Retry(5))


async def behind_a_token_bucket(limit, count, workers, rng):
    """Its rate keeps ``limit`` calls running."""
    api = Api(rng, limit=math.inf)
    limit = limit()
    rate, full_at = limit / api.seconds, 0
    burst = rng.uniform(0.1, 1)  # seconds' worth

    def turn_away(item):
        nonlocal full_at
        if full_at - trio.current_time() > burst:
            return TooMany()
        full_at = max(full_at, trio.current_time()) + 1 / rate

    api.turn_away = turn_away
    return await job(api, workers, count, limit, retry=cf.Retry(5))


@scenario(pools=(0.9, 1, 1.1), **NONE_LOST)
async def refusals_above_a_rate_by_token_bucket(workers, rng):
    return await behind_a_token_bucket(lambda: rng.randint(8, 60), None, workers, rng)


@scenario(pools=(1,), goodput=at_least(0.85), lost=at_most(0))
async def a_rate_of_under_one_call_at_a_time(workers, rng):
    return await behind_a_token_bucket(lambda: rng.uniform(0.1, 1), 500, workers, rng)


@scenario(pools=(1, 1.5), lost=at_most(0))
async def a_rate_of_a_few_calls_at_a_time(workers, rng):
    return await behind_a_token_bucket(lambda: rng.uniform(1, 8), 1000, workers, rng)


def by_fixed_window(count, period, tell):
    window = used = 0

    def turn_away(item):
        nonlocal window, used
        if (now := trio.current_time()) // period > window:
            window, used = now // period, 0
        if (used := used + 1) > count:
            return TooMany((window + 1) * period - now if tell else None)

    return turn_away


@scenario(pools=(0.9, 1, 1.25), **NONE_LOST)
async def refusals_above_a_count_each_second(workers, rng):
    api, limit = Api(rng, limit=math.inf), rng.randint(8, 60)
    api.turn_away = by_fixed_window(limit / api.seconds, 1, tell=False)
    return await job(api, workers, limit=limit, retry=cf.Retry(5))


@scenario(pools=(1,), goodput=at_least(0.9), lost=at_most(0.05))
async def refusals_with_no_retry(workers, rng):
    return await job(shedding(rng, TooMany), workers)


@scenario(pools=(1,), goodput=at_least(0.85), lost=at_most(0.15))
async def unmarked_errors_with_no_retry(workers, rng):
    return await job(shedding(rng, Boom), workers)


@scenario(pools=(1,), lost=at_most(0), quota_used=at_least(1))
async def a_quota_by_the_minute(workers, rng):
    api, quota = Api(rng, limit=math.inf), rng.randint(20, 600)
    api.turn_away = by_fixed_window(quota, 60, tell=True)
    figures = await job(api, workers, 6 * quota, limit=50, retry=cf.Retry(3))
    return {**figures, "quota used": 6 / math.ceil(max(when for when, _ in api.seen) / 60)}


def is_down(api):
    return 0 < trio.current_time() - 60 * api.seconds < 30


@scenario(goodput=at_least(0.9), lost=at_most(0))
async def an_outage_that_refuses(workers, rng):
    api = Api(rng)
    api.turn_away = lambda _: ConnectionRefusedError() if is_down(api) else None
    return await job(api, workers, retry=cf.Retry(5))


@scenario(goodput=at_least(0.85))
async def an_outage_that_hangs(workers, rng):
    api = Api(rng)
    call = api.call
    api.call = lambda item: trio.sleep_forever() if is_down(api) else call(item)
    return await job(api, workers, retry=cf.Retry(5), timeout=rng.uniform(10, 20) * api.seconds)


async def failing_at_random(kind, workers, rng, share=0.1):
    api = Api(rng)
    api.turn_away = lambda _: kind() if rng.random() < share else None
    return await job(api, workers, retry=cf.Retry(5))


@scenario(pools=(1.25, 2), goodput=at_least(0.85))
async def a_tenth_fail_at_random(workers, rng):
    return await failing_at_random(Boom, workers, rng)


@scenario(pools=(1.25, 2), goodput=at_least(0.85))
async def a_tenth_are_refused_at_random(workers, rng):
    return await failing_at_random(TooMany, workers, rng)


@scenario(pools=(2, 4))
async def two_in_five_are_refused_at_random(workers, rng):
    return await failing_at_random(TooMany, workers, rng, 0.4)


@scenario(pools=(1,))
async def half_time_out_with_no_retry(workers, rng):
    api = Api(rng)
    api.turn_away = lambda _: TimeoutError() if rng.random() < 0.5 else None
    return await job(api, workers)


@scenario(goodput=at_least(0.85))
async def a_few_fail_at_random(workers, rng):
    return await failing_at_random(Boom, workers, rng, rng.uniform(0.005, 0.05))


@scenario(pools=(1,), goodput=at_least(0.7))
async def half_fail_with_no_retry(workers, rng):
    api = Api(rng)
    api.turn_away = lambda _: Boom() if rng.random() < 0.5 else None
    return await job(api, workers)


@scenario(pools=(1.25, 3), goodput=at_least(0.7))
async def sixty_bad_items_in_a_row(workers, rng):
    api = Api(rng)
    first = 50 * api.limit
    api.turn_away = lambda item: Boom() if first <= item < first + 60 else None
    return await job(api, workers, retry=cf.Retry(5))


@scenario(pools=(1.5, 3), goodput=at_least(0.7))
async def every_20th_item_is_refused(workers, rng):
    api = Api(rng)
    api.turn_away = lambda item: TooMany() if item % 20 == 3 else None
    return await job(api, workers, retry=cf.Retry(5))


async def short_job(count, workers, rng):
    api = Api(rng, math.exp(rng.uniform(math.log(0.2), math.log(20))), rng.randint(8, 100))
    return await job(api, workers, count)


@scenario(goodput=at_least(0.5), peak_callers=at_most(3))
async def a_job_of_200(workers, rng):
    return await short_job(200, workers, rng)


@scenario(goodput=at_least(0.75), peak_callers=at_most(3))
async def a_job_of_1000(workers, rng):
    return await short_job(1000, workers, rng)


@scenario(goodput=at_least(0.93), peak_callers=at_most(3))
async def a_job_of_10000(workers, rng):
    return await short_job(10_000, workers, rng)


@scenario(pools=(1,), goodput=at_least(0.8))
async def one_call_in_ten_is_very_slow(workers, rng):
    api = Api(rng, 1, math.inf)
    noise = api.call_time
    api.call_time = lambda: noise() * (5 if rng.random() < 0.1 else 0.02)
    return await job(api, workers, 10_000, limit=MOST_WORKERS)


@scenario(goodput=at_least(0.75))
async def latency_steps_up_fourfold(workers, rng):
    api = Api(rng)
    noise = api.call_time
    api.call_time = lambda: noise() * (4 if trio.current_time() > 80 * api.seconds else 1)
    return await job(api, workers)


async def serve_twice_the_capacity(calm_for, workers, rng):
    """The back end goes on with a call whose caller has left, as a real one does."""
    api, answers = Api(rng), []
    patience, length = rng.uniform(6, 12) * api.seconds, (calm_for + 150) * api.seconds

    async def handler(request):
        done = trio.Event()

        async def serve():
            await api.call(request)
            done.set()

        nursery.start_soon(serve)
        await done.wait()

    async def caller():
        with trio.move_on_after(patience), contextlib.suppress(cf.Overloaded):
            answers.append(await service.call(None))

    async with cf.open_service(handler, workers) as service, trio.open_nursery() as nursery:
        while trio.current_time() < length:
            load = 2 if trio.current_time() > calm_for * api.seconds else 0.2
            await trio.sleep(rng.expovariate(load * api.limit / api.seconds))
            nursery.start_soon(caller)
    callers = fmean(callers for _, callers in api.seen) / api.limit
    return {"limit": api.limit, "goodput": len(answers), "mean callers": callers}


@scenario(goodput=at_least(0.85), mean_callers=at_most(4))
async def a_service_at_twice_its_capacity(workers, rng):
    return await serve_twice_the_capacity(0, workers, rng)


@scenario(goodput=at_least(0.85), mean_callers=at_most(4))
async def a_service_whose_load_rises_to_that(workers, rng):
    return await serve_twice_the_capacity(60, workers, rng)


@scenario(pools=(1, 2, 3), prefer="throughput", goodput=at_least(0.85))
async def a_server_that_batches(workers, rng):
    """It takes all that are waiting, up to a limit. A full batch takes three times a single's."""
    api, waiting, arrived = Api(rng, limit=math.inf), deque(), trio.Semaphore(0)
    limit, api.noise = rng.choice([16, 32, 64, 128]), 0.15

    async def serve():
        while True:
            await arrived.acquire()
            await trio.sleep(api.seconds / 100)
            batch = [waiting.popleft() for _ in range(min(limit, len(waiting)))]
            await trio.sleep(api.call_time() * (1 + 2 * len(batch) / limit) / 3 if batch else 0)
            for done in batch:
                done.set()

    async def call(item):
        api.seen.append((trio.current_time(), len(waiting)))
        waiting.append(done := trio.Event())
        arrived.release()
        await done.wait()

    api.call = call
    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve)
        figures = await job(api, workers, limit=limit)
        nursery.cancel_scope.cancel()
    return figures


@scenario(pools=(1, 1.5, 3))
async def a_client_that_waits_out_refusals_itself(workers, rng):
    api = shedding(rng, TooMany)
    ask = api.ask

    async def ask_patiently(item):
        for attempt in itertools.count():
            with contextlib.suppress(TooMany):
                return await ask(item)
            await trio.sleep(min(8, 0.5 * 2**attempt) * rng.uniform(0.75, 1))

    api.ask = ask_patiently
    return await job(api, workers)


def missed(name, figures):
    targets = SCENARIOS[name][1].items()
    return {key: figures[key] for key, (low, high) in targets if not low <= figures[key] <= high}
