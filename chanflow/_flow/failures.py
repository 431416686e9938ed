"""The errors of one run, and which of them the consumer gets.

A failure travels down the links behind the results that came before it, and is raised only
if the consumer reads that far. A clean-up error is raised however the run ends.
"""

from collections.abc import Iterator

import trio

from .._base.turns import is_cancelled
from .._chain.errors import SenderFailed, is_abort
from .._workers.functions import SyncFunctionError

_MOST_NOTES = 10


class StageFailed(BaseException):
    """Carries a failure out of a segment, past the ``except Exception`` around user code."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    @classmethod
    def upstream(cls, ending: Exception) -> "StageFailed":
        """Pass on the failure that a link ended with."""
        cause = ending.__cause__ if isinstance(ending, SenderFailed) else None
        return cls(ending if cause is None else cause)


class TooMuchPending(RuntimeError):
    """An ``expand`` stage has passed its ``max_pending``."""


def can_absorb(error: BaseException) -> bool:
    """Whether ``error`` is one item's problem, which ``on_error`` may take."""
    return not (is_abort(error) or isinstance(error, SyncFunctionError | TooMuchPending))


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


def leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from leaves(member)
    else:
        yield error


class Failures:
    def __init__(self) -> None:
        self.cleanup_errors: list[BaseException] = []
        self.raised: BaseException | None = None
        self._unreported: list[tuple[BaseException, str]] = []

    def record(self, error: BaseException, stage: str, position: int | None) -> StageFailed:
        where = f"stage {stage!r}" + ("" if position is None else f", at item {position}")
        error.add_note(f"in {where}")
        if len(self._unreported) <= _MOST_NOTES:
            self._unreported.append((error, where))
        return StageFailed(error)

    def hand_over(self, error: BaseException) -> None:
        """The consumer is getting ``error``."""
        self.raised = error
        self.add_notes()

    def add_notes(self) -> None:
        if self.raised is not None:
            for other, where in self._unreported:
                if other is not self.raised:
                    self.raised.add_note(f"a later failure in {where}: {other!r}")
            self._unreported.clear()

    def unraised_cleanup_errors(self) -> list[BaseException]:
        return [error for error in self.cleanup_errors if error is not self.raised]
