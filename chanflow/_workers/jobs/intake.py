"""Which item starts next: numbering, the window, keys and rates."""

import heapq
import sys
from collections import deque
from collections.abc import Callable, Hashable
from itertools import repeat, starmap
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from ..._base.nothing import NOTHING
from ..._base.stopwatch import Stopwatch
from ..._base.turns import current_turn
from ..._chain.hooks import Watcher
from ..._chain.receive import Receiver
from ..blame import FailingKeys
from ..options import CallOptions
from .lanes import Job, Lanes

NO_LIMIT = sys.maxsize  # an int compares with positions faster than math.inf does


class Workers(Protocol):
    """What an intake needs of its pool."""

    name: str
    streams: bool

    def on_ready(self) -> None:
        """A worker may now find a job, or the input has ended."""

    def on_rate_reached(self) -> None:
        """Someone must look for a job again, after `Intake.seconds_to_rate`."""

    def fail(self, job: Job, error: Exception) -> None: ...

    def is_backed_up(self) -> bool:
        """Whether finished work is waiting for room downstream."""


class Supply(NamedTuple):
    """Where an intake's items come from, and which of them must take turns.

    Attributes:
        in_bulk: Items may leave the chain before a worker is free.
        remember: Keep the items that have started in `Intake.unfinished`.
        is_wrapped: Each item is the first of a tuple. Jobs get the item, and the tuple is kept.
    """

    rx: Receiver[Any]
    in_bulk: bool
    remember: bool
    key: Callable[[Any], Hashable] | None
    per_key: int
    call: CallOptions
    is_wrapped: bool


