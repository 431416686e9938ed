"""What a benchmark is: one job, done by chanflow and by a peer."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter

import attrs
import trio
import uvloop

# Does the job on that many items, and returns how many it saw through.
Side = Callable[[int], int]


@attrs.frozen
class Job:
    name: str
    ours: Side
    against: str
    peer: Side
    sizes: tuple[int, int] = (5_000, 100_000)
    floor: float | None = None
    aim: float | None = None
    setting: Callable[[], AbstractContextManager] = nullcontext  # around its rounds, and not timed


class JobClock:
    """Stands still while an event loop starts or stops, which is no part of any job."""

    def __init__(self):
        self._left_out = 0.0

    def now(self):
        return perf_counter() - self._left_out

    def run(self, run_loop, job):
        async def timed():
            self._left_out += perf_counter() - began
            return await job(), perf_counter()

        began = perf_counter()
        result, ended = run_loop(timed)
        self._left_out += perf_counter() - ended
        return result


CLOCK = JobClock()


def on_trio(fn, *args, **kwargs):
    return lambda count: CLOCK.run(trio.run, lambda: fn(count, *args, **kwargs))


def on_uvloop(fn, *args):
    return lambda count: CLOCK.run(lambda main: uvloop.run(main()), lambda: fn(count, *args))
