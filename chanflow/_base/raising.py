"""Raising one exception where several happened, or where a nursery wrapped it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NoReturn

import trio


def raise_as_is(error: BaseException) -> NoReturn:
    """Raise ``error`` without making the exception being handled its context."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context


def raise_first(errors: Sequence[BaseException]) -> NoReturn:
    first, *others = errors
    if others:
        first.add_note(f"{len(others)} more followed, starting with {others[0]!r}")
    raise_as_is(first)


@asynccontextmanager
async def open_bare_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery that doesn't wrap a lone exception: our tasks are not the user's concern."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        errors = [each for each in group.exceptions if not isinstance(each, trio.Cancelled)]
        if len(errors) > 1:
            raise
        raise_as_is((errors or group.exceptions)[0])
