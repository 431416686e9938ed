"""Text files as a source of lines, or of chunks of them."""

import codecs
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import trio

from ..._base.checks import check_count, check_path, check_type
from ..._base.threads import in_thread
from ..._files.blocks import STDIN, BlockReader
from ..._files.bookmarks import Bookmark, MarkedFile
from ..._files.chunks import ChunkReader, TextChunk, TextFile, open_each
from ..._files.decompressing import format_of
from ..._files.following import follow
from ..._files.splitting import LineSplitter
from ..statistics import Progress
from ..tracking.books import Books
from .base import Reader, Reading, Source

type Path = str | os.PathLike[str]

_SCALE_OF_A_CHUNK = 8
_CHUNKS_AT_ONCE = 8  # going to a thread and back takes as long as reading one
_POLL_SECONDS = 0.1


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
        resume: Path | None,
        follows: bool = False,
    ) -> None:
        if isinstance(paths, str | os.PathLike):
            paths = [paths]
        check_type("paths", paths, Iterable, "a path or a list of paths")
        remedy = "for an open file, use source(file)"
        self.paths = [check_path("each path", path, remedy) for path in paths]
        "".encode(encoding)  # refuses a codec that is unknown, or not for text
        codecs.lookup_error(errors)
        check_count("max_line", max_line)
        check_type("follow", follows, bool, "True or False")
        super().__init__(single_use=STDIN in self.paths)
        self.split = split
        self.follows = follows
        self.encoding = codecs.lookup(encoding).name
        self.name = "read_lines" if split else "read_chunks"
        self.scale = 1 if split else _SCALE_OF_A_CHUNK
        self.make_splitter = partial(
            LineSplitter, encoding=encoding, errors=errors, max_line=max_line
        )
        if resume is not None:
            self.resume, self.is_tracked = check_path("resume", resume), True
            self._check_can_resume()
        if follows:
            self._check_can_follow()

    def _check_can_resume(self) -> None:
        if STDIN in self.paths:
            raise ValueError("standard input can't be resumed; save it to a file first")
        if len(set(map(os.path.abspath, self.paths))) < len(self.paths):
            raise ValueError("resume goes by each file's path, so list each path only once")

    def _check_can_follow(self) -> None:
        if len(self.paths) != 1:
            raise ValueError("follow=True takes one path; merge() a flow for each")
        if self.paths == [STDIN] or format_of(self.paths[0]):
            raise ValueError("follow=True is for a plain file, and not a pipe or a compressed one")

    def __str__(self) -> str:
        return f"{self.name}({self.paths[0]!r})" if len(self.paths) == 1 else f"{self.name}(...)"

    def open(self, reading: Reading) -> Reader:
        if self.resume is not None:
            assert reading.books is not None
            return _ResumingReader(self, reading.books)
        if self.follows:
            return _FilesReader(self, follow(self.paths[0], [], self.make_splitter))
        return _FilesReader(self, open_each(self.paths, self.make_splitter))


class _FilesReader(Reader):
    def __init__(self, source: FilesSource, files: Iterator[TextFile]) -> None:
        self.name = source.name
        self._source = source
        self._files: ChunkReader[Any] = ChunkReader(files, source.paths)
        self._lines_given = self._chunks_given = 0

    async def read(self, in_bulk: int) -> Iterable[Any] | None:
        files, split = self._files, self._source.split
        while not (self.stopped or files.has_ended()):
            self.can_leave = False  # until we know that it wasn't from a pipe
            chunks = await in_thread(files.read, 1 if split else _CHUNKS_AT_ONCE)
            if files.file is None:
                break
            self._on_read(files.file)
            if chunks:
                # What has come out of a pipe can't be read again, so `stop` must finish it.
                self.can_leave = not files.file.blocks.is_pipe
                if self.stopped and self.can_leave:
                    break
                self._chunks_given += len(chunks)
                if split is None:
                    return chunks
                lines = map(split, chunks)
                return next(lines) if len(chunks) == 1 else itertools.chain.from_iterable(lines)
            if files.file.is_idle:
                await trio.sleep(_POLL_SECONDS)
        return None

    def _on_read(self, file: Any) -> None:
        self._lines_given = self._files.lines_read

    async def aclose(self) -> None:
        self._files.close()

    def progress(self, finished: int) -> Progress | None:
        files = self._files
        if files.total_bytes is None or self._source.follows:
            return None
        given = self._lines_given if self._source.split else self._chunks_given
        lines_left = self._lines_given * (given - finished) / (given or 1)
        done = round(files.bytes_read * (1 - lines_left / (files.lines_read or 1)))
        return Progress(min(done, files.total_bytes), files.total_bytes, "bytes")


class _ResumingReader(_FilesReader):
    """Its items are in their envelopes already."""

    def __init__(self, source: FilesSource, books: Books) -> None:
        super().__init__(source, self._open_each())
        self._ledger = books.for_files(source.paths, source.encoding, source.follows)

    def _open_each(self) -> Iterator[MarkedFile]:
        make_splitter = self._source.make_splitter
        for path in self._source.paths:
            bookmarks = self._ledger.bookmarks(path)
            if self._source.follows:
                yield from follow(path, bookmarks, make_splitter)
            else:
                bookmark = bookmarks[-1] if bookmarks else Bookmark()
                yield MarkedFile(path, BlockReader(path), make_splitter(path), bookmark)

    def _on_read(self, file: MarkedFile) -> None:
        self._lines_given += sum(gap.end - gap.first for gap in file.given)
        self._ledger.on_read(file, by_line=self._source.split is not None)

    async def read(self, in_bulk: int) -> Iterable[Any] | None:
        items = await super().read(in_bulk)
        return None if items is None else zip(items, self._ledger.tags, strict=False)
