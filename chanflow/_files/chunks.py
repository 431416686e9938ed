"""The text of files, in chunks of whole lines."""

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


class TextFile:
    """One open file. An error is kept in `error`, so that the lines before it can go first."""

    is_idle = False  # the last `read` found nothing new, and didn't wait

    def __init__(self, path: str, blocks: BlockReader, splitter: LineSplitter) -> None:
        self.path = path
        self.blocks = blocks
        self.splitter = splitter
        self.error: Exception | None = None
        self.has_ended = False

    def read(self) -> list[TextChunk]:
        """Return the next lines, if there are any yet."""
        texts, first_line, size = [], self.splitter.lines_seen + 1, 0
        try:
            for _ in range(_MOST_READS):
                size += len(block := self.blocks.read())
                texts.append(self._feed(block))
                self.error = self.splitter.error
                is_enough = self.blocks.has_ended or self.blocks.is_pipe or 2 * size > BLOCK_BYTES
                if self.error or is_enough:
                    break
        except (OSError, EOFError, UnicodeError) as error:
            self.error = naming(display_name(self.path), error)
        return [TextChunk(self.path, first_line, text)] if (text := "".join(texts)) else []

    def _feed(self, block: bytes) -> str:
        self.has_ended = self._is_over()
        return self.splitter.feed(block, self.has_ended)

    def _is_over(self) -> bool:
        return self.blocks.has_ended


def open_each(
    paths: Sequence[str], make_splitter: Callable[[str], LineSplitter]
) -> Iterator[TextFile]:
    for path in paths:
        try:
            blocks = BlockReader(path)
        except OSError as error:
            raise naming(display_name(path), error) from error.__cause__
        yield TextFile(path, blocks, make_splitter(display_name(path)))


class ChunkReader[File: TextFile]:
    """Reads ``files`` one after another. The size of ``paths`` is the total."""

    def __init__(self, files: Iterator[File], paths: Sequence[str]) -> None:
        self.total_bytes: int | None = None  # known after the first `read`, unless one is a pipe
        self.file: File | None = None  # the one that was read last
        self._files = files
        self._paths = paths
        self._has_run_out = False
        self._finished_bytes = self._finished_lines = 0

    @property
    def bytes_read(self) -> int:
        file = self.file
        return self._finished_bytes + (0 if file is None else file.blocks.position)

    @property
    def lines_read(self) -> int:
        file = self.file
        return self._finished_lines + (0 if file is None else file.splitter.lines_seen)

    def has_ended(self) -> bool:
        """An error is raised here, once the lines before it have been returned."""
        if self.file is not None and self.file.error is not None:
            raise self.file.error
        return self._has_run_out

    def read(self, most: int) -> list[TextChunk]:
        """Return the next chunks of one file, if there are any yet. From a pipe, at most one."""
        if self.file is None:
            expect_large_blocks()
            sizes = [size_on_disk(path) for path in self._paths]
            self.total_bytes = None if None in sizes else sum(filter(None, sizes))
        if self.file is None or self.file.has_ended:
            self.close()
            if (following := next(self._files, None)) is None:
                self._has_run_out = True
                return []
            self._finished_bytes, self._finished_lines = self.bytes_read, self.lines_read
            self.file = following
        file, chunks = self.file, []
        while more := file.read():
            chunks += more
            if len(chunks) >= most or file.blocks.is_pipe or file.error or file.has_ended:
                break
        return chunks

    def close(self) -> None:
        if self.file is not None:
            self.file.blocks.close()


def naming(name: str, error: Exception) -> Exception:
    if getattr(error, "filename", None) or isinstance(error, UnicodeDecodeError):
        return error
    named = type(error)(f"{name}: {error}")
    named.__cause__ = error
    return named
