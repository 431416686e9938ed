"""Calling users' code so that Ctrl-C can stop it."""

from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import Any

from trio.lowlevel import disable_ki_protection

from .kinds import is_awaitable


def discard(awaitable: Awaitable[Any]) -> None:
    """Give up on something that will never be awaited, without a warning."""
    if isinstance(awaitable, CoroutineType):
        awaitable.close()


@disable_ki_protection
def call_interruptibly[T](fn: Callable[..., T], *args: object) -> T:
    return fn(*args)


@disable_ki_protection
async def call_and_await(fn: Callable[..., Any], *args: object) -> Any:
    """Like `call_interruptibly`, and await the result if it is awaitable."""
    result = fn(*args)
    return await result if type(result) is CoroutineType or is_awaitable(result) else result
