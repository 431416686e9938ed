"""How a failure leaves a segment, and the notes that it carries to the consumer.

A failure travels down the links behind the results that came before it, and is raised only
if the consumer reads that far.
"""

import trio

from ..._base.raising import add_note, describe
from ..._base.turns import is_cancelled
from ..._chain.errors import SenderFailed
from .steps import Step

_MOST_NOTES = 10


class Ended(BaseException):
    """Ends a segment early, past the ``except Exception`` around users' code.

    Attributes:
        error: The failure, or None if an operator has given its last.
        step: This one and those after it still give up what they hold.
    """

    def __init__(self, error: BaseException | None, step: Step | None = None) -> None:
        self.error = error
        self.step = step

    @classmethod
    def upstream(cls, ending: Exception, step: Step | None = None) -> "Ended":
        """Pass on the failure that a link ended with."""
        cause = ending.__cause__ if isinstance(ending, SenderFailed) else None
        return cls(ending if cause is None else cause, step)


def is_from_cleanup(error: BaseException) -> bool:
    """Whether user code raised ``error`` while it was unwinding from a cancellation."""
    return is_cancelled() and _follows_cancellation(error, set())


def _follows_cancellation(error: BaseException | None, seen: set[int]) -> bool:
    if error is None or id(error) in seen:
        return False
    seen.add(id(error))
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return isinstance(error, trio.Cancelled) or any(
        _follows_cancellation(other, seen) for other in (error.__context__, *members)
    )


class Notes:
    """Says on each failure where it happened, and on the one that is raised what else failed."""

    def __init__(self) -> None:
        self._unreported: list[tuple[BaseException, str]] = []

    def record(self, error: BaseException, stage: str, position: int | None) -> None:
        where = f"stage {stage!r}" + ("" if position is None else f", at item {position}")
        add_note(error, f"in {where}")
        if len(self._unreported) <= _MOST_NOTES:
            self._unreported.append((error, where))

    def add_others(self, raised: BaseException) -> None:
        for other, where in self._unreported:
            if other is not raised:
                add_note(raised, f"a later failure in {where}: {describe(other)}")
        self._unreported.clear()
