"""Several calls in one trip to a thread or a process, with an outcome for each.

A `Chunk` that stays in this process is shared with its thread, so results can be read and
items taken back while it runs. If an executor pickles it, it travels as a `Shipment`.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import perf_counter
from types import GeneratorType
from typing import Any

from ..._base.kinds import is_awaitable
from ..._remote.calls import Unfinished
from ..._remote.packing import Packed, size_of, unpack
from ..._remote.shipments import Shipment

# A chunk in a thread starts no further item after this long.
SHARED_SECONDS = 0.002


class LostResult:
    """Stands for a result that couldn't be unpickled, when later items have already run."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Chunk:
    def __init__(self, fn: Callable[[Any], Any], items: Iterable[Any]) -> None:
        self.fn = fn
        self.unstarted = deque(items)
        self.shared = False
        self.ticket: bytes | None = None  # once an executor has pickled it
        # The results of a prefix of the items, and then perhaps the next one's error.
        self.results: list[Any] = []
        self.error: BaseException | None = None
        self.seconds = 0.0
        self.cpu_seconds: float | None = None  # if it had a process of ours to itself
        self.item_bytes = self.result_bytes = 0  # on average, if they were pickled

    def run(self) -> None:
        self.shared = True
        fn, take, results = self.fn, self.unstarted.popleft, self.results
        began = perf_counter()
        deadline, plain = began + SHARED_SECONDS, None
        try:
            while perf_counter() < deadline or not results:
                try:
                    item = take()
                except IndexError:
                    break
                result = fn(item)
                if type(result) is not plain:
                    if is_awaitable(result):
                        raise Unfinished(result)
                    plain = None if isinstance(result, GeneratorType) else type(result)
                results.append(result)
        except BaseException as error:
            self.error = error
        self.seconds = perf_counter() - began

    def take_error(self) -> BaseException | None:
        """Its traceback holds this chunk, which must not hold it in turn."""
        error, self.error = self.error, None
        return error

    def take_back(self) -> int:
        """Withdraw the items that have not started, and say how many. Safe while it runs."""
        taken = 0
        with suppress(IndexError):
            while True:
                self.unstarted.pop()
                taken += 1
        return taken

    def __reduce__(self) -> tuple[Any, ...]:
        self.ticket = self.ticket or os.urandom(16)
        return Shipment, (list(self.unstarted), self.ticket)

    def accept(self, outcomes: list[Packed], seconds: float) -> None:
        """Take in what came of it in another process. Only the last outcome may be an error."""
        self.seconds = seconds
        self.result_bytes = sum(map(size_of, outcomes)) // max(1, len(outcomes))
        for count, outcome in enumerate(outcomes, 1):
            try:
                self.results.append(unpack(outcome, "a result"))
            except BaseException as error:
                if count == len(outcomes) or not isinstance(error, Exception):
                    self.error = error
                else:
                    self.results.append(LostResult(error))
