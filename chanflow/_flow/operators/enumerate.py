"""``enumerate``: each item with its number."""

from typing import Any, Self

from .base import Operator


class Enumerate(Operator):
    verb = "enumerate"
    instead_of_resuming = "use read_lines(numbered=True), or give source() enumerate(items)"

    def __init__(self, start: int) -> None:
        self._start = self._next = start

    def for_run(self) -> Self:
        return type(self)(self._start)

    def apply(self, item: Any, result: Any = None) -> Any:
        self._next = (number := self._next) + 1
        return number, item

    def items_needed(self, results: float) -> float:
        return results

    def arguments(self) -> str:
        return str(self._start or "")
