"""Text files as a source of lines."""

import codecs
import itertools
import os
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import trio

from ..._base.checks import check_count, check_type
from ..._files.blocks import STDIN
from ..._files.lines import LineReader
from ..._files.splitting import LineSplitter
from ..._workers.offload import own_limiter
from ..statistics import Progress
from .base import Reader, Reading, Source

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

    def open(self, reading: Reading) -> Reader:
        return _LinesReader(self)


class _LinesReader(Reader):
    name = "read_lines"

    def __init__(self, source: LinesSource) -> None:
        self._numbered = source.numbered
        self._files = LineReader(source.paths, source.make_splitter)
        self._limiter = own_limiter()
        self._waiting = trio.CancelScope()

    def stop(self) -> None:
        super().stop()
        self._waiting.cancel()

    async def read(self, in_bulk: int) -> Iterable[Any] | None:
        files, lines = self._files, list[str]()
        while not lines:
            # What has come out of a pipe can't be read again, so `stop` must finish it.
            self.can_leave = files.pipe is None
            if files.pipe is not None and not (self.stopped or files.has_ended()):
                with trio.CancelScope() as self._waiting:
                    await trio.lowlevel.wait_readable(files.pipe)
            if self.stopped or files.has_ended():
                return None
            lines = await trio.to_thread.run_sync(files.read, limiter=self._limiter)
        if not self._numbered:
            return iter(lines)
        numbers = itertools.count(files.lines_seen - len(lines) + 1)
        return map(_make_line, zip(itertools.repeat(files.path), numbers, lines))

    async def aclose(self) -> None:
        self._files.close()

    def progress(self, items: int) -> Progress | None:
        total = self._files.total_bytes
        return (
            None if total is None else Progress(min(self._files.bytes_read, total), total, "bytes")
        )
