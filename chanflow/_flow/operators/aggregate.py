"""``aggregate``: a fold for each key and each period of time."""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from itertools import islice, repeat
from numbers import Real
from operator import attrgetter
from types import CoroutineType
from typing import Any, Generic, NamedTuple, Self

from ..._base.mistakes import check_not_awaitable
from ..._base.variance import K_co, T_co
from .base import NO_RESULT, Operator, Pile, Results


class Aggregate(NamedTuple, Generic[K_co, T_co]):  # noqa: UP046
    """A result of ``aggregate``.

    Attributes:
        key: What its items' ``key`` gave, or None if there is no ``key``.
        start: When its period begins, in seconds.
        end: When the next period begins.
        value: What its items were folded into.
    """

    key: K_co
    start: float
    end: float
    value: T_co


_value_of = attrgetter("value")
_make_aggregate = partial(tuple.__new__, Aggregate)  # skips a Python-level __new__


class Folding(NamedTuple):
    fn: Callable[[Any, Any], Any]
    initial: Callable[[], Any]
    every: float
    key: Callable[[Any], Hashable] | None
    time: Callable[[Any], float] | None
    late: float
    max_keys: int


class Aggregating(Operator):
    """Period ``n`` starts at ``n * every``. An item's time is when it came."""

    verb = "aggregate"
    holds_items = has_deadlines = True

    def __init__(self, folding: Folding) -> None:
        self._folding = folding
        self._fn, self._initial, self._every, self._key, _, self._late, self._room = folding
        self._periods: dict[int, OrderedDict[Hashable, Pile]] = {}
        self._numbers: list[int] = []  # of the periods, as a heap
        self._newest = -math.inf  # the latest time so far
        self._closes_at = math.inf  # for the earliest period
        self._start = self._end = math.nan  # of the period that `_piles` belongs to
        self._piles = OrderedDict[Hashable, Pile]()

    def for_run(self) -> Self:
        return type(self)(self._folding)

    @property
    def held(self) -> int:  # type: ignore[override]
        return sum(pile.count for piles in self._periods.values() for pile in piles.values())

    def apply(self, item: Any, result: Any = None) -> Any:
        key = None if self._key is None else self._key(item)
        if (pile := self._piles.get(key)) is None:
            return self._open(key, item)
        pile.value = self._fn(pile.value, item)
        pile.count += 1
        self.latest = pile
        return NO_RESULT

    def _open(self, key: Hashable, item: Any) -> Results:
        value = self._fn(initial := self._initial(), item)
        if type(key) is CoroutineType or type(value) is CoroutineType:
            check_not_awaitable(key)
            check_not_awaitable(value)
        if value is None and not isinstance(initial, Hashable):
            raise TypeError("aggregate's function returned None; it must return the new value")
        if self.has_deadlines and not self._start <= self._newest < self._end:
            self._enter(self._newest)
        self.latest = self._piles[key] = Pile(value)
        self._room -= 1
        is_due = self._room < 0 or self._newest >= self._closes_at
        return self._close(self._newest) if is_due else NO_RESULT

    def _enter(self, at: float) -> None:
        every = self._every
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
        results, given = list[Any](), list[Pile]()
        while self._numbers:
            number = self._numbers[0]
            piles = self._periods[number]
            start, end = number * self._every, (number + 1) * self._every
            self._closes_at = end + self._late
            if self._closes_at <= now:
                keys, closed = list(piles), list(piles.values())
                piles.clear()
            else:
                keys = list(islice(piles, max(0, -self._room)))
                closed = list(map(piles.pop, keys))
            rows = zip(keys, repeat(start), repeat(end), map(_value_of, closed))
            results += map(_make_aggregate, rows)
            given += closed
            self._room += len(closed)
            if piles:
                break
            del self._periods[heapq.heappop(self._numbers)]
            self._closes_at = math.inf
            if start == self._start:
                self._start = math.nan
                self._piles = OrderedDict()
        return Results(results, given)

    def deadline(self, now: float) -> float:
        self._newest = now
        if not self._start <= now < self._end:
            self._piles = OrderedDict()  # so that the next item enters a period
        return self._closes_at

    def flush(self, now: float) -> Results:
        return self._close(now)

    def arguments(self) -> str:
        return f"every={self._every}"


class AggregatingByTime(Aggregating):
    """It goes by the items' own times, and never by the clock."""

    has_deadlines = False

    def __init__(self, folding: Folding) -> None:
        super().__init__(folding)
        self._time: Any = folding.time
        self._kind: object = float  # of the last time that was checked

    def apply(self, item: Any, result: Any = None) -> Any:
        at: Any = self._time(item)
        if type(at) is not self._kind or not self._start <= at < self._end:
            self._check(at)
            self._enter(at)
        if at > self._newest:
            self._newest = at
        given = Aggregating.apply(self, item)
        return given if given is not NO_RESULT or at < self._closes_at else self._close(at)

    def _check(self, at: Any) -> None:
        if not isinstance(at, float | int | Real):
            kind = type(at).__name__
            raise TypeError(f"time must return seconds, got {kind}; a datetime has timestamp()")
        if not math.isfinite(at):
            raise ValueError(f"time must return a finite number of seconds, got {at}")
        self._kind = type(at)

    def deadline(self, now: float) -> float:
        return math.inf

    def flush(self, now: float) -> Results:
        return self._close(now) if now == math.inf else NO_RESULT
