"""What can be told about a user's function before it is called, and about what it raised."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable
from types import FunctionType
from typing import Any, Literal

import trio

from .._base.mistakes import is_program_error
from .._chain.errors import is_abort


def _innermost(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def name_of(fn: object) -> str:
    fn = _innermost(fn)
    return getattr(fn, "__name__", type(fn).__name__)


def kind_of(fn: Callable[..., Any]) -> Literal["async", "sync", "unknown"]:
    """A lambda, or a sync wrapper of an async function, shows its kind only when called."""
    if type(fn) is FunctionType and not vars(fn):  # the rest takes as long as a short flow does
        if fn.__code__.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            return "async"
        return "unknown" if fn.__name__ == "<lambda>" else "sync"
    fn = _innermost(fn)
    if _is_async(fn) or (not inspect.isroutine(fn) and _is_async(type(fn).__call__)):
        return "async"
    if name_of(fn) == "<lambda>" or _is_async(inspect.unwrap(fn)):
        return "unknown"
    return "sync"


def takes_one_argument(fn: Callable[..., Any]) -> bool:
    """A generator function may also take more, as ``fn(items, size=10)`` does."""

    def takes(count: int) -> bool:
        try:  # its annotations may name what is imported only for a type checker
            inspect.signature(fn, annotation_format=Format.STRING).bind(*range(count))
        except TypeError, ValueError:
            return False
        return True

    return takes(1) and (inspect.isasyncgenfunction(fn) or not takes(2))


def _is_async(fn: object) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn)


def is_items_own(error: BaseException) -> bool:
    """Whether ``error`` is just one item's problem, which ``retry`` and ``on_error`` may take."""
    return isinstance(error, Exception) and not (is_program_error(error) or is_abort(error))


def not_an_ending(error: BaseException) -> BaseException:
    """Wrap the exceptions that a loop would take for its end."""
    if not isinstance(error, StopIteration | StopAsyncIteration | trio.EndOfChannel):
        return error
    wrapped = RuntimeError(f"user code raised {type(error).__name__}")
    wrapped.__cause__ = error
    return wrapped
