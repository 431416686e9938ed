"""Closing the iterators that user code gives us, in the task that iterated them."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import Any

import trio

from ..._base.turns import is_cancelled
from ..failures import leaves
from .base import Shared


def close_iterator(iterator: Iterator[Any], shared: Shared) -> None:
    close = getattr(iterator, "close", None)
    if close is not None:
        try:
            close()
        except Exception as error:
            shared.failures.cleanup_errors.append(error)


def close_unread(iterable: Iterable[Any], shared: Shared) -> None:
    """Close a source that was never iterated, if it is its own iterator."""
    if isinstance(iterable, Iterator):
        close_iterator(iterable, shared)


@asynccontextmanager
async def iterating(
    iterable: AsyncIterable[Any], shared: Shared
) -> AsyncIterator[AsyncIterator[Any]]:
    iterator = aiter(iterable)
    try:
        with shared.grace.scope() as begin_cleanup:
            try:
                yield iterator
            finally:
                begin_cleanup()
                # A channel is the source itself, whatever iterator it hands out.
                is_channel = isinstance(iterable, trio.abc.ReceiveChannel)
                await _aclose(iterable if is_channel else iterator, shared)
    except trio.Cancelled as cancelled:
        if is_cancelled():
            raise
        raise RuntimeError(
            "an async generator yielded inside a cancel scope or nursery that was then cancelled"
        ) from cancelled


async def _aclose(resource: object, shared: Shared) -> None:
    aclose = getattr(resource, "aclose", None)
    if aclose is None:
        return
    try:
        await aclose()
    except Exception as error:
        shared.failures.cleanup_errors.append(error)
    except BaseExceptionGroup as group:
        # A generator that holds a nursery wraps the GeneratorExit that closes it.
        for member in leaves(group):
            if isinstance(member, Exception):
                shared.failures.cleanup_errors.append(member)
            elif not isinstance(member, GeneratorExit | trio.Cancelled):
                raise member from None
