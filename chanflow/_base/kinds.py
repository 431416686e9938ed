"""Telling what a user's function has returned."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager
from types import CoroutineType
from typing import Any

# `inspect.isawaitable` takes longer than most of the calls that return these.
_PLAIN = frozenset({type(None), bool, int, float, str, bytes, tuple, list, dict})


def is_awaitable(result: object) -> bool:
    kind = type(result)
    return kind is CoroutineType or (kind not in _PLAIN and inspect.isawaitable(result))


class Openable(ABC):
    """It can be iterated only inside a block, as a flow can."""

    __slots__ = ()

    @abstractmethod
    def open(self) -> AbstractAsyncContextManager[AsyncIterable[Any]]: ...


def is_async(iterable: object) -> bool:
    if hasattr(iterable, "__aiter__"):
        return isinstance(iterable, AsyncIterable)
    return hasattr(iterable, "open") and isinstance(iterable, Openable)
