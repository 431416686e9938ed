"""``flat_map``: all that each call's result yields."""

from typing import Any

from .base import Gives, Operator, Results


class FlatMap(Operator):
    verb = "flat_map"
    gives = Gives.ITERATED

    def apply(self, item: Any, result: Any = None) -> Results:
        return Results(result)
