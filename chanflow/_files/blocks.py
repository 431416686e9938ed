"""Reading one file, pipe or standard input in blocks, off trio's thread."""

import io
import os
import selectors
import stat
import sys
from contextlib import ExitStack, suppress
from typing import Any

from .decompressing import Decompressor, format_of

STDIN = "-"

BLOCK_BYTES = 1 << 18
_COMPRESSED_BYTES = 1 << 16  # what follows each stream is copied, so this is smaller
_CAN_POLL_PIPES = os.name == "posix"
_POLL_SECONDS = 0.05
# On macOS, trio waits with kqueue, which like poll misses a named pipe's end.
_SELECTOR = "SelectSelector" if sys.platform == "darwin" else "PollSelector"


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


def _standard_input() -> Any:
    stdin: Any = sys.stdin
    if not hasattr(stdin, "buffer"):
        raise OSError("sys.stdin has no bytes to read; for a StringIO, use source(sys.stdin)")
    try:  # it refuses this once it has decoded text, of which it may hold more
        if isinstance(stdin, io.TextIOWrapper):
            stdin.reconfigure(encoding=stdin.encoding, errors=stdin.errors)
    except io.UnsupportedOperation:
        raise OSError(
            "it has already been read as text, so sys.stdin may hold some of its lines; read "
            'those first lines from sys.stdin.buffer, or use source(sys.stdin, run_in="thread")'
        ) from None
    return stdin.buffer


class BlockReader:
    """Its methods block, but never for long on a POSIX pipe or terminal."""

    def __init__(self, path: str) -> None:
        self.position = 0  # in the file as it is on disk
        self.has_ended = False
        kind = format_of(path)
        self._decompressor = None if kind is None else Decompressor(kind)
        with ExitStack() as stack:
            if path == STDIN:
                self.file = _standard_input()
            else:
                opener = _open_without_waiting if _CAN_POLL_PIPES else None
                self.file = stack.enter_context(open(path, "rb", opener=opener))
            self._selector: Any = None
            if _is_pollable(self.file):
                self._selector = stack.enter_context(getattr(selectors, _SELECTOR)())
                self._selector.register(self.file, selectors.EVENT_READ)
            self._is_ready = self.is_pipe and path == STDIN and _has_buffered_bytes(self.file)
            self.close = stack.pop_all().close

    @property
    def is_pipe(self) -> bool:
        return self._selector is not None

    @property
    def can_seek(self) -> bool:
        return self._decompressor is None and not self.is_pipe

    def seek(self, position: int) -> None:
        self.position = self.file.seek(position)

    def read(self) -> bytes:
        """Return the next bytes, which may be none for now."""
        if (decompressor := self._decompressor) is None:
            return self._read_raw(BLOCK_BYTES)
        if decompressor.needs_input:
            decompressor.feed(self._read_raw(_COMPRESSED_BYTES))
            if self.has_ended:
                decompressor.check_whole()
        return b"" if decompressor.needs_input else decompressor.read(BLOCK_BYTES)

    def _read_raw(self, most: int) -> bytes:
        if self.is_pipe and not (self._is_ready or self._selector.select(_POLL_SECONDS)):
            return b""
        block: bytes = self.file.read1(most)
        self._is_ready = False
        self.has_ended = not block
        self.position += len(block)
        return block


def _is_pollable(file: io.BufferedIOBase) -> bool:
    with suppress(io.UnsupportedOperation):  # a stand-in for standard input has no descriptor
        mode = os.fstat(file.fileno()).st_mode
        return _CAN_POLL_PIPES and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or file.isatty())
    return False


def _has_buffered_bytes(file: io.BufferedReader) -> bool:
    """What an earlier read has left in the buffer doesn't make the pipe readable."""
    was_blocking = os.get_blocking(file.fileno())
    os.set_blocking(file.fileno(), False)
    try:
        return bool(file.peek())
    finally:
        os.set_blocking(file.fileno(), was_blocking)
