"""Compressed files, which may hold several streams in a row.

`bz2.open` and `lzma.open` take a damaged later stream for trailing rubbish, and end quietly.
Here, all that follows a stream must be another, or padding that the format allows.
"""

import importlib
import os
import sys
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


class _Gzip:
    """zlib's decompressor, with the interface that the others share."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(16 + zlib.MAX_WBITS)
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, most: int) -> bytes:
        block = self._zlib.decompress(data or self._zlib.unconsumed_tail, most)
        self.needs_input = len(block) < most
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        return block


class Format(NamedTuple):
    new_stream: Callable[[], Any]
    padding: bytes = b""


def _maker(module: str, name: str) -> Callable[[], Any]:
    """Python may have been built without that module, so it is imported only when needed."""
    return lambda: getattr(importlib.import_module(module), name)()


_FORMATS = {
    ".gz": Format(_Gzip, b"\0"),
    ".bz2": Format(_maker("bz2", "BZ2Decompressor")),
    ".xz": Format(_maker("lzma", "LZMADecompressor"), b"\0"),
    ".zst": Format(_maker(_ZSTD, "ZstdDecompressor")),
}


def format_of(path: str) -> Format | None:
    return _FORMATS.get(os.path.splitext(path)[1].lower())


class Decompressor:
    def __init__(self, kind: Format) -> None:
        self._kind = kind
        self._stream = kind.new_stream()
        self._input = b""

    @property
    def needs_input(self) -> bool:
        return not self._input and (self._stream.eof or self._stream.needs_input)

    def feed(self, data: bytes) -> None:
        self._input = data

    def read(self, most: int) -> bytes:
        """Return up to ``most`` bytes, which may be none."""
        data, self._input = self._input, b""
        if self._stream.eof:
            if not (data := data.lstrip(self._kind.padding)):
                return b""
            self._stream = self._kind.new_stream()
        try:
            block: bytes = self._stream.decompress(data, most)
        except Exception as error:  # each format has a class of its own
            raise OSError(f"can't be decompressed: {error}") from error
        if self._stream.eof:
            self._input = self._stream.unused_data
        return block

    def check_whole(self) -> None:
        if not self._stream.eof:
            raise EOFError("the compressed data is cut short")
