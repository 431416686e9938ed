"""``batch``: lists of items, cut by size, weight or time."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

from ..._base.checks import check_weight
from .base import NO_RESULT, Gives, Operator, Results


class Batch(Operator):
    verb = "batch"
    gives = Gives.LISTS

    def __init__(
        self, size: int, within: float | None, weigh: Callable[[Any], float] | None
    ) -> None:
        self.size = size
        self.has_deadlines = within is not None
        self._within = within
        self._weigh = weigh
        self._items: list[Any] = []
        self._weight: float = 0
        self._due = math.inf

    def for_run(self) -> Self:
        return type(self)(self.size, self._within, self._weigh)

    @property
    def held(self) -> int:  # type: ignore[override]
        return len(self._items)

    def apply(self, item: Any, result: Any = None) -> Any:
        if self._weigh is None:
            self._items.append(item)
            return NO_RESULT if len(self._items) < self.size else self._cut()
        weight = self._weigh(item)
        check_weight(weight)
        lists = [self._cut()] if self._items and self._weight + weight > self.size else []
        self._items.append(item)
        self._weight += weight
        if self._weight >= self.size:
            lists.append(self._cut())
        return Results(lists) if lists else NO_RESULT

    def deadline(self, now: float) -> float:
        # The clock starts here, so that a wait for room downstream can't cut a list short.
        if self._items and self._within is not None:
            self._due = min(self._due, now + self._within)
        return self._due

    def flush(self, now: float) -> Iterable[list[Any]]:
        return [self._cut()] if self._items and now >= self._due else []

    def items_needed(self, results: float) -> float:
        return results * self.size - self.held if self._weigh is None else math.inf

    def arguments(self) -> str:
        return f"{self.size}{'' if self._within is None else f', within={self._within}'}"

    def _cut(self) -> list[Any]:
        items, self._items, self._weight, self._due = self._items, [], 0, math.inf
        return items
