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
        self._now = self._newest = -math.inf
        self._closes_at = math.inf  # for the earliest period
        self._start = self._end = math.nan  # of the period that `_piles` belongs to
        self._piles = OrderedDict[Hashable, Pile]()

    def for_run(self) -> Self:
        return type(self)(self._folding)

    @property
    def held(self) -> int:  # type: ignore[override]
        return sum(pile.count for piles in self._periods.values() for pile in piles.values())

    def apply(self, item: Any, result: Any = None) -> Any:
        at = self._now if self._time is None else self._time(item)
        try:
            is_in_period = self._start <= at < self._end
        except TypeError:
            is_in_period = False
        if not is_in_period:
            self._enter(at)
        key = None if self._key is None else self._key(item)
        if (pile := self._piles.get(key)) is None:
            check_not_awaitable(value := self._fn(self._folding.initial(), item))
            self.latest = self._piles[key] = Pile(value)
            self._room -= 1
        else:
            self.latest, pile.value = pile, self._fn(pile.value, item)
            pile.count += 1
        if at > self._newest:
            self._newest = at
        if self._newest < self._closes_at and self._room >= 0:
            return NO_RESULT
        return self._close(self._newest)

    def _enter(self, at: float) -> None:
        if not isinstance(at, float | int | Real):
            kind = type(at).__name__
            raise TypeError(f"time must return seconds, got {kind}; a datetime has timestamp()")
        if not math.isfinite(at):
            raise ValueError(f"time must return a finite number of seconds, got {at}")
        every = self._every
        number = math.floor(at / every)
        number += ((number + 1) * every <= at) - (number * every > at)  # rounding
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
            self._closes_at, self._start = math.inf, math.nan
        return Results(results, given)

    def deadline(self, now: float) -> float:
        self._now = now
        return self._closes_at if self.has_deadlines else math.inf

    def flush(self, now: float) -> Results:
        return self._close(now) if self.has_deadlines or now == math.inf else NO_RESULT

    def arguments(self) -> str:
        return f"every={self._every}"
