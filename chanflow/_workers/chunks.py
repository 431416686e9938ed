"""Several calls in one trip to a thread or a process, with an outcome for each.

A `Chunk` that stays in this process is shared with its thread, so results can be read and
items taken back while it runs. If an executor pickles it, it travels as a `Shipment`, in
which each item and each outcome is pickled alone, so one that can't be fails alone.
"""

import os
import pickle
import sys
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from time import perf_counter
from types import CoroutineType, GeneratorType
from typing import Any

from .._base.calling import is_awaitable

# A chunk starts no further item after this long. A trip to another process costs more.
SHARED_SECONDS = 0.002
SHIPPED_SECONDS = 0.025


class RemoteTraceback(Exception):
    """The cause of an exception from another process. Its text is the traceback there."""


class LostResult:
    """Stands for a result that couldn't be unpickled, when later items have already run."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Unfinished(Exception):
    """Ends a chunk at a call that returned an awaitable, which only trio's thread can await."""

    def __init__(self, awaitable: Awaitable[Any]) -> None:
        super().__init__(awaitable)
        self.awaitable = awaitable


def _call_remotely(fn: Callable[[Any], Any], item: Any) -> Any:
    result = fn(item)
    if type(result) is CoroutineType:
        result.close()
        raise TypeError("a coroutine can't leave the process that made it; drop run_in")
    if is_awaitable(result):
        raise Unfinished(result)
    return result


class Chunk:
    def __init__(self, fn: Callable[[Any], Any], items: Iterable[Any]) -> None:
        self._fn = fn
        self._unstarted = deque(items)
        self._shipment: Shipment | None = None
        self.serializer: str | None = None
        self.shared = False
        # The results of a prefix of the items, and then perhaps the next one's error.
        self.results: list[Any] = []
        self.error: BaseException | None = None
        self.seconds = 0.0

    def __len__(self) -> int:
        return len(self._unstarted)

    @property
    def shipped(self) -> bool:
        return self._shipment is not None

    def run(self, check_cancelled: Callable[[], object] = lambda: None) -> None:
        self.shared = True
        fn, unstarted, results = self._fn, self._unstarted, self.results
        began = perf_counter()
        deadline, plain = began + SHARED_SECONDS, None
        try:
            while perf_counter() < deadline or not results:
                check_cancelled()
                try:
                    item = unstarted.popleft()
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

    def take_back(self) -> int:
        """Withdraw the items that have not started, and say how many. Safe while it runs."""
        taken = 0
        with suppress(IndexError):
            while True:
                self._unstarted.pop()
                taken += 1
        return taken

    def __reduce__(self) -> tuple[Any, ...]:
        if self._shipment is None:
            # Executors that can ship closures, such as Dask's, do it with cloudpickle.
            loaded = "cloudpickle" if "cloudpickle" in sys.modules else "pickle"
            serializer = self.serializer or loaded
            fn = _pack(self._fn, "the function", serializer)
            items = [_pack(item, "an item", serializer) for item in list(self._unstarted)]
            self._shipment = Shipment(serializer, fn, items, os.urandom(16))
        return self._shipment.__reduce__()

    def accept(self, outcomes: list[bytes], seconds: float) -> None:
        """Take in what its `Shipment` returned."""
        self.seconds = seconds
        for count, outcome in enumerate(outcomes, 1):
            try:
                self.results.append(_unpack(outcome, "a result"))
            except BaseException as error:
                if count == len(outcomes) or not isinstance(error, Exception):
                    self.error = error
                else:
                    self.results.append(LostResult(error))


class Shipment:
    def __init__(self, serializer: str, fn: bytes, items: list[bytes], unique: bytes) -> None:
        # Dask merges equal calls, so each shipment differs from every other.
        self._parts = (serializer, fn, items, unique)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shipment, self._parts

    def run(self, keep: Callable[[bytes], bool] = lambda _: True) -> tuple[list[bytes], float]:
        """``keep`` sees each result before the next call, and may end the chunk."""
        serializer, packed_fn, items, _ = self._parts
        outcomes = []
        began = perf_counter()
        try:
            fn = _unpack(packed_fn, "the function")
            began = perf_counter()
            for item in items:
                result = _call_remotely(fn, _unpack(item, "an item"))
                outcome = _pack(result, "a result", serializer)
                outcomes.append(outcome)
                if outcome[0] == _ERROR[0] or perf_counter() - began > SHIPPED_SECONDS:
                    break
                if not keep(outcome):
                    break
        except BaseException as error:
            outcomes.append(_pack_error(error, serializer))
        return outcomes, perf_counter() - began


def run_chunk(chunk: Chunk | Shipment) -> tuple[list[bytes], float] | None:
    """What an executor is asked to call."""
    return chunk.run()


_VALUE, _ERROR = b"v", b"e"


def _dumps(value: object, serializer: str) -> bytes:
    dumps: Callable[[object], bytes] = (sys.modules.get(serializer) or pickle).dumps
    return dumps(value)


def _pack(value: object, what: str, serializer: str) -> bytes:
    try:
        return _VALUE + _dumps(value, serializer)
    except Exception as cause:
        error = pickle.PicklingError(f"{what} can't be pickled to cross processes: {cause}")
        return _pack_error(error, serializer)


def _pack_error(error: BaseException, serializer: str) -> bytes:
    trace = "".join(traceback.format_exception(error))
    try:
        packed = _dumps(error, serializer)
        pickle.loads(packed)  # many exception classes pickle, and then fail to load
    except Exception:
        stand_in = RuntimeError(f"{type(error).__name__}: {error} (it can't be pickled)")
        packed = pickle.dumps(stand_in)
    return _ERROR + pickle.dumps((packed, trace))


def _unpack(packed: bytes, what: str) -> Any:
    try:
        value = pickle.loads(packed[1:])
        if packed[0] == _VALUE[0]:
            return value
        error = pickle.loads(value[0])
    except Exception as cause:
        raise pickle.UnpicklingError(f"{what} can't be unpickled: {cause}") from cause
    raise error from RemoteTraceback("\n" + value[1])
