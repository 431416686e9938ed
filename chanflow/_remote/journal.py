"""The current chunk's results, in shared memory, where they outlive a child that dies.

So a death fails only the item that was running, and none has to run twice.
"""

import struct
from collections.abc import Iterator
from typing import Any

from .calls import SHIPPED_BYTES
from .packing import LARGE_BYTES, Packed

LARGEST_CHUNK = 512

# A record is a length and a small pickle. Its length is written last, and 0 is the end.
_LENGTH = struct.Struct("i")
_BY_PIPE = -1  # the length for a result that was sent as a message
_FIRST = _LENGTH.size  # after the two flags

JOURNAL_BYTES = _FIRST + SHIPPED_BYTES + LARGE_BYTES + (LARGEST_CHUNK + 2) * _LENGTH.size


class Journal:
    def __init__(self, memory: Any) -> None:
        self.memory = memory
        self._view = memoryview(memory).cast("B")
        self._end = _FIRST

    @property
    def is_stopped(self) -> bool:
        """Whether the parent wants no further call to start."""
        return bool(self._view[0])

    @property
    def is_interrupted(self) -> bool:
        """Whether it also wants the running one to give up."""
        return bool(self._view[1])

    def stop(self) -> None:
        self._view[0] = True

    def interrupt(self) -> None:
        self._view[0] = self._view[1] = True

    def clear(self) -> None:
        self._view[: _FIRST + _LENGTH.size] = bytes(_FIRST + _LENGTH.size)

    def rewind(self) -> None:
        self._end = _FIRST

    def append(self, record: bytes) -> None:
        """An empty record stands for the next result in the pipe."""
        view, start = self._view, self._end + _LENGTH.size
        end = start + len(record)
        view[start:end] = record
        _LENGTH.pack_into(view, end, 0)
        _LENGTH.pack_into(view, self._end, len(record) or _BY_PIPE)
        self._end = end

    def read(self, by_pipe: Iterator[Packed]) -> list[Packed]:
        view, at = self._view, _FIRST
        outcomes: list[Packed] = []
        while length := _LENGTH.unpack_from(view, at)[0]:
            at += _LENGTH.size
            if length != _BY_PIPE:
                outcomes.append(view[at : at + length].tobytes())
                at += length
            elif (outcome := next(by_pipe, None)) is not None:
                outcomes.append(outcome)
            else:
                break
        return outcomes
