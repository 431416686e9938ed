"""``map``: each call's result, which is what an operator gives unless it says otherwise."""

from .base import Operator


class Map(Operator):
    verb = "map"

    def items_needed(self, results: float) -> float:
        return results
