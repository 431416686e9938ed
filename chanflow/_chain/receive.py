"""The receiving end of a chain."""

from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Self

import trio
from trio.lowlevel import checkpoint_if_cancelled, enable_ki_protection, wait_task_rescheduled

from .._base.checks import check_count
from .._base.nothing import NOTHING
from .._base.raising import raise_as_is
from .._base.turns import require_trio
from .._base.variance import T_co
from .end import End
from .errors import yield_before_raising
from .state import Chain
from .statistics import ChainStatistics
from .threads import ThreadReceiveChain
from .waiters import Waiter


def _receive_method[Item](
    iterating: bool,
) -> Callable[[Receiver[Item]], Coroutine[Any, Any, Item]]:
    """Build ``receive`` or ``__anext__``. If one awaited the other, it would be a third slower."""

    @enable_ki_protection
    async def receive(self: Receiver[Item]) -> Item:
        """Receive one item. If the call is cancelled, it took nothing.

        Raises:
            trio.EndOfChannel: Every sender has closed, and the buffer is empty.
            SenderFailed: The same, but a sender failed.
            ChainAborted: The chain has overflowed and its policy is `Abort`.
            trio.ClosedResourceError: This end is closed.
        """
        try:
            await checkpoint_if_cancelled()
        except RuntimeError:
            require_trio()
            raise
        chain = self._chain
        buffer = chain.buffer
        item: Item
        if chain.quick and buffer and not self._closed:
            item = buffer.popleft()
            chain.delivered += 1
        else:
            try:
                if self._closed:
                    raise self._closed_error()
                item = chain.take(True)
                if item is NOTHING:
                    return await self._wait()
            except Exception as error:
                await yield_before_raising(error)
                explained = self._explain(error)
                if iterating and isinstance(explained, trio.EndOfChannel):
                    raise StopAsyncIteration from None
                raise_as_is(explained)
        # Turn.spend, inlined: the call would cost a fifth of the whole receive.
        turn = self._turn
        turn.calls = calls = turn.calls + 1
        if calls >= self._yield_every or turn.now() > turn.deadline:
            await self._end_turn()
        return item

    return receive


class Receiver(End[T_co], trio.abc.ReceiveChannel[T_co]):
    """What a `ReceiveChain` and a `Run` have in common. `select` and `Selector` take either."""

    __slots__ = ()

    def __init__(self, chain: Chain[Any]) -> None:
        super().__init__(chain)
        chain.open_receivers += 1

    receive = _receive_method(iterating=False)
    """Receive one item, as `trio.abc.ReceiveChannel.receive` does, or raise `SenderFailed`."""

    __anext__ = _receive_method(iterating=True)

    async def _wait(self) -> T_co:
        waiter = Waiter(self)
        self._chain.enqueue_receiver(waiter)
        item: T_co = await wait_task_rescheduled(waiter.abort)
        self._turn.restart()
        return item

    def _explain(self, error: Exception) -> BaseException:
        """What the caller gets for an error from the chain."""
        return error

    def _strict_chains(self) -> tuple[Chain[Any], ...]:
        """The chains that a reader of this end must not read ahead of."""
        return (self._chain,) if self._chain.options.is_strict else ()

    def _unpack(self, item: Any) -> T_co:
        """What a caller gets for an item that `_poll` or a hand-off gave it."""
        return item  # type: ignore[no-any-return]

    def _check_can_share(self, reader: str) -> None:
        """Refuse a reader that passes items on before it has finished with them."""

    def _wind_down(self) -> None:
        """Stop receiving, but only after what the chain has accepted if no other end would."""
        if self._chain.open_receivers == 1 and not self._closed:
            self._chain.seal()
        else:
            self.close()

    @enable_ki_protection
    def _ready_items(self, first: Any) -> Iterator[T_co]:
        """Yield ``first``, then what is buffered, taking each item only when it is asked for."""
        chain = self._chain
        buffer = chain.buffer
        chain.expect_receiver()
        yield first
        while buffer and not self._closed:
            if chain.quick:
                chain.delivered += 1
                yield buffer.popleft()
            elif (item := chain.take(or_end=False)) is not NOTHING:
                chain.expect_receiver()
                yield item

    def _has_ended(self) -> bool:
        return self._closed or (self._chain.sealed and not self._chain.buffer)

    def _poll_quickly(self) -> T_co:
        """Return the next item if the shortcut is open, or else NOTHING. It never raises."""
        chain = self._chain
        item: T_co = NOTHING
        if chain.quick and chain.buffer and not self._closed:
            item = chain.buffer.popleft()
            chain.delivered += 1
        return item

    def _poll(self) -> T_co:
        """Return the next item or NOTHING, or raise what `receive` would."""
        chain = self._chain
        item: T_co
        if chain.quick and chain.buffer and not self._closed:  # `_poll_quickly`, inlined
            item = chain.buffer.popleft()
            chain.delivered += 1
            return item
        try:
            if self._closed:
                raise self._closed_error()
            item = chain.take()
        except Exception as error:
            raise_as_is(self._explain(error))
        return item

    @enable_ki_protection
    def receive_nowait(self) -> T_co:
        """Like `receive`, but raise `trio.WouldBlock` rather than wait."""
        item = self._poll()
        if item is NOTHING:
            raise trio.WouldBlock(f"{self._chain} is empty")
        return item

    @enable_ki_protection
    async def receive_many(self, max_items: int) -> list[T_co]:
        """Wait for one item, and return it with what else is buffered, up to ``max_items``.

        If the call is cancelled, it took nothing. It raises what `receive` does.
        """
        check_count("max_items", max_items)
        items = [await self.receive()]
        if not self._closed:
            self._chain.take_more(items, max_items - 1)
        return items

    @enable_ki_protection
    def close(self) -> None:
        """Close this end. If it is the last one, what is buffered is dropped as "closed"."""
        if self._closed:
            return
        chain = self._chain
        self._mark_closed()
        chain.notify_listeners()
        chain.open_receivers -= 1
        if not chain.open_receivers:
            try:
                chain.discard_all("closed")
            finally:
                chain.on_deserted()

    def _dequeue(self, waiter: Waiter) -> None:
        del self._chain.receivers[waiter]


class ReceiveChain(Receiver[T_co]):
    """The receiving end of a chain, made by `open_chain`.

    ``async for`` takes its items until it ends. ``with`` and ``async with`` close it.
    """

    __slots__ = ()

    @enable_ki_protection
    def clone(self) -> Self:
        """Make another receive end. Each item goes to just one of them."""
        self._check_open()
        return type(self)(self._chain)

    def clone_for_thread(self) -> ThreadReceiveChain[T_co]:
        """Make a receive end for use in another thread. Call this in trio."""
        return ThreadReceiveChain(self)

    def statistics(self) -> ChainStatistics:
        """Describe the whole chain."""
        return self._chain.statistics()
