"""What the engine asks of an operator."""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from ..._base.nothing import NOTHING


class Pile:
    """Items that an operator holds, and will give one result for.

    Attributes:
        value: What they have come to so far.
        tags: The engine's record of them, in a tracked flow.
    """

    __slots__ = ("count", "due", "tags", "value", "weight")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.count = 1
        self.weight: float = 0
        self.due = math.inf
        self.tags: list[Any] | None = None


class Results:
    """What `Operator.apply` returns for anything but exactly one result of the item itself.

    Attributes:
        items: The results, of which there may be none.
        piles: From an operator that holds items, what each result was made from.
        last: The operator wants no more input.
    """

    __slots__ = ("items", "last", "piles")

    def __init__(self, items: Any, piles: Sequence[Pile] = (), *, last: bool = False) -> None:
        self.items = items
        self.piles = piles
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
    # If its results depend on items that are done, it can't be resumed. This is the remedy.
    instead_of_resuming: ClassVar[str | None] = None

    # Says of a call's result that nothing more will come of its item.
    is_spent: Callable[[Any], bool] | None = None

    size = 1
    holds_items = has_deadlines = False
    held = 0  # items that it has taken, and that are in no result yet
    latest: Pile  # if it holds items: where the last one went, and what a lone result is made from

    @property
    def gives_the_result(self) -> bool:
        return type(self).apply is Operator.apply

    @property
    def goes_by_arrival(self) -> bool:
        """Whether a delay in taking an item would change its results, and not just group them."""
        return self.has_deadlines and self.gives is not Gives.LISTS

    def for_run(self) -> Self:
        """The operator for one run. One that has state returns a fresh copy."""
        return self

    def bind(self, fn: Callable[..., Any]) -> Callable[[Any], Any]:
        """What to call with each item, given the stage's function."""
        return fn

    def apply(self, item: Any, result: Any = None) -> Any:
        """Return one result, or `Results`. ``result`` is that of the stage's function, if any."""
        return result

    def deadline(self, now: float) -> float:
        """When to call `flush`. The engine asks each time that it is ready for more input.

        Times are in seconds since 1970, or on virtual time, that clock's own.
        """
        return math.inf

    def flush(self, now: float) -> Results:
        """Give up the results that are due at ``now``, which is `math.inf` at the end."""
        return NO_RESULT

    def items_needed(self, results: float) -> float:
        """How many more items are sure to make that many results. No more are asked for."""
        return math.inf

    def arguments(self) -> str:
        """How it was written, if it has no function."""
        return ""
