"""Iterating what users' code gives us, and closing it in the same task."""

import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NoReturn

import trio
from trio.lowlevel import enable_ki_protection

from .calling import call_interruptibly
from .cancelling import is_cancelled
from .kinds import Consumer, Feeder, is_async
from .raising import leaves
from .supervisor import Supervisor


def iterate(iterable: Any, consume: Consumer, supervisor: Supervisor) -> Awaitable[None]:
    """Let ``consume`` loop over a sync or an async iterable. However that ends, close it."""
    if is_async(iterable):
        if isinstance(iterable, Feeder):
            return iterable._feed(consume, supervisor)
        return _iterate_async(iterable, consume, supervisor)
    iterator = call_interruptibly(iter, iterable)
    if hasattr(iterator, "close"):
        return _iterate(iterator, consume, supervisor)
    return consume(iterator, False)  # each coroutine in between would slow every wait


@enable_ki_protection
async def _iterate(iterator: Iterator[Any], consume: Consumer, supervisor: Supervisor) -> None:
    try:
        await consume(iterator, False)
    finally:
        close(iterator, supervisor.fail)


@enable_ki_protection
async def _iterate_async(iterable: Any, consume: Consumer, supervisor: Supervisor) -> None:
    async_iterator = call_interruptibly(aiter, iterable)
    # A channel is the source itself, whatever iterator it hands out.
    owner = iterable if isinstance(iterable, trio.abc.ReceiveChannel) else async_iterator
    try:
        with trio.CancelScope() as scope:  # opened first, as a generator may hold scopes too
            try:
                await consume(_steps_of(async_iterator), True)
            except StopAsyncIteration:
                pass
            finally:
                await _aclose(owner, scope, supervisor)
    except trio.Cancelled as cancelled:
        if is_cancelled():
            raise
        raise RuntimeError(
            "an async generator yielded inside a cancel scope or nursery that was then cancelled"
        ) from cancelled
    finally:
        # A generator's finalizer would swallow Ctrl-C. So it dies here, when the next one ends.
        supervisor.spent_iterator = async_iterator


def _steps_of(iterator: AsyncIterator[Any]) -> Iterator[Awaitable[Any]]:
    def refuse() -> NoReturn:
        raise RuntimeError("__anext__ raised StopIteration, and not StopAsyncIteration")

    # Never give `anext` a default: with one, it can crash the interpreter.
    return itertools.chain(map(anext, itertools.repeat(iterator)), iter(refuse, None))


def close(iterator: object, on_error: Callable[[Exception], None]) -> None:
    method = getattr(iterator, "close", None)
    if method is not None:
        try:
            method()
        except Exception as error:
            on_error(error)


async def close_unread(iterable: object, supervisor: Supervisor) -> None:
    """Close a source that was never iterated, if it is its own iterator."""
    if isinstance(iterable, AsyncIterator | trio.abc.ReceiveChannel):
        with trio.CancelScope() as scope:
            await _aclose(iterable, scope, supervisor)
    elif isinstance(iterable, Iterator):
        close(iterable, supervisor.fail)


async def _aclose(owner: object, scope: trio.CancelScope, supervisor: Supervisor) -> None:
    method = getattr(owner, "aclose", None)
    if method is None:
        return
    supervisor.shield(scope)
    try:
        await method()
    except Exception as error:
        supervisor.fail(error)
    except trio.Cancelled:
        pass  # it comes again at the next checkpoint, and here it would replace a failure
    except BaseExceptionGroup as group:
        # A generator that holds a nursery wraps the GeneratorExit that closes it.
        for member in leaves(group):
            if isinstance(member, Exception):
                supervisor.fail(member)
            elif not isinstance(member, GeneratorExit | trio.Cancelled):
                raise member from None
    finally:
        supervisor.unshield(scope)
