"""``take``: the first few items."""

from typing import Any, Self

from .base import Gives, Operator, Results


class Take(Operator):
    verb = "take"
    gives = Gives.ITEMS
    can_end = True
    instead_of_resuming = (
        "use take_while, as on Line.number; or for part of a job in each run, call run.stop()"
    )

    def __init__(self, count: int) -> None:
        self._count = self._left = count

    def for_run(self) -> Self:
        return type(self)(self._count)

    def apply(self, item: Any, result: Any = None) -> Any:
        self._left -= 1
        return item if self._left else Results([item], last=True)

    def items_needed(self, results: float) -> float:
        return min(results, self._count)

    def arguments(self) -> str:
        return str(self._count)
