"""Workers that are killed, cancelled, timed out and signalled at random instants."""

import multiprocessing
import os
import random
import signal
from collections import Counter
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial

import pytest
import trio

import chanflow as cf
from tests.stages import remote

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals"),
    pytest.mark.usefixtures("no_child_is_left"),
]

SIZES = [10, 1000, 40_000, 1_000_000, 10_000_000]
ENDINGS = ["input", "cancel", "take", "stop"]


def make_items(rng, largest, hangs):
    count = min(3000, 400_000_000 // largest)
    sizes = [size for size in SIZES if size <= largest]
    waits = [1000 if hangs and rng.random() < 3 / count else 0 for _ in range(count)]
    return [(n, rng.choice([largest, rng.choice(sizes)]), waits[n]) for n in range(count)]


async def harass(rng, kills, folder):
    early_kills = 0  # three in a row, before a first call, would fail the run
    while True:
        await trio.sleep(rng.expovariate(30))
        number = rng.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
        if children := multiprocessing.active_children():
            pid = rng.choice(children).pid
            if number == signal.SIGKILL and f"\n{pid} " not in "\n".join(
                ["", *remote.notes(folder)]
            ):
                early_kills += 1
                number = number if early_kills <= 2 else signal.SIGTERM
            with suppress(ProcessLookupError):
                os.kill(pid, number)
            if number == signal.SIGKILL:
                kills.append(number)
                await trio.sleep(rng.uniform(0, 0.4))


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_ROUNDS", 20))))
@pytest.mark.slow
async def test_it_ends_with_each_item_accounted_for_and_no_process_left(seed, tmp_path):
    rng = random.Random(seed)
    ending, largest = ENDINGS[seed % len(ENDINGS)], SIZES[seed % len(SIZES)]
    timeout = rng.choice([None, None, 0.01 + largest / 10**8])
    items = make_items(rng, largest, hangs=timeout)[: 300 if timeout else None]
    results, failures, kills = [], [], []
    flow = cf.source(items).map(
        partial(remote.make_payload, tmp_path),
        workers=rng.randint(1, 3),
        run_in="process",
        timeout=timeout,
        on_error=failures.append,
    )
    at = rng.randrange(1, len(items))
    if ending == "take":
        flow = flow.take(at)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(harass, rng, kills, tmp_path)
        with trio.CancelScope() as scope:
            async with flow.open() as run:
                async for number, payload in run:
                    assert payload == remote.payload(*items[number][:2])
                    results.append(number)
                    if len(results) == at and ending == "cancel":
                        scope.deadline = trio.current_time() + rng.uniform(0, 0.01)
                    if len(results) == at and ending == "stop":
                        run.stop()
        nursery.cancel_scope.cancel()

    failed = [failure.item[0] for failure in failures]
    errors = Counter(type(failure.error) for failure in failures)
    assert errors[BrokenProcessPool] <= len(kills)
    assert set(errors) <= {BrokenProcessPool, trio.TooSlowError}
    assert results == sorted(results)
    # `on_error` may have heard of later items than the consumer has taken.
    seen = [number for number in results + failed if results and number <= results[-1]]
    assert sorted(seen) == list(range(len(seen))) and len({*results, *failed}) == len(
        results + failed
    )
    statistics = run.statistics()
    assert statistics.stages[0].received == len(results) + statistics.lost
    if ending in ("input", "stop"):
        assert statistics.lost == len(failed)
    if ending == "input":
        assert len(results) + len(failed) == len(items)
    calls = [line.split() for line in remote.notes(tmp_path)]
    assert len(calls) == len({number for _, number in calls})
    assert not any(map(remote.is_alive, {pid for pid, _ in calls}))
