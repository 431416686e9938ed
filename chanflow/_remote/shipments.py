"""A chunk as an executor's other process gets it."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from time import perf_counter
from typing import Any, NamedTuple

from .calls import make_calls
from .errors import PackedError
from .packing import Packed, dumps_on_executor, pack_whole

# The tickets of this process's shipments.
_running: set[bytes] = set()
_withdrawn: set[bytes] = set()


class Reply(NamedTuple):
    """The outcomes of a prefix of a chunk's items. Only the last may be an error."""

    outcomes: list[Packed]
    seconds: float


class Shipment:
    """The executor itself carries the function and the items, as it would for ``submit``."""

    def __init__(self, items: list[Any], ticket: bytes) -> None:
        self._items = items
        self._ticket = ticket  # it also keeps Dask from merging equal shipments

    def run(self, fn: Callable[[Any], Any]) -> Reply:
        def call(item: Any) -> Any:
            if self._ticket in _withdrawn:
                raise CancelledError
            return fn(item)

        outcomes: list[Packed] = []
        began = perf_counter()
        _running.add(self._ticket)
        try:
            make_calls(call, self._items, pack_whole, outcomes.append)
        except BaseException as error:
            outcomes.append(PackedError.of(error, dumps_on_executor))
        finally:
            _running.discard(self._ticket)
        return Reply(outcomes, perf_counter() - began)


def run_chunk(chunk: Any, fn: Callable[[Any], Any]) -> Reply | None:
    """What an executor is asked to call. A chunk that it didn't pickle keeps its own results."""
    return chunk.run(fn) if isinstance(chunk, Shipment) else chunk.run()


def withdraw(ticket: bytes) -> bool:
    """Let none of that shipment's calls start in this process. Say whether one is running."""
    _withdrawn.add(ticket)
    return ticket in _running
