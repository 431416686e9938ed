"""A service's calls, from arrival to exactly one outcome."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic, TypeVar

import trio
from trio.lowlevel import checkpoint_if_cancelled, enable_ki_protection

from .._base.bell import Bell
from .._base.calling import call_and_await
from .._base.turns import current_turn, require_trio
from .._chain.blocked import react, wait_for_room
from .._chain.errors import ChainAborted, ChainFull
from .._chain.keyed import KeyedChain
from .._chain.labelled import LabelledChain
from .._chain.labels import Label
from .._chain.overflow import Overflow
from .._chain.send import SendChain
from .._control.decisions import Decision
from .._control.steering import Steering
from .._workers.options import CallOptions
from .outcomes import Overloaded, ServiceStatistics
from .performers import Performers, Ticket

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class _Block:
    """The ``async with`` block that opened a service."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery = nursery
        self._host = nursery.parent_task
        self._outer_nurseries = set(self._host.child_nurseries)

    def holds(self, task: trio.lowlevel.Task) -> bool:
        nursery = None
        while task is not self._host:
            nursery = task.parent_nursery
            if nursery is None:
                return False
            task = nursery.parent_task
        return nursery not in self._outer_nurseries


class Service(Generic[Request, Reply]):
    """A running service, made by `open_service`."""

    def __init__(
        self,
        name: str,
        handler: Callable[[Request], Awaitable[Reply]],
        fallback: Callable[[Request], Any] | None,
        chain: LabelledChain[Ticket],
        nursery: trio.Nursery,
        calling: CallOptions,
        is_auto: bool,
    ) -> None:
        self._name = name
        self._handler = handler
        self._fallback = fallback
        self._block = _Block(nursery)
        self._steering = Steering(nursery.start_soon)
        self._chain = chain
        self._keyed = chain if isinstance(chain, KeyedChain) else None
        self._tx: SendChain[Ticket] = SendChain(self._chain)
        self._pool = Performers(name, self._chain, calling, is_auto)
        self._turn = current_turn()
        self._accepting = True
        self._shutting_down = False
        self._calls = self._unfinished = self._fallbacks = 0
        self._outcomes: defaultdict[str, int] = defaultdict(int)
        self._running = 0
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
        self._unfinished += 1
        try:
            if not self._accepting:
                raise self._refusal(accepted=False)
            ticket = Ticket(request)
            self._calls += 1
            outcome, label = "failed", None
            try:
                label = self._chain.label(request)  # type: ignore[arg-type]
                label.item = ticket
                policy = self._chain.offer(ticket, label)
                if ticket.seat is None:
                    await self._wait_for_seat(ticket, label, policy)
                if ticket.seat is not None:
                    self._running += 1
                    handler, was_cancelled = self._handler, False
                    if self._pool.throttle is not None:
                        handler = partial(self._pool.call_throttled, handler, ticket.seat)
                    try:
                        reply: Reply = await self._run(handler, request)
                    except BaseException as error:
                        was_cancelled = not isinstance(error, Exception)
                        raise
                    finally:
                        self._running -= 1
                        self._pool.release(ticket.seat, ran=True, was_cancelled=was_cancelled)
                    outcome = "completed"
                    return reply
                assert ticket.refusal is not None
                outcome = ticket.refusal
            except BaseException as error:
                if not isinstance(error, Exception) or self._shutting_down:
                    outcome = "cancelled"
                raise
            finally:
                self._outcomes[outcome] += 1
                if self._keyed is not None and label is not None:
                    self._keyed.leave(label)
            if self._fallback is None:
                raise Overloaded(ticket.refusal, request, self._name)
            self._fallbacks += 1
            reply = await self._run(self._fallback, request)
            return reply
        finally:
            self._unfinished -= 1
            if not self._accepting:
                self._changed.ring()
            if self._turn.spend():
                await self._turn.pause()

    async def _wait_for_seat(self, ticket: Ticket, label: Label, policy: Overflow | None) -> None:
        """Return with the ticket settled, or raise with nothing of it left in the service."""
        chain = self._chain
        ticket.deadline = trio.current_effective_deadline()
        try:
            if policy is not None and policy.after:
                with trio.move_on_at(self._pool.latest_start(ticket)) as patience:
                    policy = await wait_for_room(self._tx, ticket, label, policy)
                if patience.cancelled_caught:
                    ticket.refusal = "deadline"
                    return
            if policy is not None:
                self._overflow(ticket, label, policy)
            timeless = ticket.deadline == math.inf and chain.options.max_age is None
            while chain.holds(label):
                await (ticket.wait() if timeless else self._wait_in_time(ticket, label))
            await checkpoint_if_cancelled()
            if ticket.seat is None and ticket.refusal is None:
                raise self._refusal()
        except BaseException:
            if chain.holds(label):
                chain.drop([chain.pop(label)], "closed")
            if ticket.seat is not None:
                self._pool.release(ticket.seat, ran=False)
            raise

    async def _wait_in_time(self, ticket: Ticket, label: Label) -> None:
        # The caller keeps its own timer, so it is answered even if every worker is stuck.
        chain = self._chain
        expires = math.inf if chain.options.max_age is None else label.expires
        with trio.move_on_at(min(expires, self._pool.latest_start(ticket))):
            await ticket.wait()
        chain.expire()
        if chain.holds(label) and trio.current_time() >= self._pool.latest_start(ticket):
            chain.drop([chain.pop(label)], "closed")
            ticket.refusal = "deadline"

    def _overflow(self, ticket: Ticket, label: Label, policy: Overflow) -> None:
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
        if self._chain.aborted:
            return self._chain.refusal()
        if accepted:
            return trio.BrokenResourceError(f"service {self._name!r} was shut down in mid-call")
        return trio.ClosedResourceError(f"service {self._name!r} is closed")

    def statistics(self) -> ServiceStatistics:
        """Count the calls by outcome, and describe the queue and the pool."""
        outcomes = self._outcomes
        return ServiceStatistics(
            name=self._name,
            calls=self._calls,
            waiting=self._calls - self._running - sum(outcomes.values()),
            running=self._running,
            completed=outcomes["completed"],
            failed=outcomes["failed"],
            cancelled=outcomes["cancelled"],
            rejected=outcomes["rejected"],
            evicted=outcomes["evicted"],
            expired=outcomes["expired"],
            deadline=outcomes["deadline"],
            fallbacks=self._fallbacks,
            queue=self._chain.statistics(),
            pool=self._pool.statistics(),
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
        self._changed.ring()
