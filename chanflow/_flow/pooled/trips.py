"""Sending several jobs to a thread or a process at once, without that showing."""

from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

from ..._base.nothing import NOTHING
from ..._workers.calls import Caller
from ..._workers.chunks import SHARED_SECONDS, SHIPPED_SECONDS, Chunk, LostResult
from .intake import Intake, Job

# A chunk in a thread that is out for longer than this has met a slow item.
OVERDUE_SECONDS = 2.5 * SHARED_SECONDS


class _Trip:
    __slots__ = ("began", "chunk", "collected", "jobs")

    def __init__(self, jobs: list[Job], fn: Callable[[Any], Any]) -> None:
        self.jobs = deque(jobs)  # those that are neither collected nor taken back
        self.chunk = Chunk(fn, [item for _, item in jobs])
        self.collected = 0
        self.began = perf_counter()


class Trips:
    def __init__(
        self,
        intake: Intake,
        succeed: Callable[[Job, Any], None],
        fail: Callable[[Job, Exception], None],
    ) -> None:
        self.out: dict[_Trip, None] = {}  # those that may have to be cut short
        self._intake = intake
        self._succeed = succeed
        self._fail = fail
        self._size = 1
        self._in_this_process = False
        self.on_departure: Callable[[], object] = bool

    async def make(
        self, first: Job, caller: Caller, share: int
    ) -> tuple[int, tuple[Job, BaseException] | None]:
        """Run ``first`` and perhaps more. Return how many succeeded, and the one that failed."""
        assert caller.offload is not None
        try:
            await caller.offload.prepare()
        except Exception as error:
            return 0, (first, error)
        jobs = [first]
        for _ in range(min(self._size, share) - 1):
            job = self._intake.take()
            if job is NOTHING or job[0] > self._intake.last_wanted:
                break
            jobs.append(job)
        trip = _Trip(jobs, caller.fn)
        chunk = trip.chunk
        if len(jobs) > 1 and self._in_this_process:
            self.out[trip] = None
            if len(self.out) == 1:
                self.on_departure()
        try:
            await caller.offload.run(chunk)
        finally:
            self.out.pop(trip, None)
        self._collect(trip)
        self._learn(chunk, len(jobs))
        failure = None if chunk.error is None else (trip.jobs.popleft(), chunk.error)
        for job in trip.jobs:
            self._intake.put_back(job)
        return trip.collected, failure

    def _collect(self, trip: _Trip) -> None:
        results = trip.chunk.results[trip.collected :]
        trip.collected += len(results)
        for result in results:
            if type(result) is LostResult:
                self._fail(trip.jobs.popleft(), result.error)
            else:
                self._succeed(trip.jobs.popleft(), result)

    def _learn(self, chunk: Chunk, sent: int) -> None:
        self._in_this_process = chunk.shared
        budget = SHARED_SECONDS if chunk.shared else SHIPPED_SECONDS
        ran = len(chunk.results) + (chunk.error is not None)
        fits = int(0.8 * budget * ran / chunk.seconds) if chunk.seconds else ran
        self._size = max(1, min(fits, max(self._size, 2 * sent)))

    def cut_overdue_short(self) -> None:
        """Pass on what a slow item is keeping back, and free the jobs behind it."""
        now = perf_counter()
        for trip in list(self.out):
            if now - trip.began < OVERDUE_SECONDS:
                return  # the rest left later
            for _ in range(trip.chunk.take_back()):
                self._intake.put_back(trip.jobs.pop())
            self._collect(trip)
            self._size = 1
            del self.out[trip]
