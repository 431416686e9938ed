"""What can be told about a user's function before it is called."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal


def _innermost(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def name_of(fn: object) -> str:
    fn = _innermost(fn)
    return getattr(fn, "__name__", type(fn).__name__)


def kind_of(fn: Callable[..., Any]) -> Literal["async", "sync", "unknown"]:
    """A lambda, or a sync wrapper of an async function, shows its kind only when called."""
    fn = _innermost(fn)
    if _is_async(fn) or (not inspect.isroutine(fn) and _is_async(type(fn).__call__)):
        return "async"
    if name_of(fn) == "<lambda>" or _is_async(inspect.unwrap(fn)):
        return "unknown"
    return "sync"


def _is_async(fn: object) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn)


class SyncFunctionError(TypeError):
    """A mistake in the program, not in an item, so no retry or error handler applies."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name!r} is a sync function, so on trio's thread it can neither run in several "
            'workers nor time out; make it an async def, or pass run_in="thread" for '
            'blocking calls or run_in="process" for computation'
        )
