"""``aggregate``: a fold for each key and each period of time."""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable
from numbers import Real
from typing import Any, Generic, NamedTuple, Self, TypeVar

from ..._base.mistakes import check_not_awaitable
from .base import NO_RESULT, Operator, Pile, Results

K = TypeVar("K", covariant=True)
V = TypeVar("V", covariant=True)


class Aggregate(NamedTuple, Generic[K, V]):
    """A result of ``aggregate``.

    Attributes:
        key: What its items' ``key`` gave, or None if there is no ``key``.
        start: When its period begins, in seconds.
        end: When the next period begins.
        value: What its items were folded into.
    """

    key: K
    start: float
    end: float
    value: V


class Folding(NamedTuple):
    fn: Callable[[Any, Any], Any]
    initial: Callable[[], Any]
    every: float
    key: Callable[[Any], Hashable] | None
    time: Callable[[Any], float] | None
    late: float
    max_keys: float


class Aggregating(Operator):
    """Period ``n`` starts at ``n * every``. With no ``time``, an item's time is when it came."""

    verb = "aggregate"
    holds_items = True

    def __init__(self, folding: Folding) -> None:
        self.has_deadlines = folding.time is None
        self._folding = folding
        self._fn, _, self._every, self._key, self._time, self._late, self._room = folding
        self._periods: dict[int, OrderedDict[Hashable, Pile]] = {}
        self._numbers: list[int] = []  # of the periods, as a heap
        self._newest = -math.inf  # the latest time so far
        self._kind: type = float  # of the last time that was checked
        self._closes_at = math.inf  # for the earliest period
        self._start = self._end = math.nan  # of the period that `_piles` belongs to
        self._piles = OrderedDict[Hashable, Pile]()

    def for_run(self) -> Self:
        return type(self)(self._folding)

    @property
    def held(self) -> int:  # type: ignore[override]
        return sum(pile.count for piles in self._periods.values() for pile in piles.values())

    def apply(self, item: Any, result: Any = None) -> Any:
        time, key_of, fn = self._time, self._key, self._fn
        if time is not None:
            at = time(item)
            if type(at) is not self._kind or not self._start <= at < self._end:
                self._enter(at)
            if at > self._newest:
                self._newest = at
        key = None if key_of is None else key_of(item)
        try:
            self.latest = pile = self._piles[key]
        except KeyError:
            pass
        else:
            pile.value = fn(pile.value, item)
            pile.count += 1
            return NO_RESULT if time is None or at < self._closes_at else self._close(at)
        check_not_awaitable(key)
        check_not_awaitable(value := fn(initial := self._folding.initial(), item))
        if value is None and not isinstance(initial, Hashable):
            raise TypeError("aggregate's function returned None; it must return the new value")
        if time is None and not self._start <= self._newest < self._end:
            self._enter(self._newest)
        self.latest = self._piles[key] = Pile(value)
        self._room -= 1
        is_due = self._room < 0 or self._newest >= self._closes_at
        return self._close(self._newest) if is_due else NO_RESULT

    def _enter(self, at: float) -> None:
        if not isinstance(at, float | int | Real):
            kind = type(at).__name__
            raise TypeError(f"time must return seconds, got {kind}; a datetime has timestamp()")
        if not math.isfinite(at):
            raise ValueError(f"time must return a finite number of seconds, got {at}")
        every, self._kind = self._every, type(at)
        number = math.floor(at / every)
        number += int((number + 1) * every <= at) - int(number * every > at)  # rounding
        if number not in self._periods:
            self._periods[number] = OrderedDict()
            heapq.heappush(self._numbers, number)
            self._closes_at = (self._numbers[0] + 1) * every + self._late
        self._piles = self._periods[number]
        self._start, self._end = number * every, (number + 1) * every

    def _close(self, now: float) -> Results:
        """Give up the periods that are over, and the oldest piles if there are too many."""
        results, given = [], []
        while self._numbers:
            number = self._numbers[0]
            piles, start, end = (
                self._periods[number],
                number * self._every,
                (number + 1) * self._every,
            )
            self._closes_at = end + self._late
            while piles and (self._closes_at <= now or self._room < 0):
                key, pile = piles.popitem(last=False)
                results.append(Aggregate(key, start, end, pile.value))
                given.append(pile)
                self._room += 1
            if piles:
                break
            del self._periods[heapq.heappop(self._numbers)]
            self._closes_at = math.inf
            if start == self._start:
                self._start, self._piles = math.nan, OrderedDict()
        return Results(results, given)

    def deadline(self, now: float) -> float:
        if not self.has_deadlines:
            return math.inf
        self._newest = now
        if not self._start <= now < self._end:
            self._piles = OrderedDict()  # so that the next item enters a period
        return self._closes_at

    def flush(self, now: float) -> Results:
        return self._close(now) if self.has_deadlines or now == math.inf else NO_RESULT

    def arguments(self) -> str:
        return f"every={self._every}"
