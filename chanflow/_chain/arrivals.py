"""When the items that a chain delivers came into it, for a pool's waiting times."""

from bisect import bisect_right
from collections.abc import Callable

_SPARE_MARKS = 4096


class Arrivals:
    """Items are numbered as they are delivered. Each has the time of the last mark up to it.

    Attributes:
        may_skip: Says whether senders may use their shortcut, which makes no mark. They may while
            calls end so often that the pool makes enough marks itself.
    """

    def __init__(
        self, now: Callable[[], float], may_skip: Callable[[], bool], held: Callable[[], int]
    ) -> None:
        self.now = now
        self.may_skip = may_skip
        self._held = held
        self._limit = _SPARE_MARKS
        # An evicted item uses up a place without being delivered.
        self._places, self._times = [-1], [now()]
        self._evicted_at, self._evicted = [-1], [0]

    def mark(self, number: int, time: float) -> None:
        place = number + self._evicted[-1]
        if place == self._places[-1]:
            self._times[-1] = time
            return
        self._places.append(place)
        self._times.append(time)
        if len(self._places) > self._limit:
            keep = self._held() + _SPARE_MARKS
            for each in (self._places, self._times, self._evicted_at, self._evicted):
                del each[:-keep]
            self._limit = 2 * keep

    def evict(self, number: int) -> None:
        """The item that was to have this number has been dropped."""
        if self._evicted_at[-1] != number:
            self._evicted_at.append(number)
            self._evicted.append(self._evicted[-1])
        self._evicted[-1] += 1

    def time_of(self, number: int) -> float:
        place = number + self._evicted[max(0, bisect_right(self._evicted_at, number) - 1)]
        return self._times[max(0, bisect_right(self._places, place) - 1)]
