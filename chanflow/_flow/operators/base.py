"""What the engine asks of an operator."""

import enum
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

from ..._base.nothing import NOTHING


class Results:
    """What `Operator.apply` returns for anything but exactly one result.

    Attributes:
        items: The results, of which there may be none.
        last: The operator wants no more input.
    """

    __slots__ = ("items", "last")

    def __init__(self, items: Any, *, last: bool = False) -> None:
        self.items = items
        self.last = last


NO_RESULT = Results(())


class Gives(enum.Enum):
    """How an operator's results relate to its items. Links are sized and losses counted by it."""

    ITEMS = enum.auto()  # some of the items themselves
    LISTS = enum.auto()  # lists of up to `Operator.size` items
    VALUES = enum.auto()  # new values, at most one for each item
    ITERATED = enum.auto()  # all that the call's result yields, which may run users' code


class Operator:
    """What a stage means, wherever its calls run. It sees the items in the order of the results."""

    verb: ClassVar[str]
    gives: ClassVar[Gives] = Gives.VALUES
    can_end: ClassVar[bool] = False  # it may give its last before the input ends
    # A call's result for which `apply` would return the item, so that the engine needn't ask.
    keeps_item_on: ClassVar[object] = NOTHING

    # Says of a call's result that nothing more will come of its item.
    is_spent: Callable[[Any], bool] | None = None

    size = 1
    held = 0  # items that it has taken, and that are in no result yet
    has_deadlines = False

    @property
    def gives_the_result(self) -> bool:
        return type(self).apply is Operator.apply

    @property
    def holds_items(self) -> bool:
        """If so, its results must be made from the oldest that it holds."""
        return type(self).flush is not Operator.flush

    def for_run(self) -> Self:
        """The operator for one run. One that has state returns a fresh copy."""
        return self

    def apply(self, item: Any, result: Any = None) -> Any:
        """Return one result, or `Results`. ``result`` is that of the stage's function, if any."""
        return result

    def deadline(self, now: float) -> float:
        """When to call `flush`. The engine asks each time that it is ready for more input."""
        return math.inf

    def flush(self, now: float) -> Iterable[Any]:
        """Give up the results that are due at ``now``, which is `math.inf` at the end."""
        return ()

    def items_needed(self, results: float) -> float:
        """How many more items are sure to make that many results. No more are asked for."""
        return math.inf

    def arguments(self) -> str:
        """How it was written, if it has no function."""
        return ""
