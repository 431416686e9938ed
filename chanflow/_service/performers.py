"""A service's pool. The caller's own task sits in the seat and runs the handler.

That is how its context variables, deadline and cancellation reach the handler, and how
the handler's error reaches nobody else.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import trio

from .._base.calling import call_and_await
from .._base.nothing import NOTHING
from .._chain.keyed import KeyedChain
from .._chain.state import Chain
from .._control.scaling import Load
from .._workers.blame import Record
from .._workers.calls import Caller
from .._workers.options import CallOptions
from .._workers.pool import RETIRE, Pool, Seat
from .margins import Margins
from .tickets import Ticket

_RUN_OF_TIMEOUTS = 3


class Performers(Pool):
    may_delay_items = False

    def __init__(
        self, name: str, chain: Chain[Ticket], options: CallOptions, is_auto: bool
    ) -> None:
        super().__init__(name, self._ticket_for_a_seat, options, is_auto=is_auto)
        self.times_arrivals = self.takes_lists
        self._measured_since = -math.inf
        self.running: set[Ticket] = set()
        self._too_late = self._timeouts_in_a_row = 0
        self._margins = Margins()
        self._chain = chain
        self.keyed = chain if isinstance(chain, KeyedChain) else None
        self._clock = trio.lowlevel.current_clock().current_time
        self._backed_up_since = -math.inf  # when the queue was last empty

    def _ticket_for_a_seat(self) -> Any:
        return self._next_ticket()

    def _next_ticket(self) -> Any:
        chain = self._chain
        while not chain.sealed:
            ticket = chain.take()
            if ticket is NOTHING:
                chain.listen(self)
                break
            if self._is_worth_starting(ticket):
                return ticket
        return NOTHING

    def _is_worth_starting(self, ticket: Ticket) -> bool:
        """For one that has just left the queue. If not, it is turned away."""
        if ticket.has_left:
            return False
        if ticket.deadline == math.inf or not self.is_too_late(ticket, others=self._chain.held):
            return True
        self._too_late += 1
        ticket.refusal = "deadline"
        ticket.ring()
        return False

    def notify(self) -> None:
        self.dispatch()  # taking a ticket runs no code of the user's

    def running_tickets(self) -> Iterable[Ticket]:
        return self.running

    def hurry(self) -> None:
        """No more requests will come."""

    def measure_latency(self) -> None:
        if self.latency is None:
            self.times_arrivals, self._measured_since = True, self.now()
        super().measure_latency()

    def load(self) -> Load:
        load = Load.of(self._chain)
        return attrs.evolve(load, refused=load.refused + self._too_late)

    def _latest_starts(self, ticket: Ticket) -> tuple[float, float]:
        """Under overload, and otherwise."""
        typical, ample = self._margins.of(ticket.label.lane if self.keyed else None)
        return ticket.deadline - ample, ticket.deadline - typical

    def last_start(self, ticket: Ticket) -> float:
        return self._latest_starts(ticket)[1]

    def next_look(self, ticket: Ticket) -> float:
        """When `is_too_late` may next have another answer."""
        early, last = self._latest_starts(ticket)
        return early if self._clock() < early else last

    def is_too_late(self, ticket: Ticket, *, others: int) -> bool:
        """It is overload if others wait, and some have for as long as its whole deadline."""
        now, (early, last) = self._clock(), self._latest_starts(ticket)
        if now < early or now >= last:
            return now >= last
        is_lasting = now - self._backed_up_since > ticket.patience
        return is_lasting and bool(others or self._chain.senders_waiting)

    def on_first_waiting(self) -> None:
        self._backed_up_since = self._clock()

    async def call_throttled(
        self, handler: Callable[[Any], Any], seat: Seat, deadline: float, request: Any
    ) -> Any:
        assert self.throttle is not None
        seat.deadline = min(deadline, trio.current_effective_deadline())
        if self.throttle.is_engaged:
            return await Caller(handler, None, self, seat).attempts(request)
        try:
            return await call_and_await(handler, request)
        except Exception as error:
            return await Caller(handler, None, self, seat).attempts(request, error)

    def _hire(self, seat: Seat) -> None:
        self._resume(seat, NOTHING)

    def _resume(self, seat: Seat, job: Any) -> None:
        if job is NOTHING:
            job = self._next_job(seat)
        if job is RETIRE:
            self._vacate(seat)
        elif job is not NOTHING:
            self._seat(job, seat)

    def _seat(self, ticket: Ticket, seat: Seat) -> None:
        seat.busy_since = self.now()
        seat.arrived = ticket.arrived
        ticket.seat = seat
        ticket.ring()

    def _arrival_of(self, seat: Seat) -> float | None:
        if seat.arrived is None:  # it didn't wait
            return math.inf
        return max(seat.arrived, self._measured_since)

    def withdraw(self, ticket: Ticket) -> None:
        """Its caller has gone, after it was given a seat."""
        assert ticket.seat is not None
        self.release(ticket.seat, ())

    def release(self, seat: Seat, ran: Sequence[Ticket], *, was_cancelled: bool = False) -> None:
        began = seat.busy_since
        assert began is not None
        if ran:
            self._margins.add(self.now() - began, was_cancelled)
            for ticket in ran if self.keyed else ():
                self._margins.credit(ticket.label.lane)
        if self.throttle is not None and (was_cancelled or not ran):
            if ran and self.throttle.is_running(seat) and seat.deadline <= self._clock():
                self._on_timeout(seat)
            self.throttle.forget(seat)
            self.throttle.give_up(seat, Record())
        elif ran:
            self._timeouts_in_a_row = 0
        self._stop_clock(seat, len(ran))
        self._resume(seat, NOTHING)

    def free_place(self, ticket: Ticket) -> None:
        """Let the next request with its key go ahead."""
        if self.keyed is not None:
            self.keyed.leave(ticket.label)

    def _on_timeout(self, seat: Seat) -> None:
        """Behind a queue, about one call in a hundred is started too late. That is our doing."""
        self._timeouts_in_a_row += 1
        self.count_failure(seat, "timeout")
        self.failures.items += 1
        if self.throttle is not None and self._timeouts_in_a_row >= _RUN_OF_TIMEOUTS:
            self.throttle.fail(seat, trio.TooSlowError(), Record(), "timeout", None)
