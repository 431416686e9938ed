"""Reading one file, pipe or standard input in blocks, off trio's thread."""

import bz2
import gzip
import io
import os
import stat
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

STDIN = "-"

_BLOCK_BYTES = 1 << 18
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {".gz": gzip.open, ".bz2": bz2.open}
_CAN_POLL_PIPES = os.name == "posix"


def display_name(path: str) -> str:
    return "standard input" if path == STDIN else path


def size_on_disk(path: str) -> int | None:
    with suppress(OSError):
        status = os.stat(path)
        if path != STDIN and stat.S_ISREG(status.st_mode):
            return status.st_size
    return None


def _open_without_waiting(path: str, flags: int) -> int:
    """Opening a named pipe would block until it has a writer."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


class BlockReader:
    """Its methods block."""

    def __init__(self, path: str) -> None:
        self.position = 0  # in the file as it is on disk
        with ExitStack() as stack:
            if path == STDIN:
                raw: Any = sys.stdin.buffer
            else:
                opener = _open_without_waiting if _CAN_POLL_PIPES else None
                raw = stack.enter_context(open(path, "rb", opener=opener))
            self._raw = self._stream = raw
            self.pipe = _pipe_descriptor(raw)  # wait for this to be readable before `read`
            decompress = _DECOMPRESSORS.get(os.path.splitext(path)[1].lower())
            if decompress is not None:
                if size_on_disk(path) == 0:
                    raise EOFError("a compressed file can't be empty")
                self._stream = stack.enter_context(decompress(raw))
            self.close = stack.pop_all().close

    def read(self) -> bytes:
        block: bytes = self._stream.read1(_BLOCK_BYTES)
        if self._raw.seekable():
            self.position = self._raw.tell()
        return block


def _pipe_descriptor(raw: io.BufferedIOBase) -> int | None:
    with suppress(io.UnsupportedOperation):  # a stand-in for standard input has none
        mode = os.fstat(raw.fileno()).st_mode
        if _CAN_POLL_PIPES and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or raw.isatty()):
            return raw.fileno()
    return None
