"""Pickling each item and each outcome alone, so that one that can't travel fails alone."""

import pickle
import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

from .errors import PackedError

# From this size on, sending a buffer by itself costs less than copying it.
LARGE_BYTES = 1 << 15


class Large(NamedTuple):
    """A pickle and its out-of-band buffers, which are still the value's own memory."""

    size: int
    pickled: Any
    buffers: list[Any]


type Packed = bytes | Large | PackedError


def pack(value: object, what: str) -> bytes | Large:
    buffers: list[pickle.PickleBuffer] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < LARGE_BYTES:
            return True
        buffers.append(buffer)
        return False

    try:
        pickled = pickle.dumps(value, 5, buffer_callback=is_in_band)
    except Exception as cause:
        raise _unpicklable(what, cause) from cause
    if not buffers and len(pickled) < LARGE_BYTES:
        return pickled
    size = len(pickled) + sum(buffer.raw().nbytes for buffer in buffers)
    return Large(size, pickle.PickleBuffer(pickled), buffers)


def pack_whole(value: object, what: str) -> bytes:
    try:
        return dumps_on_executor(value)
    except Exception as cause:
        raise _unpicklable(what, cause) from cause


def dumps_on_executor(value: object) -> bytes:
    """Classes that came by value, as they do on Dask, need cloudpickle to go back."""
    try:
        return pickle.dumps(value, 5)
    except Exception:
        if (cloudpickle := sys.modules.get("cloudpickle")) is None:
            raise
    pickled: bytes = cloudpickle.dumps(value)
    return pickled


def _unpicklable(what: str, cause: Exception) -> Exception:
    return pickle.PicklingError(f"{what} can't be pickled to cross processes: {cause}")


def unpack(packed: Packed, what: str) -> Any:
    """Return the value, or raise the error that it stands for."""
    try:
        if isinstance(packed, bytes):
            return pickle.loads(packed)
        if isinstance(packed, Large):
            return pickle.loads(packed.pickled, buffers=packed.buffers)
    except Exception as cause:
        raise pickle.UnpicklingError(f"{what} can't be unpickled: {cause}") from cause
    raise packed.unpack()


def size_of(packed: Packed) -> int:
    if isinstance(packed, bytes):
        return len(packed)
    return packed.size if isinstance(packed, Large) else len(packed.pickled)


def pickled_size(value: object) -> int:
    """Measure without copying. Of a value that can't be pickled, only a part is counted."""
    sizes: list[int] = []
    counter = SimpleNamespace(write=lambda data: sizes.append(memoryview(data).nbytes))
    try:
        pickle.dump(value, counter, 5)
    except Exception:
        sizes.append(sys.getsizeof(value))
    return sum(sizes)
