"""Telling what a user's function has returned."""

import inspect
from collections.abc import AsyncIterable
from types import CoroutineType

# `inspect.isawaitable` takes longer than most of the calls that return these.
_PLAIN = frozenset({type(None), bool, int, float, str, bytes, tuple, list, dict})


def is_awaitable(result: object) -> bool:
    kind = type(result)
    return kind is CoroutineType or (kind not in _PLAIN and inspect.isawaitable(result))


def is_async(iterable: object) -> bool:
    return hasattr(iterable, "__aiter__") and isinstance(iterable, AsyncIterable)
