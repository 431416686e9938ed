"""The lines of several files, a block at a time."""

import zlib
from collections.abc import Callable, Sequence

from .blocks import BlockReader, display_name, size_on_disk
from .splitting import LineSplitter


class LineReader:
    def __init__(self, paths: Sequence[str], make_splitter: Callable[[str], LineSplitter]) -> None:
        self.path = ""
        self.total_bytes: int | None = None  # known after the first `read`, unless one is a pipe
        self._paths = paths
        self._opened = 0
        self._make_splitter = make_splitter
        self._splitter = make_splitter("")
        self._file: BlockReader | None = None
        self._finished_bytes = 0

    @property
    def pipe(self) -> int | None:
        """A descriptor that must be readable before `read`, or it may block for any time."""
        return None if self._file is None else self._file.pipe

    @property
    def lines_seen(self) -> int:
        """In the current file."""
        return self._splitter.lines_seen

    @property
    def bytes_read(self) -> int:
        file = self._file
        return self._finished_bytes + (0 if file is None else file.position)

    def has_ended(self) -> bool:
        """An error is raised here, once the lines before it have been returned."""
        if self._splitter.error is not None:
            raise self._splitter.error
        return self._file is None and self._opened == len(self._paths)

    def read(self) -> list[str]:
        """Return the lines that the next block completes, which may be none."""
        try:
            if self._file is None:
                self._open_next()
                if self.pipe is not None:
                    return []
            return self._read_block()
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            if getattr(error, "filename", None) or isinstance(error, UnicodeDecodeError):
                raise
            raise type(error)(f"{display_name(self.path)}: {error}") from error

    def _open_next(self) -> None:
        if not self._opened:
            sizes = [size_on_disk(path) for path in self._paths]
            self.total_bytes = None if None in sizes else sum(filter(None, sizes))
        self.path = self._paths[self._opened]
        self._opened += 1
        self._file = BlockReader(self.path)
        self._splitter = self._make_splitter(display_name(self.path))

    def _read_block(self) -> list[str]:
        file = self._file
        assert file is not None
        block = file.read()
        if not block:
            self._file = None
            self._finished_bytes += file.position
            file.close()
        return self._splitter.feed(block)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
