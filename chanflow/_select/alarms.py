"""Waking a selector's tickers, which have no sender to do it."""

import heapq
import itertools
import math
from typing import Any, Protocol

import trio

from .._chain.state import Chain


class Sleeper(Protocol):
    chain: Chain[Any]


class Alarms:
    """
    Attributes:
        next: When to call `ring`, at the latest.
    """

    def __init__(self) -> None:
        self.next = math.inf
        self._heap: list[tuple[float, int, Sleeper]] = []
        self._serials = itertools.count()
        self._set: dict[Sleeper, int] = {}  # the other entries in the heap are stale

    def set(self, sleeper: Sleeper) -> None:
        serial = self._set[sleeper] = next(self._serials)
        heapq.heappush(self._heap, (sleeper.chain.due, serial, sleeper))
        self._tidy()

    def cancel(self, sleeper: Sleeper) -> None:
        self._set.pop(sleeper, None)
        self._tidy()

    def ring(self) -> None:
        now = trio.current_time()
        while self.next <= now:
            _, serial, sleeper = heapq.heappop(self._heap)
            if self._set.get(sleeper) == serial:
                del self._set[sleeper]
                sleeper.chain.notify_listeners()
            self._tidy()

    def _tidy(self) -> None:
        if len(self._heap) > 2 * len(self._set):
            self._heap = sorted(each for each in self._heap if self._set.get(each[2]) == each[1])
        self.next = self._heap[0][0] if self._heap else math.inf
