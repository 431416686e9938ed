"""``coalesce``: requests with equal keys share one *flight* through the service.

A flight has a task of its own, which queues and calls as a caller would.
"""

import math
from collections.abc import Awaitable, Callable, Hashable
from contextvars import ContextVar
from typing import Any

import trio
from trio.lowlevel import checkpoint_if_cancelled, enable_ki_protection

from .._base.calling import call_interruptibly
from .._base.mistakes import check_not_awaitable
from .._base.nothing import NOTHING
from .block import Block
from .tickets import Ticket

_STUCK_SECONDS = 60  # or a call that hangs would keep its key for as long as callers overlap


class _Flight(Ticket):
    def __init__(self, request: Any) -> None:
        super().__init__(request)
        self.passengers: dict[_Passenger, None] = {}
        self.began = trio.current_time()
        self.is_stuck = False
        self.scope = trio.CancelScope()

    @property
    def is_boarding(self) -> bool:
        return bool(self.passengers) and not (self.refusal or self.is_stuck)

    def is_awaited_by(self, other: _Flight) -> bool:
        seen, unseen = set(), [self]
        while unseen:
            if (flight := unseen.pop()) is other:
                return True
            seen.add(flight)
            unseen += {each.owner for each in flight.passengers if each.owner} - seen
        return False

    @property
    def callers(self) -> int:
        return len(self.passengers)


_current = ContextVar[_Flight]("chanflow flight")


class _Passenger(Ticket):
    def __init__(self, flight: _Flight) -> None:
        super().__init__(None)
        self._flight = flight
        self.owner = _current.get(None)  # the flight whose handler is calling
        flight.passengers[self] = None

    def leave(self) -> None:
        flight = self._flight
        flight.passengers.pop(self, None)
        if not flight.passengers:
            flight.scope.cancel()
        elif self.reply is NOTHING and flight.seat is not None:
            flight.is_stuck = trio.current_time() - flight.began > _STUCK_SECONDS


class Flights:
    def __init__(
        self,
        key: Callable[[Any], Hashable],
        serve: Callable[[Ticket], Awaitable[Any]],
        block: Block,
    ) -> None:
        self._key = key
        self._serve = serve
        self._block = block
        self._by_key: dict[Hashable, _Flight] = {}

    async def join(self, ticket: Ticket) -> Any:
        """Return the reply, or else give ``ticket`` a refusal."""
        check_not_awaitable(key := call_interruptibly(self._key, ticket.request))
        flight = self._by_key.get(key)
        if flight is None or not flight.is_boarding:
            flight = self._by_key[key] = _Flight(ticket.request)
            flight.deadline = -math.inf
            self._block.start(self._fly, key, flight)
        elif (owner := _current.get(None)) is not None and owner.is_awaited_by(flight):
            raise RuntimeError(
                "a handler has called for a request whose shared call is waiting for that handler, "
                "so neither could end; break the cycle, or give the two different coalesce keys"
            )
        if flight.deadline < math.inf:  # asking costs as much as the rest of the call
            flight.deadline = max(flight.deadline, trio.current_effective_deadline())
        passenger = _Passenger(flight)
        try:
            await passenger.wait()
        finally:
            passenger.leave()
        ticket.refusal, ticket.has_waited = flight.refusal, True
        return passenger.unwrap()

    @enable_ki_protection
    async def _fly(self, key: Hashable, flight: _Flight) -> None:
        reply, error = NOTHING, None
        _current.set(flight)
        try:
            with flight.scope:
                await checkpoint_if_cancelled()
                reply = await self._serve(flight)
        except Exception as caught:
            error = caught
        finally:
            if self._by_key.get(key) is flight:
                del self._by_key[key]
            for passenger in flight.passengers:
                if reply is NOTHING:
                    passenger.fail(self._block.shut_down_error() if error is None else error)
                else:
                    passenger.answer(reply)
