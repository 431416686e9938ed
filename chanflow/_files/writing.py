"""Writing lines to a file that a later run may cut back and continue."""

import codecs
import itertools
import operator
import os
import stat
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from .fingerprints import fingerprint


class Written(NamedTuple):
    length: int
    fingerprint: int


class LineWriter:
    """`write` and `sync` may run at once, in two threads."""

    def __init__(self, path: str, encoding: str) -> None:
        self.path = path
        self.length = 0
        self._encoder = codecs.getincrementalencoder(encoding)()
        self._byte_order_mark = self._encoder.encode("")
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._synced = -1

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def replace(self) -> None:
        self._file = open(self.path, "wb", buffering=0)  # noqa: SIM115
        self.write(self._byte_order_mark)

    def fits(self, written: Written) -> bool:
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            is_long_enough = os.fstat(file.fileno()).st_size >= written.length
            return is_long_enough and fingerprint(file, written.length) == written.fingerprint
        return not written.length

    def can_continue(self, length: int) -> bool:
        """Whether those bytes begin and end as lines in this encoding do."""
        line_end = self._encoder.encode("\n")
        with open(self.path, "rb") as file:
            beginning = file.read(len(self._byte_order_mark))
            file.seek(max(0, length - len(line_end)))
            is_whole = length == len(beginning) or file.read(len(line_end)) == line_end
        return is_whole and beginning == self._byte_order_mark

    def cut_back(self, length: int) -> None:
        self._file = open(self.path, "a+b", buffering=0)  # noqa: SIM115
        with self._naming():
            if not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
                raise OSError("under resume, the output must be a regular file")
            self.length = self._file.truncate(length)
            if os.name == "posix":  # or a power failure could lose the file's name
                folder = os.open(os.path.dirname(os.path.abspath(self.path)), os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)
        if not length:
            self.write(self._byte_order_mark)

    def encode(self, lines: list[str]) -> bytes:
        return self._encoder.encode("\n".join(lines) + "\n")

    def ends_of(self, lines: list[str], data: bytes) -> Iterator[int]:
        """Where each line will end in the file, if ``data`` is written next."""
        totals = list(itertools.accumulate(map(len, lines)))
        if totals[-1] + len(lines) == len(data):  # each character is one byte
            return map(operator.add, totals, itertools.count(self.length + 1))
        lengths = [len(self._encoder.encode(line + "\n")) for line in lines]
        return map(self.length.__add__, itertools.accumulate(lengths))

    def write(self, data: bytes) -> None:
        """If it fails, it leaves no torn line."""
        assert self._file is not None
        with self._lock, self._naming():
            rest = memoryview(data)
            try:
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError:
                with suppress(OSError):
                    self._file.truncate(self.length)
                raise
            self.length += len(data)

    def sync(self, length: int) -> Written:
        """Make the first ``length`` bytes last."""
        assert self._file is not None
        with self._naming():
            if length > self._synced:
                os.fsync(self._file.fileno())
                self._synced = length
            with self._lock:
                return Written(length, fingerprint(self._file, length))

    def close(self) -> None:
        if self._file is not None:
            with self._naming():
                self._file.close()

    @contextmanager
    def _naming(self) -> Generator[None]:
        try:
            yield
        except OSError as error:
            if error.errno is None:
                raise OSError(f"{self.path}: {error}") from None
            error.filename = self.path
            raise
