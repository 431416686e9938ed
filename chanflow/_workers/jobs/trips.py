"""Sending several jobs to a thread or a process at once, without that showing."""

from collections.abc import Callable
from operator import itemgetter
from time import perf_counter
from typing import Any

from ..._base.bell import Bell
from ..._base.nothing import NOTHING
from ..calls import Caller
from ..chunks import SHARED_SECONDS, SHIPPED_SECONDS, Chunk
from .intake import NO_LIMIT, Intake
from .lanes import Job

# A chunk in a thread that is out for longer than this has met a slow item.
OVERDUE_SECONDS = 2.5 * SHARED_SECONDS
# Less work than this is done sooner by one thread than it can be handed to several.
_NOT_WORTH_SHARING = 0.0002
_LARGEST_SHIPMENT = 512

_item_of = itemgetter(1)


class _Trip:
    __slots__ = ("began", "chunk", "collected", "jobs")

    def __init__(self, jobs: list[Job], fn: Callable[[Any], Any]) -> None:
        self.jobs = jobs  # less those that were taken back
        self.chunk = Chunk(fn, map(_item_of, jobs))
        self.collected = 0
        self.began = perf_counter()


class Trips:
    def __init__(
        self, intake: Intake, deliver: Callable[[list[Job], list[Any]], None], bell: Bell
    ) -> None:
        self.out: dict[_Trip, None] = {}  # those that may have to be cut short
        self._bell = bell  # for the task that cuts them short
        # A trip to another process costs as much as dozens of quick items, so the default
        # window widens to hold two trips for each worker.
        self.wanted_window = 0
        self._intake = intake
        self._deliver = deliver
        self.size = 1
        self._seconds_per_item = 0.0
        self._in_this_process = False

    def take(self, workers: int) -> Any:
        """Return the jobs for one trip, or NOTHING."""
        return self._intake.take_many(self._fair_size(workers)) or NOTHING

    async def make(
        self, jobs: list[Job], caller: Caller, workers: int
    ) -> tuple[int, tuple[Job, BaseException] | None]:
        """Run a prefix of ``jobs``. Return how many succeeded, and the one that failed."""
        assert caller.offload is not None
        try:
            await caller.offload.prepare()
        except Exception as error:
            return 0, self._give_back(jobs, error)
        if self._intake.limit != NO_LIMIT:
            jobs = [job for job in jobs if job[0] < self._intake.limit]
            if not jobs:
                return 0, None
        trip, sent = _Trip(jobs, caller.fn), len(jobs)
        if sent > 1 and self._in_this_process:
            self.out[trip] = None
            if len(self.out) == 1:
                self._bell.ring()
        try:
            await caller.offload.run(trip.chunk)
        finally:
            self.out.pop(trip, None)
        self._collect(trip)
        self._learn(trip.chunk, sent, workers)
        return trip.collected, self._give_back(jobs[trip.collected :], trip.chunk.error)

    def _give_back(
        self, jobs: list[Job], error: BaseException | None
    ) -> tuple[Job, BaseException] | None:
        failure = None if error is None else (jobs.pop(0), error)
        for job in jobs:
            self._intake.put_back(job)
        return failure

    def _fair_size(self, workers: int) -> int:
        window = self._intake.window
        if self._in_this_process and window * self._seconds_per_item < _NOT_WORTH_SHARING:
            return self.size
        return max(1, min(self.size, window // workers))

    def _collect(self, trip: _Trip) -> None:
        start = trip.collected
        results = trip.chunk.results[start:]
        trip.collected += len(results)
        self._deliver(trip.jobs[start : trip.collected], results)

    def _learn(self, chunk: Chunk, sent: int, workers: int) -> None:
        self._in_this_process = chunk.shared
        ran = len(chunk.results) + (chunk.error is not None)
        self._seconds_per_item = chunk.seconds / max(1, ran)
        budget = SHARED_SECONDS if chunk.shared else SHIPPED_SECONDS
        fits = int(0.8 * budget / self._seconds_per_item) if chunk.seconds else ran
        self.size = max(1, min(fits, max(self.size, 4 * sent), _LARGEST_SHIPMENT))
        self.wanted_window = 0 if chunk.shared else 2 * workers * self.size

    def cut_overdue_short(self) -> None:
        """Pass on what a slow item is keeping back, and free the jobs behind it."""
        now = perf_counter()
        for trip in list(self.out):
            if now - trip.began < OVERDUE_SECONDS:
                return  # the rest left later
            for _ in range(trip.chunk.take_back()):
                self._intake.put_back(trip.jobs.pop())
            self._collect(trip)
            self.size = 1
            del self.out[trip]
