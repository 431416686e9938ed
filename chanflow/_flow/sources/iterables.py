"""Iterables and async iterables as sources."""

from collections.abc import AsyncIterator, Callable, Iterator
from itertools import islice
from typing import Any

import trio

from ..._base.iterating import close_unread
from ..._base.kinds import is_async
from ..statistics import Progress
from ..tracking.items import Tracking
from .base import Reader, Reading, Source

_SEQUENCES = (list, tuple, range)  # iterating these runs no code of the user's
_USED_UP = (Iterator, AsyncIterator, trio.abc.ReceiveChannel)


class IterableSource(Source):
    def __init__(
        self,
        items: Any,
        open_reader: Callable[[Any, Reading], Reader],
        total: int | None,
        tracking: Tracking | None,
    ) -> None:
        super().__init__(single_use=type(items) not in _SEQUENCES and isinstance(items, _USED_UP))
        self.total = total
        if tracking is not None:
            self.is_tracked, self.tracking, self.resume = True, tracking, tracking.resume
        self._items = items
        self._open_reader = open_reader

    def __str__(self) -> str:
        return f"source({type(self._items).__name__})"

    def open(self, reading: Reading) -> Reader:
        return self._open_reader(self._items, reading)


class IterableReader(Reader):
    def __init__(self, items: Any, reading: Reading) -> None:
        self.is_async = is_async(items)
        self.can_time_out |= type(items) in _SEQUENCES
        self._items = items
        self._reading = reading
        self._begun = False
        self._rest: Iterator[Any] = iter(())

    async def read(self, in_bulk: int) -> Any:
        if self.stopped:
            return None
        if not self._begun:
            self._begun = True
            if type(self._items) not in _SEQUENCES:
                return self._items
            self._rest = iter(self._items)
            if not in_bulk:
                return self._rest
        return list(islice(self._rest, in_bulk)) or None

    async def aclose(self) -> None:
        if not self._begun:
            await close_unread(self._items, self._reading.supervisor)

    def progress(self, finished: int) -> Progress | None:
        try:
            return Progress(finished, len(self._items), "items")
        except Exception:  # it has no length, or a vast one, or a wrapper can't find one
            return None
