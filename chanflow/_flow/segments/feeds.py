"""Where a fused segment gets its next run of items."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import trio

from ..._chain.receive import ReceiveChain
from ..._select.selector import Selector
from ..failures import StageFailed
from ..meters import Meter
from ..statistics import Progress
from .base import Shared
from .closing import close_iterator, close_unread


class Feed(ABC):
    is_source = True
    lazy = False  # items count as read only when they are iterated
    interruptible = False  # `stop` may leave part of a run of items behind
    instant = False  # iterating it runs no code of the user's

    def __init__(self, name: str) -> None:
        self.meter = Meter(name)

    @abstractmethod
    async def read(self, slow: bool) -> Iterable[Any] | None:
        """Return None at the end. If the reader is ``slow``, don't take far ahead of it."""

    async def close(self, shared: Shared) -> None:  # noqa: B027
        pass

    def progress(self) -> Progress | None:
        return None


def progress_through(iterable: object, done: int) -> Progress | None:
    try:
        return Progress(done, len(iterable), "items") if isinstance(iterable, Sized) else None
    except OverflowError:  # a vast range
        return None


class IteratorFeed(Feed):
    lazy = interruptible = True

    def __init__(self, iterable: Iterable[Any]) -> None:
        super().__init__("source")
        self.instant = type(iterable) in (list, tuple, range)
        self._iterable = iterable
        self._iterator: Iterator[Any] | None = None

    async def read(self, slow: bool) -> Iterable[Any] | None:
        if self._iterator is not None:
            return None
        self._iterator = iter(self._iterable)
        return self._iterator

    async def close(self, shared: Shared) -> None:
        if self._iterator is None:
            close_unread(self._iterable, shared)
        else:
            close_iterator(self._iterator, shared)

    def progress(self) -> Progress | None:
        return progress_through(self._iterable, self.meter.produced)


class ChainFeed(Feed):
    """The user's own chain. What stays in it still obeys its order and its age limit."""

    def __init__(self, rx: ReceiveChain[Any], capacity: int) -> None:
        super().__init__("source")
        self._rx = rx
        self._capacity = capacity

    async def read(self, slow: bool) -> Iterable[Any] | None:
        try:
            return await self._rx.receive_many(1 if slow else self._capacity)
        except trio.EndOfChannel:
            return None

    async def close(self, shared: Shared) -> None:
        self._rx.close()


class LinkFeed(ChainFeed):
    is_source = False

    def __init__(self, rx: ReceiveChain[Any], capacity: int, is_buffer: bool) -> None:
        super().__init__(rx, capacity)
        self._is_buffer = is_buffer

    async def read(self, slow: bool) -> Iterable[Any] | None:
        try:
            return await super().read(slow and self._is_buffer)
        except Exception as ending:
            raise StageFailed.upstream(ending) from None

    async def close(self, shared: Shared) -> None:
        """The segment closes its links, once it has cancelled their senders."""


class MergeFeed(Feed):
    is_source = False

    def __init__(self, budget: int) -> None:
        super().__init__("merge")
        self.selector: Selector[int, Any] = Selector(budget=budget)

    async def read(self, slow: bool) -> Iterable[Any] | None:
        await trio.lowlevel.checkpoint()  # so that a busy input has refilled by its next turn
        try:
            return (await self.selector.receive_turn())[1]
        except trio.EndOfChannel:
            return None
        except Exception as ending:
            raise StageFailed.upstream(ending) from None
