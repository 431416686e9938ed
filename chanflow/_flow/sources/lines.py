"""Text files as a source of lines."""

import codecs
import itertools
import os
import zlib
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import trio

from ..._base.checks import check_count, check_type
from ..._workers.offload import own_limiter
from ..segments.base import Segment, Shared
from ..segments.feeds import Feed
from ..statistics import Progress
from .base import Source, fed_by
from .files import STDIN, BlockReader, display_name, size_on_disk
from .splitting import LineSplitter

Path: TypeAlias = str | os.PathLike[str]


class Line(NamedTuple):
    """A line from ``read_lines(..., numbered=True)``.

    Attributes:
        path: Its file's path, as a string.
        number: Its place in that file, from 1.
        text: The line, without its line end.
    """

    path: str
    number: int
    text: str


_make_line = partial(tuple.__new__, Line)  # skips a Python-level __new__


class LinesSource(Source):
    def __init__(
        self,
        paths: Path | Iterable[Path],
        encoding: str,
        errors: str,
        numbered: bool,
        max_line: int,
    ) -> None:
        if isinstance(paths, str | os.PathLike):
            paths = [paths]
        check_type("paths", paths, Iterable, "a path or a list of paths")
        self.paths = []
        for path in paths:
            remedy = "for an open file, use source(file)"
            check_type("each path", path, str | os.PathLike, "a string or a Path", remedy)
            self.paths.append(os.fspath(path))
        "".encode(encoding)  # refuses a codec that is unknown, or not for text
        codecs.lookup_error(errors)
        check_count("max_line", max_line)
        super().__init__(single_use=STDIN in self.paths)
        self.numbered = numbered
        self.make_splitter = partial(
            LineSplitter, encoding=encoding, errors=errors, max_line=max_line
        )

    def __str__(self) -> str:
        return f"read_lines({self.paths[0]!r})" if len(self.paths) == 1 else "read_lines(...)"

    def segment(self, shared: Shared, capacity: int) -> Segment:
        return fed_by(_LinesFeed(self), shared, capacity)


class _LinesFeed(Feed):
    lazy = interruptible = True

    def __init__(self, source: LinesSource) -> None:
        super().__init__("read_lines")
        self._source = source
        self._paths = iter(source.paths)
        self._path = ""
        self._reader: BlockReader | None = None
        self._splitter = source.make_splitter("")
        self._limiter = own_limiter()
        self._measured = False
        self._total_bytes: int | None = None
        self._finished_bytes = 0

    async def read(self, slow: bool) -> Iterable[Any] | None:
        lines: list[str] = []
        while not lines:
            if self._splitter.error is not None:
                raise self._splitter.error
            if self._reader is None:
                if (path := next(self._paths, None)) is None:
                    return None
                self._path = path
            elif self._reader.pipe is not None:
                await trio.lowlevel.wait_readable(self._reader.pipe)
            try:
                lines = await trio.to_thread.run_sync(self._advance, limiter=self._limiter)
            except (OSError, EOFError, zlib.error, UnicodeError) as error:
                if getattr(error, "filename", None) or isinstance(error, UnicodeDecodeError):
                    raise
                raise type(error)(f"{display_name(self._path)}: {error}") from error
        if not self._source.numbered:
            return lines
        numbers = itertools.count(self._splitter.lines_seen - len(lines) + 1)
        return map(_make_line, zip(itertools.repeat(self._path), numbers, lines))

    def _advance(self) -> list[str]:
        """Open the file or read a block of it, in a thread."""
        if not self._measured:
            self._measured = True
            sizes = [size_on_disk(path) for path in self._source.paths]
            self._total_bytes = None if None in sizes else sum(filter(None, sizes))
        reader = self._reader
        if reader is None:
            self._reader = reader = BlockReader(self._path)
            self._splitter = self._source.make_splitter(display_name(self._path))
            # What has come out of a pipe can't be read again, so stop() must finish it.
            self.interruptible = reader.pipe is None
            if reader.pipe is not None:
                return []
        block = reader.read()
        if not block:
            self._reader = None
            self._finished_bytes += reader.position
            reader.close()
        return self._splitter.feed(block)

    async def close(self, shared: Shared) -> None:
        if self._reader is not None:
            self._reader.close()

    def progress(self) -> Progress | None:
        if self._total_bytes is None:
            return None
        reader = self._reader
        done = self._finished_bytes + (0 if reader is None else reader.position)
        return Progress(min(done, self._total_bytes), self._total_bytes, "bytes")
