"""The pool of a service with ``batch``. Each call has a task of its own, as it is no one caller's.

Only one batch forms at a time, so that idle seats don't each take a request.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

import trio
from trio.lowlevel import checkpoint_if_cancelled, enable_ki_protection

from .._base.bell import Bell
from .._base.calling import call_and_await
from .._base.nothing import NOTHING
from .._chain.state import Chain
from .._workers.options import CallOptions
from .._workers.pool import Seat
from .block import Block
from .performers import Performers
from .tickets import Ticket, is_asleep

_NOT_LISTS = (str, bytes, Mapping, Set)


class _Batch(Bell):
    def __init__(self, seat: Seat) -> None:
        super().__init__()
        self.seat = seat
        self.tickets: dict[Ticket, None] = {}  # of the callers that are still there
        self.called: list[Ticket] = []  # those that the handler was given
        self.due = math.inf
        self.scope = trio.CancelScope()


class Batchers(Performers):
    takes_lists = True

    def __init__(
        self,
        name: str,
        chain: Chain[Ticket],
        options: CallOptions,
        is_auto: bool,
        handler: Callable[[list[Any]], Any],
        block: Block,
        size: int,
        within: float,
    ) -> None:
        super().__init__(name, chain, options, is_auto)
        self._handler = handler
        self._block = block
        self._most = size
        self._within = min(within, chain.options.max_age or math.inf)
        self._forming: _Batch | None = None
        self._batches: dict[Seat, _Batch] = {}

    def _ticket_for_a_seat(self) -> Any:
        return NOTHING if self._forming else self._next_ticket()

    def wants_item(self) -> bool:
        return self._forming is not None or bool(self._idle)

    def hand(self, item: Any) -> None:
        if self._forming is None:
            super().hand(item)
        else:
            self._add(self._forming, item)

    def notify(self) -> None:
        self._fill()
        self.dispatch()

    def _seat(self, ticket: Ticket, seat: Seat) -> None:
        self._forming = self._batches[seat] = batch = _Batch(seat)
        waited = 0.0 if ticket.arrived is None else self.now() - ticket.arrived
        batch.due = self._clock() + self._within - waited
        self._add(batch, ticket)
        self._fill()
        self._block.start(self._perform, batch)

    def _fill(self) -> None:
        while (batch := self._forming) and (ticket := self._next_ticket()) is not NOTHING:
            self._add(batch, ticket)
            if self._forming is batch and self.keyed is None:
                more: list[Ticket] = []
                self._chain.take_more(more, self._most - len(batch.tickets) - 1)
                for ticket in more:
                    if ticket.deadline == math.inf and not ticket.has_left:  # `_add`, inlined
                        batch.tickets[ticket] = None
                        ticket.seat = batch.seat
                    elif self._is_worth_starting(ticket):
                        self._add(batch, ticket)

    def _add(self, batch: _Batch, ticket: Ticket) -> None:
        batch.tickets[ticket] = None
        ticket.seat = batch.seat
        if len(batch.tickets) == self._most:
            self._forming = None
            batch.ring()
        elif self._within and ticket.deadline < math.inf:
            # It waits for company for at most half of what even a slow call would leave over.
            due = (self._clock() + ticket.deadline - self._margins.slowest) / 2
            if due < batch.due:
                batch.due = due
                batch.ring()

    def hurry(self) -> None:
        self._within = 0
        if self._forming is not None:
            self._forming.due = -math.inf
            self._forming.ring()

    def running_tickets(self) -> Iterable[Ticket]:
        batches = self._batches.values()
        return (each for batch in batches for each in batch.called if each in batch.tickets)

    def _arrival_of(self, seat: Seat) -> None:
        """`_call` adds each request's own wait."""

    def withdraw(self, ticket: Ticket) -> None:
        batch = None if ticket.seat is None else self._batches.get(ticket.seat)
        if batch is not None and ticket in batch.tickets:
            del batch.tickets[ticket]
            if not batch.tickets:
                batch.scope.cancel()
                self._close(batch)

    def free_place(self, ticket: Ticket) -> None:
        """A request counts for its key while the handler has it, even if its caller has left."""
        batch = self._batches.get(ticket.seat) if self.keyed and ticket.seat else None
        if batch is None or ticket not in batch.called:
            super().free_place(ticket)

    def _close(self, batch: _Batch) -> None:
        if self._forming is batch:
            self._forming = None
            self.dispatch()

    @enable_ki_protection
    async def _perform(self, batch: _Batch) -> None:
        seat, error, was_cancelled = batch.seat, None, True
        try:
            with batch.scope:
                while self._forming is batch and self._clock() < batch.due:
                    with trio.move_on_at(batch.due):
                        await batch.wait()
                await checkpoint_if_cancelled()
                self._close(batch)
                seat.busy_since = self.now()
                if self.throttle is None:
                    await self._call(batch)
                else:
                    deadline = max(ticket.deadline for ticket in batch.tickets)
                    await self.call_throttled(self._call, seat, deadline, batch)
                was_cancelled = False
        except Exception as caught:
            error, was_cancelled = caught, False
        finally:
            self._finish(batch, error, was_cancelled)

    def _finish(self, batch: _Batch, error: Exception | None, was_cancelled: bool) -> None:
        del self._batches[batch.seat]
        self._close(batch)
        for ticket in batch.tickets:
            if ticket.reply is NOTHING:
                ticket.fail(self._block.shut_down_error() if error is None else error)
        for ticket in batch.called if self.keyed else ():
            self.free_place(ticket)
        if batch.seat.busy_since is None:
            batch.seat.busy_since = self.now()
        self.release(batch.seat, batch.called, was_cancelled=was_cancelled)

    async def _call(self, batch: _Batch) -> None:
        # A caller that is between two waits may have been cancelled, and not know it yet.
        while len(tickets := list(filter(is_asleep, batch.tickets))) < len(batch.tickets):
            if all(is_asleep(each) or each.has_left for each in batch.tickets):
                break
            await trio.lowlevel.checkpoint()
        earlier = batch.called
        batch.called = tickets
        for ticket in set(earlier).difference(tickets):
            self.free_place(ticket)
        if not tickets:
            return
        if self.latency is not None and not earlier:
            now = self.now()
            self.latency.waits.add_all([now - (each.arrived or 0.0) for each in tickets])
        replies = await call_and_await(self._handler, [ticket.request for ticket in tickets])
        for ticket, reply in zip(tickets, self._checked(replies, len(tickets)), strict=True):
            if isinstance(reply, Exception):
                ticket.fail(reply)
            else:
                ticket.answer(reply)

    def _checked(self, replies: Any, count: int) -> Sequence[Any]:
        if not hasattr(replies, "__len__") or isinstance(replies, _NOT_LISTS):
            raise TypeError(
                f"the handler of service {self.name!r} has batch=, so it must return a list with a "
                f"reply for each request, got {type(replies).__name__}"
            )
        if len(replies) != count:
            raise ValueError(
                f"the handler of service {self.name!r} returned {len(replies)} replies for {count} "
                "requests; return one for each, in order, and an exception for one that has failed"
            )
        return list(replies)
