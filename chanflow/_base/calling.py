"""Calling users' code so that Ctrl-C can stop it, and telling whether to await the result."""

import inspect
from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import Any, TypeVar

from trio.lowlevel import disable_ki_protection

T = TypeVar("T")

# `inspect.isawaitable` takes longer than most of the calls that return these.
_PLAIN = frozenset({type(None), bool, int, float, str, bytes, tuple, list, dict})


def is_awaitable(result: object) -> bool:
    kind = type(result)
    return kind is CoroutineType or (kind not in _PLAIN and inspect.isawaitable(result))


def discard(awaitable: Awaitable[Any]) -> None:
    """Give up on something that will never be awaited, without a warning."""
    if isinstance(awaitable, CoroutineType):
        awaitable.close()


@disable_ki_protection
def call_interruptibly(fn: Callable[..., T], *args: object) -> T:
    return fn(*args)


@disable_ki_protection
async def call_and_await(fn: Callable[..., Any], *args: object) -> Any:
    """Like `call_interruptibly`, and await the result if it is awaitable."""
    result = fn(*args)
    return await result if type(result) is CoroutineType or is_awaitable(result) else result
