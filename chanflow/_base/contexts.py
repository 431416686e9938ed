"""Async context managers that neither Ctrl-C nor a frozen exception can break."""

import functools
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from types import TracebackType
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from .raising import is_passing_on, raise_as_is
from .turns import require_trio


async def exit_context(
    manager: AbstractAsyncContextManager[Any], error: BaseException | None
) -> bool:
    """Leave ``manager`` as ``async with`` does. Say whether it swallowed ``error``."""
    if error is None:
        await manager.__aexit__(None, None, None)
        return False
    try:
        return bool(await manager.__aexit__(type(error), error, error.__traceback__))
    except Exception as raised:
        if raised is not error and is_passing_on(raised, error):
            return False
        raise


class _Protected[T](AbstractAsyncContextManager[T]):
    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self._manager = manager

    @enable_ki_protection
    async def __aenter__(self) -> T:
        require_trio()
        return await self._manager.__aenter__()

    @enable_ki_protection
    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        try:
            return await exit_context(self._manager, exc_value)
        finally:
            del self._manager  # anywhere else, its generator's finalizer could swallow Ctrl-C


def async_context[**P, T](
    generator: Callable[P, AsyncGenerator[T]],
) -> Callable[P, AbstractAsyncContextManager[T, None]]:
    """Like `contextlib.asynccontextmanager`, for a block that users' exceptions pass through."""
    make_manager = asynccontextmanager(generator)

    @functools.wraps(generator)
    def open_context(*args: P.args, **kwargs: P.kwargs) -> Any:
        return _Protected(make_manager(*args, **kwargs))

    return open_context


@async_context
async def open_bare_nursery() -> AsyncGenerator[trio.Nursery]:
    """A nursery that doesn't wrap a lone exception: our tasks are not the user's concern."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        errors = [each for each in group.exceptions if not isinstance(each, trio.Cancelled)]
        if len(errors) > 1:
            raise
        raise_as_is((errors or group.exceptions)[0])
