"""Iterables, async iterables and channels as sources."""

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Any

import trio

from ..._chain.receive import ReceiveChain
from ..segments.base import Segment, Shared
from ..segments.feeds import ChainFeed, IteratorFeed
from ..segments.pumps import AsyncPump, ThreadPump
from .base import Source, fed_by


class IterableSource(Source):
    def __init__(self, items: Any, run_in: str | None) -> None:
        if not isinstance(items, Iterable | AsyncIterable):
            is_factory = inspect.isgeneratorfunction(items) or inspect.isasyncgenfunction(items)
            raise TypeError(
                "source() needs an iterable, an async iterable or a receive channel, got "
                + type(items).__name__
                + ("; call the generator function first" if is_factory else "")
            )
        if run_in not in (None, "thread"):
            raise ValueError(f'a source\'s run_in must be None or "thread", got {run_in!r}')
        if run_in and not isinstance(items, Iterable):
            raise TypeError("run_in is for sources that block, and this one is async; drop it")
        super().__init__(
            single_use=isinstance(items, Iterator | AsyncIterator | trio.abc.ReceiveChannel)
        )
        self._items = items
        self._in_thread = run_in is not None

    def __str__(self) -> str:
        return f"source({type(self._items).__name__})"

    def segment(self, shared: Shared, capacity: int) -> Segment:
        items = self._items
        if self._in_thread:
            return ThreadPump(shared, capacity, items)
        if isinstance(items, ReceiveChain):
            return fed_by(ChainFeed(items, capacity), shared, capacity)
        if isinstance(items, AsyncIterable):
            return AsyncPump(shared, capacity, items)
        return fed_by(IteratorFeed(items), shared, capacity)
