"""One request's way through a service."""

import math
from collections.abc import Coroutine
from operator import attrgetter
from types import TracebackType
from typing import Any

import trio
from outcome import Value
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled

from .._base.bell import Bell
from .._base.nothing import NOTHING
from .._base.raising import raise_as_is
from .._chain.labels import Label
from .._chain.options import DropReason
from .._workers.pool import Seat
from .outcomes import OverloadReason


class Ticket(Bell):
    """It leaves the queue with a ``seat`` or with a ``refusal``.

    Attributes:
        alarm: When its own timer ends its wait. A cancellation before that is its caller's.
        patience: The time that it had until its deadline, when it came.
        arrived: When it came, by the pool's clock, if it waits. Long ago, if nobody needs to know.
        reply: With ``error``, what a call in another task has come to.
    """

    __slots__ = (
        "alarm", "arrived", "deadline", "error", "has_left", "has_waited", "label", "patience",
        "refusal", "reply", "request", "seat",
    )  # fmt: skip

    label: Label
    patience: float

    def __init__(self, request: Any) -> None:
        self._task = None
        self.request = request
        self.seat: Seat | None = None
        self.refusal: OverloadReason | None = None
        self.deadline = self.alarm = math.inf
        self.arrived: float | None = None
        self.has_left = self.has_waited = False
        self.reply: Any = NOTHING
        self.error: tuple[Exception, TracebackType | None] | None = None

    @property
    def callers(self) -> int:
        return 1

    def wait(self) -> Coroutine[Any, Any, None]:
        """Its callers are protected from Ctrl-C, so it needs no coroutine of its own."""
        self._task, self.has_waited = current_task(), True
        return wait_task_rescheduled(self._abort)

    def _abort(self, _raise_cancel: object) -> Abort:
        self._task = None
        if trio.current_time() < self.alarm:
            self.leave()
        return Abort.SUCCEEDED

    def leave(self) -> None:
        """Called from inside the cancellation if possible, so that no call starts after it."""
        self.has_left = True

    def answer(self, reply: Any) -> None:
        self.reply = reply
        if (task := self._task) is not None:  # `ring`, inlined
            self._task = None
            reschedule(task, Value(None))

    def fail(self, error: Exception) -> None:
        self.error = error, error.__traceback__
        self.answer(None)

    def unwrap(self) -> Any:
        if self.error is not None:  # other callers may have raised it, and added their frames
            raise_as_is(BaseException.with_traceback(*self.error))
        return self.reply


is_asleep = attrgetter("_task")


def turn_away(ticket: Ticket, reason: DropReason) -> None:
    if reason in ("overflow", "replaced"):
        ticket.refusal = "evicted"
    elif reason == "expired":
        ticket.refusal = "expired"
    ticket.ring()
