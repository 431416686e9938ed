"""A service's calls, from arrival to exactly one outcome."""

import math
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Any, get_args

import trio
from trio.lowlevel import checkpoint_if_cancelled, enable_ki_protection

from .._base.bell import Bell
from .._base.calling import call_and_await
from .._base.nothing import NOTHING
from .._base.turns import current_turn, require_trio
from .._chain.blocked import react, wait_for_room
from .._chain.errors import ChainAborted, ChainFull
from .._chain.labelled import LabelledChain
from .._chain.overflow import Overflow
from .._chain.removable import RemovableChain
from .._chain.send import SendChain
from .._control.decisions import Decision
from .._control.steering import Steering
from .._workers.pool import Seat
from .block import Block
from .flights import Flights
from .outcomes import Overloaded, OverloadReason, ServiceStatistics
from .performers import Performers
from .tickets import Ticket

type Queue = LabelledChain[Ticket] | RemovableChain[Ticket]

_OUTCOMES = ("completed", "failed", "cancelled", *get_args(OverloadReason))


class Service[Request, Reply]:
    """A running service, made by `open_service`."""

    def __init__(
        self,
        handler: Callable[..., Any],
        fallback: Callable[[Request], Any] | None,
        coalesce: Callable[[Request], Hashable] | None,
        chain: Queue,
        pool: Performers,
        block: Block,
    ) -> None:
        self._name = pool.name
        self._handler = handler
        self._fallback = fallback
        self._block = block
        self._steering = Steering(block.nursery.start_soon)
        self._chain = chain
        self._max_age = chain.options.max_age or math.inf
        self._needs_labels = isinstance(chain, LabelledChain)
        self._tx: SendChain[Ticket] = SendChain(self._chain)
        self._pool = pool
        self._flights = None if coalesce is None else Flights(coalesce, self._serve, block)
        self._turn = current_turn()
        self._accepting = True
        self._shutting_down = False
        self._calls = self._unfinished = self._fallbacks = 0
        self._outcomes = dict.fromkeys(_OUTCOMES, 0)
        self._scopes: set[trio.CancelScope] = set()  # of the handlers and fallbacks in progress
        self._changed = Bell()

    def __repr__(self) -> str:
        return f"<Service {self._name!r}: {self._pool.size} workers, {self._tx!r}>"

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """What the controller has lately done to the pool."""
        return self._steering.decisions

    @enable_ki_protection
    async def call(self, request: Request) -> Reply:
        """Return the handler's reply to ``request``, or else the fallback's.

        Raises:
            Overloaded: The request was turned away, and there is no fallback.
            ChainAborted: The queue overflowed, and its policy is `Abort`.
            trio.ClosedResourceError: The service's block has been left.
            trio.BrokenResourceError: The block failed or was cancelled during the call.
        """
        try:
            await checkpoint_if_cancelled()
        except RuntimeError:
            require_trio()
            raise
        ticket = Ticket(request)
        self._unfinished += 1
        try:
            if not self._accepting:
                raise self._refusal(accepted=False)
            self._calls += 1
            outcome = "failed"
            try:
                flights = self._flights
                reply: Reply = await (flights.join(ticket) if flights else self._serve(ticket))
                if ticket.refusal is None:
                    outcome = "completed"
                    return reply
                outcome = ticket.refusal
            except BaseException as error:
                if not isinstance(error, Exception) or self._is_from_shutdown(error):
                    outcome = "cancelled"
                raise
            finally:
                self._outcomes[outcome] += 1
            if self._fallback is None:
                raise Overloaded(ticket.refusal, request, self._name)
            self._fallbacks += 1
            reply = await self._run(self._fallback, request)
            return reply
        finally:
            self._unfinished -= 1
            if not self._accepting:
                self._changed.ring()
            if not ticket.has_waited and self._turn.spend():
                await self._turn.pause()

    async def _serve(self, ticket: Ticket) -> Any:
        """Return the reply, or else give the ticket a refusal."""
        chain, pool = self._chain, self._pool
        label: Any = ticket
        if self._needs_labels:
            ticket.label = label = chain.label(ticket.request)
            label.item = ticket
        try:
            if pool.takes_lists:  # a batch that is forming has to know
                self._note_arrival(ticket)
            policy = chain.offer(ticket, label)
            try:
                if ticket.seat is None:
                    if not pool.takes_lists:
                        self._note_arrival(ticket)
                    if chain.held == (policy is None) and not chain.senders_waiting:
                        pool.on_first_waiting()
                    if policy is None and ticket.deadline == self._max_age == math.inf:
                        await ticket.wait()
                    else:
                        await self._wait_within_limits(ticket, label, policy)
                    if ticket.reply is NOTHING:
                        await checkpoint_if_cancelled()
                    elif ticket.error is None:  # `unwrap`, inlined
                        return ticket.reply
                    if ticket.refusal is not None:
                        return None
                if (seat := ticket.seat) is None:
                    raise self._refusal()
                if pool.takes_lists:
                    if ticket.reply is NOTHING:
                        ticket.alarm = math.inf
                        await ticket.wait()
                    return ticket.unwrap()
            except BaseException:
                if chain.holds(label):
                    chain.drop([chain.pop(label)], "closed")
                if ticket.seat is not None:
                    pool.withdraw(ticket)
                raise
            return await self._perform(ticket, seat)
        finally:
            if label is not ticket:
                label.item = None  # or the two would wait for the garbage collector
                pool.free_place(ticket)

    async def _perform(self, ticket: Ticket, seat: Seat) -> Any:
        pool, handler, was_cancelled = self._pool, self._handler, False
        pool.running.add(ticket)
        if pool.throttle is not None:
            handler = partial(pool.call_throttled, handler, seat, ticket.deadline)
        try:
            return await self._run(handler, ticket.request)
        except BaseException as error:
            was_cancelled = not isinstance(error, Exception)
            raise
        finally:
            pool.running.remove(ticket)
            pool.release(seat, (ticket,), was_cancelled=was_cancelled)

    def _is_from_shutdown(self, error: Exception) -> bool:
        """A shared call may hear of it before the service does."""
        is_ending = isinstance(
            error, trio.BrokenResourceError | trio.ClosedResourceError | ChainAborted
        )
        return (is_ending and self._shutting_down) or self._block.has_raised(error)

    def _note_arrival(self, ticket: Ticket) -> None:
        if self._flights is None:  # a flight has the latest of its callers' deadlines
            ticket.deadline = trio.current_effective_deadline()
        if ticket.deadline < math.inf:
            ticket.patience = ticket.deadline - trio.current_time()
        ticket.arrived = self._turn.now() if self._pool.times_arrivals else -math.inf

    async def _wait_within_limits(
        self, ticket: Ticket, label: Any, policy: Overflow | None
    ) -> None:
        if policy is not None and policy.after:
            policy = await self._wait_for_room(ticket, label, policy)
        if policy is not None:
            self._overflow(ticket, label, policy)
        while self._chain.holds(label):
            await self._wait_in_time(ticket, label)

    async def _wait_for_room(self, ticket: Ticket, label: Any, policy: Overflow) -> Overflow | None:
        pool, chain = self._pool, self._chain
        while True:
            with trio.move_on_at(pool.last_start(ticket)):
                return await wait_for_room(self._tx, ticket, label, policy)
            if pool.is_too_late(ticket, others=0):  # or else its flight has a later deadline now
                ticket.refusal = "deadline"
                return None
            if (obstacle := chain.offer(ticket, label)) is None:
                return None
            policy = obstacle

    async def _wait_in_time(self, ticket: Ticket, label: Any) -> None:
        # The caller keeps its own timer, so it is answered even if every worker is stuck.
        chain, pool = self._chain, self._pool
        expires = label.expires if self._max_age < math.inf else math.inf
        ticket.alarm = min(expires, pool.next_look(ticket))
        with trio.move_on_at(ticket.alarm):
            await ticket.wait()
        chain.expire()
        if chain.holds(label) and pool.is_too_late(ticket, others=chain.held - 1):
            chain.drop([chain.pop(label)], "closed")
            ticket.refusal = "deadline"

    def _overflow(self, ticket: Ticket, label: Any, policy: Overflow) -> None:
        try:
            react(self._chain, ticket, label, policy)
        except ChainFull:
            ticket.refusal = "rejected"
        except ChainAborted:
            self._stop_accepting()
            raise ChainAborted(str(self._chain.refusal()), ticket.request) from None
        if ticket.refusal == "evicted":
            ticket.refusal = "rejected"  # it never had a place

    def _run(self, fn: Callable[[Request], Any], request: Request) -> Awaitable[Any]:
        """Run user code in the caller's task, such that the service can still stop it."""
        if self._shutting_down:
            raise self._refusal()
        if self._block.holds(trio.lowlevel.current_task()):
            return call_and_await(fn, request)  # cancelled with the block, so needs no scope
        return self._run_for_outsider(fn, request)

    async def _run_for_outsider(self, fn: Callable[[Request], Any], request: Request) -> Any:
        with trio.CancelScope() as scope:
            self._scopes.add(scope)
            try:
                return await call_and_await(fn, request)
            finally:
                self._scopes.remove(scope)
        raise self._refusal()

    def _refusal(self, accepted: bool = True) -> Exception:
        if accepted or self._chain.aborted:
            return self._block.shut_down_error()
        return trio.ClosedResourceError(f"service {self._name!r} is closed")

    def measure_latency(self) -> None:
        """From now on, keep the histograms in `PoolStatistics`. ``observe`` calls it."""
        self._pool.measure_latency()

    def statistics(self) -> ServiceStatistics:
        """Count the calls by outcome, and describe the queue and the pool."""
        outcomes = self._outcomes
        running = sum(ticket.callers for ticket in self._pool.running_tickets())
        return ServiceStatistics(
            name=self._name,
            calls=self._calls,
            waiting=self._calls - running - sum(outcomes.values()),
            running=running,
            fallbacks=self._fallbacks,
            queue=self._chain.statistics(),
            pool=self._pool.statistics(),
            **outcomes,
        )

    async def _supervise(self) -> None:
        """Wait until the service drains, aborts or is cancelled. Then end all that is left."""
        try:
            while (self._accepting or self._unfinished) and not self._chain.aborted:
                await self._changed.wait()
        finally:
            self._shut_down()
            self._block.nursery.cancel_scope.cancel()
            with trio.CancelScope(shield=True):
                while self._unfinished:
                    await self._changed.wait()

    def _shut_down(self) -> None:
        self._accepting = False
        self._shutting_down = True
        self._chain.discard_all("closed")
        self._tx.close()
        for scope in list(self._scopes):
            scope.cancel()

    def _stop_accepting(self) -> None:
        self._accepting = False
        self._pool.hurry()
        self._changed.ring()
