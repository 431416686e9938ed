"""Compressed files, which may hold several streams in a row.

`bz2.open` and `lzma.open` take a damaged later stream for trailing rubbish, and end quietly.
Here, all that follows a stream must be another, or padding that the format allows.
"""

import os
import zlib
from collections.abc import Callable
from typing import Any, Literal, NamedTuple
lazy import bz2
lazy import gzip
lazy import lzma
lazy from compression import zstd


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
    """Python may have been built without a module, so each is touched only when needed."""

    module: Callable[[], Any]
    new_stream: Callable[[], Any]
    padding: Literal["none", "at the end", "anywhere"] = "none"  # NULs, after a stream


_FORMATS = {
    ".gz": Format(lambda: gzip, _Gzip, "at the end"),
    ".bz2": Format(lambda: bz2, lambda: bz2.BZ2Decompressor()),
    # Left to guess the format, it takes NULs for a stream.
    ".xz": Format(lambda: lzma, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ), "anywhere"),
    ".zst": Format(lambda: zstd, lambda: zstd.ZstdDecompressor()),
}


def format_of(path: str) -> Format | None:
    return _FORMATS.get(os.path.splitext(path)[1].lower())


def open_contents(path: str) -> Any:
    """For a look at a file, compressed or not. It may end quietly where the file is damaged."""
    kind = format_of(path)
    opener = open if kind is None else kind.module().open
    return opener(path, "rb")


class Decompressor:
    def __init__(self, kind: Format) -> None:
        self._kind = kind
        self._stream = kind.new_stream()
        self._input = b""
        self._is_padded = False

    @property
    def needs_input(self) -> bool:
        return not self._input and (self._stream.eof or self._stream.needs_input)

    def feed(self, data: bytes) -> None:
        self._input = data

    def read(self, most: int) -> bytes:
        """Return up to ``most`` bytes, which may be none."""
        data, self._input = self._input, b""
        if self._stream.eof:
            if not (data := self._without_padding(data)):
                return b""
            self._stream = self._kind.new_stream()
        try:
            block: bytes = self._stream.decompress(data, most)
        except Exception as error:  # each format has a class of its own
            raise OSError(f"can't be decompressed: {error}") from error
        if self._stream.eof:
            self._input = self._stream.unused_data
        return block

    def _without_padding(self, data: bytes) -> bytes:
        rest = data if self._kind.padding == "none" else data.lstrip(b"\0")
        self._is_padded |= len(rest) < len(data)
        if rest and self._is_padded and self._kind.padding == "at the end":
            raise OSError("it has NULs where a compressed stream should start")
        return rest

    def check_whole(self) -> None:
        if not self._stream.eof:
            raise EOFError("the compressed data is cut short, or rubbish follows it")
