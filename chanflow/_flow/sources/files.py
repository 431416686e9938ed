"""Text files as a source of lines, or of chunks of them."""

import codecs
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from ..._base.checks import check_count, check_type
from ..._base.threads import in_thread
from ..._files.blocks import STDIN
from ..._files.chunks import ChunkReader, TextChunk
from ..._files.splitting import LineSplitter
from ..statistics import Progress
from .base import Reader, Reading, Source

Path: TypeAlias = str | os.PathLike[str]

_SCALE_OF_A_CHUNK = 8
_CHUNKS_AT_ONCE = 8  # going to a thread and back takes as long as reading one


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


def numbered_lines(chunk: TextChunk) -> Iterator[Line]:
    numbers = itertools.count(chunk.first_line)
    return map(_make_line, zip(itertools.repeat(chunk.path), numbers, chunk))


class FilesSource(Source):
    """``split`` turns each chunk into items. With none, the chunks are the items."""

    def __init__(
        self,
        paths: Path | Iterable[Path],
        encoding: str,
        errors: str,
        max_line: int,
        split: Callable[[TextChunk], Iterator[Any]] | None,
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
        self.split = split
        self.name = "read_lines" if split else "read_chunks"
        self.scale = 1 if split else _SCALE_OF_A_CHUNK
        self.make_splitter = partial(
            LineSplitter, encoding=encoding, errors=errors, max_line=max_line
        )

    def __str__(self) -> str:
        return f"{self.name}({self.paths[0]!r})" if len(self.paths) == 1 else f"{self.name}(...)"

    def open(self, reading: Reading) -> Reader:
        return _FilesReader(self)


class _FilesReader(Reader):
    def __init__(self, source: FilesSource) -> None:
        self.name = source.name
        self._split = source.split
        self._files = ChunkReader(source.paths, source.make_splitter)

    async def read(self, in_bulk: int) -> Iterable[Any] | None:
        files = self._files
        while not (self.stopped or files.has_ended()):
            self.can_leave = False  # until we know that it wasn't from a pipe
            if chunks := await in_thread(files.read, 1 if self._split else _CHUNKS_AT_ONCE):
                # What has come out of a pipe can't be read again, so `stop` must finish it.
                self.can_leave = not files.is_pipe
                if self.stopped and self.can_leave:
                    break
                return chunks if self._split is None else self._split(*chunks)
        return None

    async def aclose(self) -> None:
        self._files.close()

    def progress(self, items: int) -> Progress | None:
        total = self._files.total_bytes
        return (
            None if total is None else Progress(min(self._files.bytes_read, total), total, "bytes")
        )
