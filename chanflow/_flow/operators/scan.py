"""``scan``: each running value."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, Self

from .base import Operator


class Scan(Operator):
    verb = "scan"
    instead_of_resuming = "keep the value in a store of your own, or use aggregate"

    def __init__(self, initial: Any) -> None:
        self._value = initial

    def for_run(self) -> Self:
        initial = self._value  # what is unhashable can be changed in place
        return type(self)(initial if isinstance(initial, Hashable) else copy.copy(initial))

    def bind(self, fn: Callable[..., Any]) -> Callable[[Any], Any]:
        return lambda item: fn(self._value, item)

    def apply(self, item: Any, result: Any = None) -> Any:
        self._value = result
        return result

    def items_needed(self, results: float) -> float:
        return results
