"""The sending end of a chain."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import trio
from trio.lowlevel import checkpoint_if_cancelled, enable_ki_protection, wait_task_rescheduled

from .._base.calling import call_interruptibly
from .._base.checks import check_capacity, check_type
from .._base.nothing import NOTHING
from .._base.turns import require_trio
from .._base.variance import T_contra
from .blocked import react, react_patiently, wait_for_room
from .end import End
from .errors import LASTING_ERRORS, yield_before_raising
from .overflow import Block, Overflow, Redirect, RedirectTarget
from .state import Chain
from .statistics import ChainStatistics
from .threads import ThreadSendChain
from .waiters import Waiter

_SLICEABLE = (list, tuple, range)
_SLICE_LENGTH = 4096  # copied well within one turn


class SendChain(End[Any], trio.abc.SendChannel[T_contra], RedirectTarget):
    """The sending end of a chain, made by `open_chain`.

    Leaving ``with tx:`` or ``async with tx:`` closes it. Leaving by any exception,
    cancellation included, calls `fail`.
    """

    __slots__ = ("_owners",)

    def __init__(self, chain: Chain[Any]) -> None:
        super().__init__(chain)
        self._owners = 0  # chains that redirect to this end
        chain.open_senders += 1

    @enable_ki_protection
    async def send(self, value: T_contra) -> None:
        """Send one item. If the call is cancelled, the item was not sent.

        Raises:
            ChainFull: The chain is full and its policy is `Reject`.
            ChainAborted: The chain has overflowed and its policy is `Abort`.
            trio.BrokenResourceError: Every receiver has closed.
            trio.ClosedResourceError: This end is closed.
        """
        try:
            await checkpoint_if_cancelled()
        except RuntimeError:
            require_trio()
            raise
        chain = self._chain
        buffer = chain.buffer
        if len(buffer) < chain.room and not self._closed:
            buffer.append(value)
        else:
            try:
                if self._closed:
                    raise self._closed_error()
                label = None if chain.plain else chain.label(value)
                policy = chain.offer(value, label, True)
            except Exception as error:
                await yield_before_raising(error)
                raise
            if policy is not None:
                is_patient = policy.after or chain.senders or chain.passes_owed
                if is_patient or chain.stall is None or not chain.stall.holds(chain.delivered):
                    await self._wait(value, label, policy)
                elif type(policy) is Redirect:
                    await react_patiently(chain, value, label, policy)
                else:
                    react(chain, value, label, policy)
                return
        # Turn.spend, inlined: the call would cost a fifth of the whole send.
        turn = self._turn
        turn.calls = calls = turn.calls + 1
        if calls >= self._yield_every or turn.now() > turn.deadline:
            await self._end_turn()

    async def _wait(self, item: T_contra, label: Any, policy: Overflow) -> None:
        chain = self._chain
        reaction = None
        try:
            if chain.plain and type(chain.options.overflow) is Block:
                waiter = Waiter(self, item)
                chain.enqueue_sender(waiter)
                await wait_task_rescheduled(waiter.abort)
            else:
                reaction = await wait_for_room(self, item, label, policy)
        except LASTING_ERRORS as error:
            await yield_before_raising(error)
            raise
        self._turn.restart()
        if reaction is not None:
            await react_patiently(chain, item, label, reaction)

    @enable_ki_protection
    def send_nowait(self, value: T_contra) -> None:
        """Like `send`, but the overflow policy applies at once, and pacing doesn't.

        Raises:
            trio.WouldBlock: The chain is full and its policy is `Block`.
        """
        chain = self._chain
        if self._closed:
            raise self._closed_error()
        if len(chain.buffer) < chain.room:
            chain.buffer.append(value)
            return
        label = chain.label(value)
        policy = chain.offer(value, label, False)
        if policy is not None:
            react(chain, value, label, policy)

    @enable_ki_protection
    async def send_many(self, items: Iterable[T_contra]) -> None:
        """Send each of ``items`` in order. If it raises, it has sent a prefix of them.

        A list, a tuple or a range is copied in bulk; other iterables are read lazily.
        """
        if isinstance(items, _SLICEABLE) and items:
            await self._send_sequence(items)
            return
        require_trio()
        await checkpoint_if_cancelled()
        self._check_open()
        iterator = iter(items)
        while (item := call_interruptibly(next, iterator, NOTHING)) is not NOTHING:
            await self.send(item)
        if self._turn.spend(self._yield_every):
            await self._end_turn()

    async def _send_sequence(self, items: Sequence[T_contra]) -> None:
        chain, sent = self._chain, 0
        while sent < len(items):
            # One ordinary send does the checks, the waiting and the turn for each slice.
            await self.send(items[sent])
            sent += 1
            if not self._closed and chain.room:
                fits = int(min(_SLICE_LENGTH, max(0, chain.capacity - len(chain.buffer))))
                sent += chain.extend(items[sent : sent + fits])

    def _offer(self, item: T_contra) -> tuple[Any, Any]:
        """For `select`: None if it was sent, or else NOTHING, and the item's label."""
        chain = self._chain
        if self._closed:
            raise self._closed_error()
        if len(chain.buffer) < chain.room:
            chain.buffer.append(item)
            return None, None
        label = chain.label(item)
        return None if chain.offer(item, label) is None else NOTHING, label

    def _send_ready(self, items: list[Any]) -> None:
        """Send, and take out of ``items``, those at its front that need no wait."""
        if not self._closed:
            del items[: self._chain.extend(items)]

    @enable_ki_protection
    def resize(self, capacity: float) -> None:
        """Change the chain's capacity. Shrinking drops nothing."""
        check_capacity("capacity", capacity)
        self._check_open()
        chain = self._chain
        if chain.gate is not None:
            check_paceable(chain, capacity)
        chain.close_shortcuts()
        chain.capacity = capacity
        chain.settle()

    @enable_ki_protection
    def clone(self) -> Self:
        """Make another send end. The chain ends when all of them are closed."""
        self._check_open()
        return type(self)(self._chain)

    def clone_for_thread(self) -> ThreadSendChain[T_contra]:
        """Make a send end for use in another thread. Call this in trio."""
        return ThreadSendChain(self)

    def close(self) -> None:
        """Close this end. Closing it again does nothing."""
        self._leave(None)

    def fail(self, error: BaseException) -> None:
        """Close this end, so that receivers finish with `SenderFailed`.

        They still get all that is buffered, and all that other senders send. The first
        error becomes the cause. On an end that is already closed, this does nothing.
        """
        check_type("error", error, BaseException, "an exception")
        self._leave(error)

    @enable_ki_protection
    def _leave(self, error: BaseException | None) -> None:
        if self._closed:
            return
        chain = self._chain
        self._record(error)
        self._mark_closed()
        chain.open_senders -= 1
        if chain.open_senders:
            chain.settle()
        else:
            chain.seal()

    def _record(self, error: BaseException | None) -> None:
        if self._chain.failure is None and not (self._closed or self._chain.sealed):
            self._chain.failure = error

    def statistics(self) -> ChainStatistics:
        """Describe the whole chain."""
        return self._chain.statistics()

    def _dequeue(self, waiter: Waiter) -> None:
        self._chain.dequeue_sender(waiter)

    def _is_closed(self) -> bool:
        return self._closed

    def _adopt(self) -> None:
        self._check_open()
        self._owners += 1

    def _disown(self, failure: BaseException | None) -> None:
        self._record(failure)
        self._owners -= 1
        if not self._owners:
            self.close()


def check_paceable(chain: object, capacity: float) -> None:
    if not 0 < capacity < float("inf"):
        raise ValueError(
            f"pacing follows the fill level, so {chain} needs a finite capacity above 0, "
            f"got {capacity}"
        )
