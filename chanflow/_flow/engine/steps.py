"""One stage's place in a driver's loop, and its counts.

The loop counts only what is unusual. The rest is derived, so no path can forget to count.
"""

import math
from collections.abc import Callable, Iterator
from types import GeneratorType
from typing import Any

from trio.lowlevel import enable_ki_protection

from ..._base.kinds import is_awaitable
from ..._base.nothing import NOTHING
from ..operators.base import Gives, Operator, Results
from ..stages import OperatorStage
from .brakes import Brake
from .shape import Shape

_NO_STAGE = OperatorStage(Operator(), "input")


class Step:
    """A segment's first step, its *origin*, stands for the input and has no stage.

    Attributes:
        fn: What the loop calls: the stage's function, or else its operator.
        decides: The operator does more than give the call's result.
        passes: A result of this type goes straight on.
        keeps: After this result the item goes straight on.
        plain: A type that is known not to be awaitable.
        awaitable: A type that is known to be.
        current: The item whose call or generator is in progress.
        diverted: Items that gave anything but exactly one result, or failed.
        granted: With ``left``, counts the items that loops have taken from this step's
            generators or lists. Counting down from a small number allocates nothing.
    """

    __slots__ = (
        "awaitable",
        "brake",
        "calls",
        "current",
        "decides",
        "diverted",
        "failed",
        "fn",
        "granted",
        "keeps",
        "left",
        "name",
        "next",
        "operator",
        "passes",
        "plain",
        "shape",
        "stage",
        "surplus",
        "unsent",
        "waits",
    )  # fmt: skip

    def __init__(self, shape: Shape, stage: OperatorStage = _NO_STAGE) -> None:
        self.shape = shape  # of its input
        self.stage = stage
        self.name = stage.name
        self.operator = operator = stage.operator.for_run()
        self.next: Step | None = None
        self.passes: type | None = None
        self.awaitable: type | None = None
        self.brake: Brake | None = None
        self.waits = False
        self.current: Any = NOTHING
        self.diverted = self.failed = self.granted = self.left = 0
        self.unsent = 0  # results that the operator gave, and no later step took
        self.surplus = 0  # see `Shape.surplus`
        self.calls = stage.fn is not None
        self.fn: Callable[[Any], Any] = (
            operator.apply if stage.fn is None else operator.bind(stage.fn)
        )
        self.decides = not (self.calls and operator.gives_the_result)
        self.plain: type | None = None if self.calls else Results
        self.keeps = operator.keeps_item_on if self.calls else NOTHING

    @enable_ki_protection
    def must_await(self, result: object) -> bool:
        """Only a function's result is ever awaited. Remember the answer for its type."""
        answer = self.calls and is_awaitable(result)
        kind = type(result)
        if kind is GeneratorType:  # some are awaitable, and some are not
            return answer
        if answer:
            self.awaitable = kind
        elif kind is not Results:
            self.plain = kind
            if not (self.calls and self.decides):
                self.passes = kind
        return answer

    @property
    def given(self) -> int:
        return self.granted - self.left

    @property
    def unfinished(self) -> bool:
        return self.current is not NOTHING

    def items_behind(self, results: float, entered: int, produced: int) -> float:
        """How many of its items are not finished, if that many of its results aren't."""
        held = self.operator.held + self.unfinished + (self.brake.given_back if self.brake else 0)
        results += self.unsent
        if self.operator.holds_items or self.operator.gives is Gives.ITERATED:
            results *= (entered - held) / max(1, produced + self.unsent)
        return held + results

    def surplus_lost(self, over: bool) -> int:
        if not (over and self.shape.depth):
            return self.surplus
        if self.operator.gives is not Gives.VALUES and (held := self.operator.held):
            results = self.operator.flush(math.inf).items  # only now can they be seen
            self.surplus += len(results) + self.shape.after(self.operator).surplus(results) - held
            self.unsent += held
        return self.surplus + self.shape.surplus([self.current] if self.unfinished else [])

    def later(self) -> Iterator[Step]:
        step = self.next
        while step is not None:
            yield step
            step = step.next

    def count(self) -> Iterator[tuple[Step, int, int]]:
        """This origin and each later step, with the items it has taken and the results it gave."""
        produced = self.given
        yield self, produced + self.failed, produced
        for step in self.later():
            entered = produced
            produced += step.given - step.diverted - step.unfinished
            yield step, entered, produced
