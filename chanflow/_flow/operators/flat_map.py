"""``flat_map``: all that each call's result yields."""

from typing import Any

from .base import Gives, Operator, Results


class FlatMap(Operator):
    verb = "flat_map"
    gives = Gives.ITERATED

    def is_spent(self, result: Any) -> bool:
        return type(result) is list and not result

    def apply(self, item: Any, result: Any = None) -> Results:
        return Results(result)
