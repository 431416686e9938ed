"""What ``batch`` and ``debounce`` share: a pile for each key, which waits for a while."""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable
from itertools import takewhile
from typing import Any

from ..._base.mistakes import check_not_awaitable
from .base import NO_RESULT, Operator, Pile, Results


class Keyed(Operator):
    """Each pile's value is its result.

    Attributes:
        piles: In the order in which they are due. New ones have no `Pile.due` yet.
    """

    holds_items = True

    def __init__(
        self, seconds: float | None, key: Callable[[Any], Hashable] | None, max_keys: float
    ) -> None:
        self.has_deadlines = seconds is not None
        self.seconds = seconds
        self.key = key
        self.max_keys = max_keys
        self.piles = OrderedDict[Hashable, Pile]()

    def open(self, key: Hashable, value: Any) -> Pile:
        check_not_awaitable(key)
        self.latest = self.piles[key] = Pile(value)
        return self.latest

    def give(self, keys: list[Hashable]) -> Results:
        piles = list(map(self.piles.pop, keys))
        return Results([pile.value for pile in piles], piles) if piles else NO_RESULT

    def give_overflow(self) -> Results:
        return self.give([next(iter(self.piles))]) if len(self.piles) > self.max_keys else NO_RESULT

    def deadline(self, now: float) -> float:
        if self.seconds is None or not self.piles:
            return math.inf
        # The clock starts here, so that a wait for room downstream can't cut a pile's time short.
        for pile in reversed(self.piles.values()):
            if pile.due < math.inf:
                break
            pile.due = now + self.seconds
        return next(iter(self.piles.values())).due

    def flush(self, now: float) -> Results:
        return self.give(list(takewhile(lambda key: self.piles[key].due <= now, self.piles)))
