"""A timeout for one call after another."""

import math
from types import TracebackType

import trio

from .._base.turns import on_virtual_time

# Even moving a deadline is slow, so it is moved a little too far, to serve for several calls.
_MOST_SLACK = 0.001


class RollingTimeout:
    """Like ``trio.move_on_after``, but a success leaves its scope open for the next call.

    Entering a cancel scope costs more than all the rest of a call, and moving its deadline
    doesn't. Call `stand_down` before awaiting anything else, or leaving any outer scope.
    """

    __slots__ = ("_now", "_scope", "_seconds", "_slack")

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._slack = (
            0.0 if seconds == math.inf or on_virtual_time() else min(_MOST_SLACK, seconds / 100)
        )
        self._now = trio.lowlevel.current_clock().current_time
        self._scope: trio.CancelScope | None = None

    @trio.lowlevel.enable_ki_protection
    def __enter__(self) -> None:
        deadline = self._now() + self._seconds
        if self._scope is None:
            self._scope = trio.CancelScope(deadline=deadline).__enter__()
        elif self._scope.deadline < deadline:
            self._scope.deadline = deadline + self._slack

    @trio.lowlevel.enable_ki_protection
    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        scope = self._scope
        assert scope is not None
        if exc_value is None and not scope.cancel_called:
            return False
        self._scope = None
        return bool(scope.__exit__(exc_type, exc_value, traceback))

    @trio.lowlevel.enable_ki_protection
    def stand_down(self) -> None:
        scope, self._scope = self._scope, None
        if scope is not None:
            scope.__exit__(None, None, None)
