"""The text of several files, in chunks of whole lines."""

from collections.abc import Callable, Iterator, Sequence

import attrs

from .._base.heap import expect_large_blocks
from .blocks import BLOCK_BYTES, BlockReader, display_name, size_on_disk
from .splitting import LineSplitter

_MOST_READS = 1024  # for one chunk, as each small stream of a compressed file takes one


@attrs.frozen
class TextChunk:
    """Whole lines from `read_chunks`. Iterating over it gives them, without their line ends.

    Attributes:
        path: Their file's path, as a string.
        first_line: The first one's place in that file, from 1.
        text: The lines. Each ends with a line feed, whatever it ends with in the file.
    """

    path: str
    first_line: int
    text: str = attrs.field(repr=False)

    def __iter__(self) -> Iterator[str]:
        lines = self.text.split("\n")
        if not lines[-1]:
            lines.pop()
        return iter(lines)


class ChunkReader:
    def __init__(self, paths: Sequence[str], make_splitter: Callable[[str], LineSplitter]) -> None:
        self.total_bytes: int | None = None  # known after the first `read`, unless one is a pipe
        self.is_pipe = False
        self._path = ""
        self._paths = paths
        self._opened = 0
        self._make_splitter = make_splitter
        self._splitter = make_splitter("")
        self._file: BlockReader | None = None
        self._error: Exception | None = None
        self._finished_bytes = 0

    @property
    def bytes_read(self) -> int:
        file = self._file
        return self._finished_bytes + (0 if file is None else file.position)

    def has_ended(self) -> bool:
        """An error is raised here, once the lines before it have been returned."""
        if self._error is not None:
            raise self._error
        return self._file is None and self._opened == len(self._paths)

    def read(self, most: int) -> list[TextChunk]:
        """Return the next chunks of one file, if there are any yet. From a pipe, at most one."""
        chunks = []
        while chunk := self._read_chunk():
            chunks.append(chunk)
            if len(chunks) == most or self.is_pipe or self._error or self._file is None:
                break
        return chunks

    def _read_chunk(self) -> TextChunk | None:
        texts, first_line, size = [], 1, 0
        try:
            file = self._file or self._open_next()
            first_line = self._splitter.lines_seen + 1
            for _ in range(_MOST_READS):
                size += len(block := file.read())
                texts.append(self._splitter.feed(block, file.has_ended))
                self._error = self._splitter.error
                if self._error or file.has_ended or file.is_pipe or 2 * size > BLOCK_BYTES:
                    break
            if file.has_ended:
                self.close()
        except (OSError, EOFError, UnicodeError) as error:
            self._error = _naming(display_name(self._path), error)
        return TextChunk(self._path, first_line, text) if (text := "".join(texts)) else None

    def _open_next(self) -> BlockReader:
        if not self._opened:
            expect_large_blocks()
            sizes = [size_on_disk(path) for path in self._paths]
            self.total_bytes = None if None in sizes else sum(filter(None, sizes))
        self._path = self._paths[self._opened]
        self._opened += 1
        self._file = file = BlockReader(self._path)
        self._splitter = self._make_splitter(display_name(self._path))
        self.is_pipe = file.is_pipe
        return file

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            self._finished_bytes += file.position
            file.close()


def _naming(name: str, error: Exception) -> Exception:
    if getattr(error, "filename", None) or isinstance(error, UnicodeDecodeError):
        return error
    named = type(error)(f"{name}: {error}")
    named.__cause__ = error
    return named
