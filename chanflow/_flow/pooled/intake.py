"""Which item starts next: numbering, the window, and keys."""

import heapq
import sys
from collections import deque
from collections.abc import Callable, Hashable
from itertools import repeat, starmap
from typing import Any

import trio

from ..._base.nothing import NOTHING
from ..meters import Inlet
from .lanes import Job, Lanes

NO_FAILURE = sys.maxsize  # an int compares with positions faster than math.inf does


class Intake:
    """It is the inlet's `Listener`. It takes no hand-offs, since items must be numbered."""

    # Set by the stage: a worker may now find a job; the input has ended; a key function raised.
    on_ready: Callable[[], None]
    on_end: Callable[[], None]
    on_bad_key: Callable[[Job, Exception], None]

    def __init__(self, inlet: Inlet, key: Callable[[Any], Hashable] | None, in_bulk: bool) -> None:
        self.window = 0
        self.started = 0  # the next position
        self.passed = 0  # how many have left the stage
        self.last_wanted = NO_FAILURE  # the position of a failure, after which nothing starts
        self.ending: Exception | None = None
        self.skipped = 0
        self.ready: list[Job] = []  # a heap of numbered jobs that were set aside
        self.numbered: deque[Job] = deque()  # taken in bulk, and next in line after `ready`
        self._in_bulk = in_bulk and key is None
        self._inlet = inlet
        self._key = key
        self._lanes = Lanes()
        self._keys: dict[int, Hashable] = {}
        self._starving = False

    def take(self) -> Any:
        if self.ready:
            return heapq.heappop(self.ready)
        if self.numbered:
            return self.numbered.popleft()
        if self._in_bulk:
            self.fill()
            return self.numbered.popleft() if self.numbered else NOTHING
        while self.started - self.passed < self.window and self.started < self.last_wanted:
            item = self._next_item()
            if item is NOTHING:
                break
            job = (self.started, item)
            self.started += 1
            if self._key is None or self._enter_lane(self._key, job):
                return job
        return NOTHING

    def fill(self) -> None:
        """Number all that the link holds and the window has room for."""
        room = self.window - (self.started - self.passed)
        while self._in_bulk and room > 0 and self.started < self.last_wanted:
            if (item := self._next_item()) is NOTHING:
                return
            items = [item]
            self._inlet._chain.take_more(items, room - 1)
            self.numbered.extend(enumerate(items, self.started))
            self.started += len(items)
            room -= len(items)

    def take_many(self, most: int) -> list[Job]:
        jobs: list[Job] = []
        while len(jobs) < most and (job := self.take()) is not NOTHING:
            jobs.append(job)
            if not self.ready:
                count = min(most - len(jobs), len(self.numbered))
                jobs += starmap(self.numbered.popleft, repeat((), count))
        return jobs

    def _next_item(self) -> Any:
        if self.ending is not None:
            return NOTHING
        try:
            item = self._inlet._poll()
        except Exception as ending:
            self.ending = ending
            self.on_end()
            return NOTHING
        if item is NOTHING and not self._starving:
            self._starving = True
            self._inlet.starved.__enter__()
            self._inlet._chain.listen(self)
        return item

    @trio.lowlevel.disable_ki_protection
    def _enter_lane(self, key_of: Callable[[Any], Hashable], job: Job) -> bool:
        try:
            key = key_of(job[1])
            holds = self._lanes.enter(key, job)
        except Exception as error:
            self.on_bad_key(job, error)
            return False
        self._keys[job[0]] = key
        return holds

    def release(self, position: int) -> None:
        """The job at ``position`` is over, so the next with its key may start."""
        if position in self._keys:
            self.put_back(self._lanes.leave(self._keys.pop(position)))

    def put_back(self, job: Job | None) -> None:
        if job is not None:
            heapq.heappush(self.ready, job)
            self.on_ready()

    @property
    def drained(self) -> bool:
        return self.ending is not None and self.started == self.passed

    @property
    def added(self) -> int:
        """Items that didn't come through the inlet."""
        return 0

    @property
    def pending(self) -> int:
        """Items that have left the inlet, or never were in it, and wait for a worker."""
        return len(self.numbered)

    def stop(self) -> None:
        pass

    def wants_item(self) -> bool:
        return False

    def hand(self, item: Any) -> None:
        """Never called."""

    def notify(self) -> None:
        self._starving = False
        self._inlet.starved.__exit__()
        self.on_ready()
