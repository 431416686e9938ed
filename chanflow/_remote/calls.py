"""Making a chunk's calls in another process."""

from collections.abc import Awaitable, Callable, Iterable
from time import perf_counter
from types import CoroutineType
from typing import Any

from .._base.kinds import is_async, is_awaitable
from .packing import Packed, size_of

# A chunk starts no further item after this long, or with this much to send back.
SHIPPED_SECONDS = 0.025
SHIPPED_BYTES = 1 << 20


class Unfinished(Exception):
    """Ends a chunk at a call that returned an awaitable, which only trio's thread can await."""

    def __init__(self, awaitable: Awaitable[Any]) -> None:
        super().__init__()
        self.awaitable = awaitable


def make_calls(
    fn: Callable[[Any], Any],
    items: Iterable[Any],
    pack: Callable[[object, str], Packed],
    keep: Callable[[Packed], object],
) -> None:
    """Call ``fn`` on a prefix of the items. ``keep`` gets each result before the next call."""
    deadline, size = perf_counter() + SHIPPED_SECONDS, 0
    for item in items:
        result = fn(item)
        if type(result) is CoroutineType:
            result.close()
            raise TypeError("a coroutine can't leave the process that made it; drop run_in")
        packed = pack(result, "a result")
        if is_awaitable(result):
            raise Unfinished(result)
        keep(packed)
        size += size_of(packed)
        if size >= SHIPPED_BYTES or perf_counter() > deadline:
            return


class Listing:
    """Makes reading what ``fn`` returns a part of its call."""

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self._fn = fn

    def __call__(self, item: Any) -> Any:
        results = self._fn(item)
        if is_awaitable(results) or is_async(results):
            return results
        iterator = iter(results)
        try:
            return list(iterator)
        finally:
            if hasattr(iterator, "close"):
                iterator.close()
