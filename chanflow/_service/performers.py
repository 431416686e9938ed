"""A service's pool. The caller's own task sits in the seat and runs the handler.

That is how its context variables, deadline and cancellation reach the handler, and how
the handler's error reaches nobody else.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import attrs
import trio

from .._base.bell import Bell
from .._base.calling import call_and_await
from .._base.nothing import NOTHING
from .._chain.options import DropReason
from .._chain.state import Chain
from .._control.scaling import Load
from .._workers.blame import Record
from .._workers.calls import Caller
from .._workers.options import CallOptions
from .._workers.pool import RETIRE, Pool, Seat
from .outcomes import OverloadReason

_CALLS_KEPT = 256
_RUN_OF_TIMEOUTS = 3


class Ticket(Bell):
    """One call on its way to a seat. It is settled by a ``seat`` or by a ``refusal``."""

    __slots__ = ("deadline", "refusal", "request", "seat")

    def __init__(self, request: Any) -> None:
        self._task = None
        self.request = request
        self.deadline = math.inf
        self.seat: Seat | None = None
        self.refusal: OverloadReason | None = None


def turn_away(ticket: Ticket, reason: DropReason) -> None:
    if reason == "overflow":
        ticket.refusal = "evicted"
    elif reason == "expired":
        ticket.refusal = "expired"
    ticket.ring()


class SlowCall:
    """About the 99th percentile of recent call times."""

    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=_CALLS_KEPT)
        self._unseen = 0
        self._seconds = 0.0

    def add(self, seconds: float) -> None:
        self._times.append(seconds)
        self._unseen += 1

    @property
    def seconds(self) -> float:
        if self._unseen * 16 > len(self._times):  # sorting for every call would be slow
            self._unseen = 0
            self._seconds = sorted(self._times)[-1 - len(self._times) // 100]
        return self._seconds


class Performers(Pool):
    may_delay_items = False

    def __init__(
        self, name: str, chain: Chain[Ticket], options: CallOptions, is_auto: bool
    ) -> None:
        super().__init__(name, self._next_ticket, options, is_auto=is_auto)
        self._too_late = self._timeouts_in_a_row = 0
        self.slow_call = SlowCall()
        self._chain = chain
        self._clock = trio.lowlevel.current_clock().current_time

    def _next_ticket(self) -> Any:
        chain = self._chain
        while not chain.sealed:
            ticket = chain.take()
            if ticket is NOTHING:
                chain.listen(self)
                break
            if ticket.deadline == math.inf or self._clock() <= self.latest_start(ticket):
                return ticket
            self._too_late += 1
            ticket.refusal = "deadline"
            ticket.ring()
        return NOTHING

    def notify(self) -> None:
        self.dispatch()  # taking a ticket runs no code of the user's

    def load(self) -> Load:
        load = Load.of(self._chain)
        return attrs.evolve(load, refused=load.refused + self._too_late)

    async def call_throttled(self, handler: Callable[[Any], Any], seat: Seat, request: Any) -> Any:
        assert self.throttle is not None
        seat.deadline = trio.current_effective_deadline()
        if self.throttle.is_engaged:
            return await Caller(handler, None, self, seat).attempts(request)
        try:
            return await call_and_await(handler, request)
        except Exception as error:
            return await Caller(handler, None, self, seat).attempts(request, error)

    def latest_start(self, ticket: Ticket) -> float:
        return ticket.deadline - self.slow_call.seconds

    def _hire(self, seat: Seat) -> None:
        self._resume(seat, NOTHING)

    def _resume(self, seat: Seat, job: Any) -> None:
        if job is NOTHING:
            job = self._next_job(seat)
        if job is RETIRE:
            self._vacate(seat)
        elif job is not NOTHING:
            seat.busy_since = self.now()
            job.seat = seat
            job.ring()

    def release(self, seat: Seat, *, ran: bool, was_cancelled: bool = False) -> None:
        began = seat.busy_since
        assert began is not None
        if ran:  # a cancelled call counts too: it would have taken at least this long
            self.slow_call.add(self.now() - began)
        if self.throttle is not None and (was_cancelled or not ran):
            if ran and self.throttle.is_running(seat) and seat.deadline <= self._clock():
                self._on_timeout(seat)
            self.throttle.forget(seat)
            self.throttle.give_up(seat, Record())
        elif ran:
            self._timeouts_in_a_row = 0
        self._stop_clock(seat, ran)
        self._resume(seat, NOTHING)

    def _on_timeout(self, seat: Seat) -> None:
        """Behind a queue, about one call in a hundred is started too late. That is our doing."""
        self._timeouts_in_a_row += 1
        self.count_failure(seat, "timeout")
        self.failures.items += 1
        if self.throttle is not None and self._timeouts_in_a_row >= _RUN_OF_TIMEOUTS:
            self.throttle.fail(seat, trio.TooSlowError(), Record(), "timeout", None)
