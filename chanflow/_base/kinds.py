"""Telling what a user's function has returned."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from types import CoroutineType
from typing import Any
lazy import inspect  # a worker process may never need it

# Gets an iterator, and whether what that yields must be awaited to give the item.
type Consumer = Callable[[Iterator[Any], bool], Awaitable[None]]

# `inspect.isawaitable` takes longer than most of the calls that return these.
_PLAIN = frozenset({type(None), bool, int, float, str, bytes, tuple, list, dict})


def is_awaitable(result: object) -> bool:
    kind = type(result)
    return kind is CoroutineType or (kind not in _PLAIN and inspect.isawaitable(result))


class Feeder(ABC):
    """It runs tasks, as a flow does, so it can't hand out an iterator that outlives a block."""

    __slots__ = ()

    @abstractmethod
    def _feed(self, consume: Consumer, supervisor: Any) -> Awaitable[None]:
        """Call ``consume`` as often as it takes."""


def is_async(iterable: object) -> bool:
    if hasattr(iterable, "__aiter__"):
        return isinstance(iterable, AsyncIterable)
    return hasattr(iterable, "_feed") and isinstance(iterable, Feeder)
