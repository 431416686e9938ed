"""``skip``: all but the first few items."""

from typing import Any, Self

from .base import NO_RESULT, Gives, Operator


class Skip(Operator):
    verb = "skip"
    gives = Gives.ITEMS
    instead_of_resuming = "filter them out, as by Line.number from read_lines(numbered=True)"

    def __init__(self, count: int) -> None:
        self._count = self._left = count

    def for_run(self) -> Self:
        return type(self)(self._count)

    def apply(self, item: Any, result: Any = None) -> Any:
        if not self._left:
            return item
        self._left -= 1
        return NO_RESULT

    def items_needed(self, results: float) -> float:
        return results + self._left

    def arguments(self) -> str:
        return str(self._count)