class Intake:
    """Past a strict chain, it takes no item that would have to wait here."""

    added = 0  # items that didn't come through the chain
    skipped = 0

    def __init__(self, supply: Supply, workers: Workers) -> None:
        self.window = 0
        self.started = 0  # the next position
        self.passed = 0  # how many have left the stage
        self.limit = NO_LIMIT  # nothing from this position on is needed
        self.ending: Exception | None = None
        self.ready: list[Job] = []  # a heap of numbered jobs that were set aside
        self.numbered: deque[Job] = deque()  # taken in bulk, and next in line after `ready`
        self.unfinished: dict[int, Any] = {}  # by position; the owner takes them out
        self._now = current_turn().now
        self.starved = Stopwatch(self._now)
        self.declines: Callable[[Job], bool] | None = None  # may dispose of a job that is next
        self._rx, self._is_wrapped = supply.rx, supply.is_wrapped
        self._remember = supply.remember or supply.is_wrapped
        self._rate = rate = supply.call.make_rates()
        self._is_strict = bool(supply.rx._strict_chains())
        self._workers = workers
        self._watcher = Watcher(self._on_arrival)
        self._starving = False
        self._by_key = Lanes(supply.key, supply.per_key) if supply.key else None
        self._failing_keys = FailingKeys()
        # Just one worker waits for each of a rate's keys, so that the others serve other keys.
        # Generators could take every worker from a job that is set aside, so they go without.
        self._by_rate = None
        if rate and (self._is_strict or (rate.key and not workers.streams)):
            self._by_rate = Lanes(rate.key or (lambda _: None))
        self.lanes = [lanes for lanes in (self._by_key, self._by_rate) if lanes]
        self.in_bulk = supply.in_bulk and not (self.lanes or self._is_strict)

    def take(self) -> Any:
        """Return a job that may start now, or NOTHING."""
        while self.ready:
            if self._admit(job := heapq.heappop(self.ready)):
                return job
        if self.in_bulk:
            if not self.numbered:
                self._number_some()
            return self.numbered.popleft() if self.numbered else NOTHING
        while self.started - self.passed < self.window and self.started < self.limit:
            if self._is_strict and self._would_wait():
                break
            if (item := self._next_item()) is NOTHING:
                break
            job = (self.started, item[0] if self._is_wrapped else item)
            if self._remember:
                self.unfinished[self.started] = item
            self.started += 1
            if self._admit(job):
                return job
        return NOTHING

    def fill(self) -> None:
        """Number all that the chain holds and the window has room for."""
        while self.in_bulk and self._number_some():
            pass

    def _number_some(self) -> bool:
        room = min(self.passed + self.window, self.limit) - self.started
        if room <= 0 or (item := self._next_item()) is NOTHING:
            return False
        items = [item]
        self._rx._chain.take_more(items, room - 1)
        bare = map(itemgetter(0), items) if self._is_wrapped else items
        self.numbered.extend(enumerate(bare, self.started))
        if self._remember:
            self.unfinished.update(enumerate(items, self.started))
        self.started += len(items)
        return True

    def take_many(self, most: int) -> list[Job]:
        jobs: list[Job] = []
        first = self.ready or self.numbered
        if first and first[0][0] >= self.passed + self.window and not self._is_strict:
            return jobs  # the window has narrowed since they were numbered
        while len(jobs) < most and (job := self.take()) is not NOTHING:
            jobs.append(job)
            if not self.ready:
                count = min(most - len(jobs), len(self.numbered))
                jobs += starmap(self.numbered.popleft, repeat((), count))
        return jobs

    def _would_wait(self) -> bool:
        """Whether one more item, or its result, might have to wait here."""
        by_key, by_rate = self._by_key, self._by_rate
        held = (by_key and by_key.waiting) or (by_rate and by_rate.keys)
        if held or self._workers.is_backed_up():
            return True
        if self.seconds_to_rate():
            self._workers.on_rate_reached()
            return True
        return False

    def seconds_to_rate(self) -> float:
        """How long a strict chain's next item must stay there, because of a rate."""
        rate = self._rate
        return rate.seconds_to_start(self._now) if self._is_strict and rate else 0.0

    def _next_item(self) -> Any:
        if self.ending is not None:
            return NOTHING
        try:
            item = self._rx._poll()
        except Exception as ending:
            self.ending = ending
            self._workers.on_ready()
            return NOTHING
        if self._is_strict:
            self._rx._chain.expect_receiver()
        if item is NOTHING and not self._starving:
            self._starving = True
            self.starved.__enter__()
            self._rx._chain.listen(self._watcher)
        return item

    def _admit(self, job: Job) -> bool:
        if self.declines is not None and self.declines(job):
            return False
        try:
            for lanes in self.lanes:
                if not lanes.enter(job):
                    return False
        except Exception as error:
            self._workers.fail(job, error)
            return False
        return True

    def allow(self, position: int) -> None:
        """The rate has let that job start, so the next with its key may wait for it."""
        if self._by_rate is not None:
            if job := self._by_rate.leave(position):
                self.put_back(job)
            if self._is_strict:
                self._workers.on_ready()

    def has_failing_key(self, position: int) -> bool:
        return self._by_key is not None and self._by_key.keys[position] in self._failing_keys

    def release(self, position: int, *, has_failed: bool = False) -> None:
        """That job is over."""
        failing = self._failing_keys
        if self._by_key and (has_failed or failing.counts) and position in self._by_key.keys:
            (failing.on_failure if has_failed else failing.on_success)(self._by_key.keys[position])
        for lanes in self.lanes:
            if position in lanes.keys and (job := lanes.leave(position)):
                self.put_back(job)

    def put_back(self, job: Job) -> None:
        heapq.heappush(self.ready, job)
        self.offer_jobs()

    def offer_jobs(self) -> None:
        self._workers.on_ready()

    @property
    def drained(self) -> bool:
        return self.ending is not None and self.started == self.passed

    @property
    def pending(self) -> int:
        """Items that have left the chain, or never were in it, and wait for a worker."""
        return len(self.numbered)

    def stop(self) -> None:
        pass

    def _on_arrival(self) -> None:
        self._starving = False
        self.starved.__exit__()
        self._workers.on_ready()
