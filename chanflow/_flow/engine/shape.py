"""What the stages so far imply about the items at one point of a flow."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ..operators.base import Gives, Operator
from .brakes import Brake, Rivals

_FEWEST_LISTS = 2


class Shape(NamedTuple):
    """Past a ``batch``, each item stands for many, so fewer may wait and more are lost."""

    flow_capacity: int
    capacity: int  # of a default link
    scale: int = 1  # each item was made from up to this many
    depth: int = 0  # the items are lists from `batch`, nested this deep
    brakes: tuple[Brake | Rivals, ...] | None = None  # of the stages so far, if it is tracked

    @property
    def is_tracked(self) -> bool:
        return self.brakes is not None

    @property
    def wide_capacity(self) -> int:
        """For a link that also holds what its sender could have, so that it is seldom empty."""
        return 2 * self.capacity - 1

    def rescaled(self, scale: int, depth: int) -> Shape:
        capacity = min(self.flow_capacity, max(_FEWEST_LISTS, self.flow_capacity // scale))
        return Shape(self.flow_capacity, capacity, scale, depth, self.brakes)

    def after(self, operator: Operator) -> Shape:
        gives = operator.gives
        if gives is Gives.LISTS:
            return self.rescaled(self.scale * operator.size, self.depth + 1)
        if gives is Gives.ITEMS or not (self.depth or self.scale > 1):
            return self
        return self.rescaled(self.scale if gives is Gives.VALUES else 1, 0)

    def surplus(self, items: Iterable[Any]) -> int:
        """How many more than their number these items count as, once they are lost."""
        if not self.depth:
            return 0
        bare = (envelope[0] for envelope in items) if self.is_tracked else items
        return sum(max(0, _count(item, self.depth) - 1) for item in bare)


def _count(item: Any, depth: int) -> int:
    if not depth or type(item) is not list:
        return 1
    return len(item) if depth == 1 else sum(_count(each, depth - 1) for each in item)
