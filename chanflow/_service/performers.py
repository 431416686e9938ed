"""A service's pool. The caller's own task sits in the seat and runs the handler.

That is how its context variables, deadline and cancellation reach the handler, and how
the handler's error reaches nobody else.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

from .._base.bell import Bell
from .._base.nothing import NOTHING
from .._chain.state import Chain
from .._workers.pool import RETIRE, Pool, Seat
from .outcomes import OverloadReason

_CALLS_KEPT = 256


class Ticket(Bell):
    """One call on its way to a seat. It is settled by a ``seat`` or by a ``refusal``."""

    __slots__ = ("deadline", "refusal", "request", "seat")

    def __init__(self, request: Any) -> None:
        self._task = None
        self.request = request
        self.deadline = math.inf
        self.seat: Seat | None = None
        self.refusal: OverloadReason | None = None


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
    def __init__(self, name: str, chain: Chain[Ticket], clock: Callable[[], float]) -> None:
        super().__init__(name, self._next_ticket)
        self.slow_call = SlowCall()
        self._chain = chain
        self._clock = clock

    def _next_ticket(self) -> Any:
        chain = self._chain
        while not chain.sealed:
            ticket = chain.take()
            if ticket is NOTHING:
                chain.listen(self)
                break
            if ticket.deadline == math.inf or self._clock() <= self.latest_start(ticket):
                return ticket
            ticket.refusal = "deadline"
            ticket.ring()
        return NOTHING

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

    def release(self, seat: Seat, ran: bool) -> None:
        began = seat.busy_since
        assert began is not None
        if ran:  # a cancelled call counts too: it would have taken at least this long
            self.slow_call.add(self.now() - began)
        self._stop_clock(seat, ran)
        self._resume(seat, NOTHING)
