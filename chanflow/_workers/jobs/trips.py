"""Sending several jobs to a thread or a process at once, without that showing."""

import sys
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from time import perf_counter
from typing import Any

import trio

from ..._base.nothing import NOTHING
from ..._remote.calls import SHIPPED_BYTES, SHIPPED_SECONDS
from ..._remote.journal import LARGEST_CHUNK
from ..calls import Caller
from ..offload.base import StartHelper
from ..offload.chunks import SHARED_SECONDS, Chunk
from .intake import NO_LIMIT, Intake
from .lanes import Job

# A chunk in a thread that is out for longer than this has met a slow item.
_OVERDUE_SECONDS = 1.5 * SHARED_SECONDS
# Less work than this is done sooner by one thread than it can be handed to several.
_NOT_WORTH_SHARING = 0.0004

_FLAT_TYPES = frozenset({type(None), bool, int, float, str, bytes})
_TINY_BYTES = 1024

_item_of = itemgetter(1)


def _is_tiny(value: object) -> bool:
    """Nothing is pickled for a thread, so only the size of these types can be known."""
    return type(value) in _FLAT_TYPES and sys.getsizeof(value) <= _TINY_BYTES


class _Trip:
    __slots__ = ("began", "chunk", "collected", "jobs")

    def __init__(self, jobs: list[Job], fn: Callable[[Any], Any]) -> None:
        self.jobs = jobs  # less those that were taken back
        self.chunk = Chunk(fn, map(_item_of, jobs))
        self.collected = 0
        self.began = perf_counter()


class Trips:
    def __init__(
        self,
        intake: Intake,
        deliver: Callable[[list[Job], list[Any]], None],
        start_helper: StartHelper,
    ) -> None:
        self._out: dict[_Trip, None] = {}  # those that may have to be cut short
        self._start_helper = start_helper
        self._watching: trio.CancelScope | None = None
        self._has_left = False  # a trip has, since the last look
        # A trip costs as much as dozens of quick items, so for those the default window widens.
        self.wanted_window = 0
        self._intake = intake
        self._deliver = deliver
        self.size = 1
        self.slow_last = 0.0  # about the time of the latest chunk's last call, if that overran it
        self._seconds_per_item = 0.0
        self._in_this_process = False

    def take(self, workers: int) -> Any:
        """Return the jobs for one trip, or NOTHING."""
        window, size = self._intake.window, self.size
        if not self._in_this_process or window * self._seconds_per_item >= _NOT_WORTH_SHARING:
            size = max(1, min(size, window // workers))
        elif self._out:
            return NOTHING  # let the next trip gather while that one is out
        return self._intake.take_many(size) or NOTHING

    async def make(
        self, jobs: list[Job], caller: Caller, workers: int
    ) -> tuple[int, tuple[Job, BaseException] | None]:
        """Run a prefix of ``jobs``. Return how many succeeded, and the one that failed."""
        try:
            await caller.get_ready()
        except Exception as error:
            return 0, self._give_back(jobs, error)
        if self._intake.limit != NO_LIMIT:
            jobs = [job for job in jobs if job[0] < self._intake.limit]
            if not jobs:
                return 0, None
        trip, first, sent = _Trip(jobs, caller.fn), jobs[0][1], len(jobs)
        if sent > 1 and self._in_this_process:
            self._out[trip] = None
            self._has_left = True
            if self._watching is None:
                self._watching = trio.CancelScope()
                self._start_helper(partial(self._watch, self._watching))
        try:
            await caller.run_chunk(trip.chunk)
        finally:
            self._out.pop(trip, None)
        self._collect(trip)
        self._learn(trip.chunk, first, sent, workers)
        return trip.collected, self._give_back(jobs[trip.collected :], trip.chunk.take_error())

    def _give_back(
        self, jobs: list[Job], error: BaseException | None
    ) -> tuple[Job, BaseException] | None:
        failure = None if error is None else (jobs.pop(0), error)
        for job in jobs:
            self._intake.put_back(job)
        if failure is not None:  # this worker may be a while
            self._intake.offer_jobs()
        return failure

    def _collect(self, trip: _Trip) -> None:
        start = trip.collected
        results = trip.chunk.results[start:]
        trip.collected += len(results)
        self._deliver(trip.jobs[start : trip.collected], results)

    def _learn(self, chunk: Chunk, item: Any, sent: int, workers: int) -> None:
        self._in_this_process = chunk.shared
        ran = len(chunk.results) + (chunk.error is not None)
        self._seconds_per_item = chunk.seconds / max(1, ran)
        budget = SHARED_SECONDS if chunk.shared else SHIPPED_SECONDS
        # The calls before the last all ended within the budget.
        self.slow_last = (
            chunk.seconds - budget / 2 if ran > 1 and chunk.seconds > 1.5 * budget else 0
        )
        fits = int(0.8 * budget / self._seconds_per_item) if chunk.seconds else ran
        fits = min(fits, SHIPPED_BYTES // max(1, chunk.item_bytes, chunk.result_bytes))
        self.size = max(1, min(fits, max(self.size, 4 * sent), LARGEST_CHUNK))
        if not chunk.shared:
            self.wanted_window = 2 * workers * self.size
        elif chunk.results and _is_tiny(item) and _is_tiny(chunk.results[-1]):
            self.wanted_window = min(LARGEST_CHUNK, int(fits * _NOT_WORTH_SHARING / budget / 2))
        else:
            self.wanted_window = 0

    @trio.lowlevel.enable_ki_protection
    async def _watch(self, scope: trio.CancelScope) -> None:
        """One timer serves many trips in a row, as setting one costs as much as a trip."""
        with scope:
            while self._out or self._has_left:
                self._has_left = False
                await trio.sleep(SHARED_SECONDS)
                self._cut_overdue_short()
        self._watching = None

    def close(self) -> None:
        if self._watching is not None:
            self._watching.cancel()

    def _cut_overdue_short(self) -> None:
        """Pass on what a slow item is keeping back, and free the jobs behind it."""
        now = perf_counter()
        for trip in list(self._out):
            if now - trip.began < _OVERDUE_SECONDS:
                return  # the rest left later
            for _ in range(trip.chunk.take_back()):
                self._intake.put_back(trip.jobs.pop())
            self._collect(trip)
            self.size = 1
            del self._out[trip]
            self._intake.offer_jobs()
