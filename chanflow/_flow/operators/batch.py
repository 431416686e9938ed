"""``batch``: lists of items, cut by size, weight or time."""

import math
from collections.abc import Callable, Hashable
from typing import Any, Self

from ..._base.checks import check_weight
from .base import NO_RESULT, Gives, Results
from .keyed import Keyed


class Batch(Keyed):
    verb = "batch"
    gives = Gives.LISTS

    def __init__(
        self,
        size: int,
        within: float | None,
        weigh: Callable[[Any], float] | None,
        key: Callable[[Any], Hashable] | None,
        max_keys: float,
    ) -> None:
        super().__init__(within, key, max_keys)
        self.size = size
        self._weigh = weigh

    def for_run(self) -> Self:
        return type(self)(self.size, self.seconds, self._weigh, self.key, self.max_keys)

    @property
    def held(self) -> int:  # type: ignore[override]
        return sum(len(pile.value) for pile in self.piles.values())

    def apply(self, item: Any, result: Any = None) -> Any:
        key = None if self.key is None else self.key(item)
        piles = self.piles
        if key not in piles or self._weigh is not None:
            return self._add(item, key)
        self.latest = pile = piles[key]
        pile.value.append(item)
        return NO_RESULT if len(pile.value) < self.size else piles.pop(key).value

    def _add(self, item: Any, key: Hashable) -> Results:
        weight, given, pile = 1.0, NO_RESULT, self.piles.get(key)
        if self._weigh is not None:
            check_weight(weight := self._weigh(item))
        if pile is not None and pile.weight + weight > self.size:
            given, pile = self.give([key]), None
        if pile is None:
            pile = self.open(key, [])
        self.latest = pile
        pile.value.append(item)
        pile.weight += weight
        more = self.give([key]) if pile.weight >= self.size else self.give_overflow()
        if given is NO_RESULT:
            return more
        return Results([*given.items, *more.items], [*given.piles, *more.piles])

    def items_needed(self, results: float) -> float:
        is_sure = self._weigh is None and self.key is None
        return results * self.size - self.held if is_sure else math.inf

    def arguments(self) -> str:
        return f"{self.size}{'' if self.seconds is None else f', within={self.seconds}'}"
