"""Which lines of a file are still to be done, and reading just those."""

import os
import sys
import zlib
from typing import IO, NamedTuple

import attrs

from .blocks import BlockReader
from .chunks import TextChunk, TextFile
from .fingerprints import fingerprint
from .splitting import LineSplitter, SplitterState

ENDLESS = sys.maxsize


class Mark(NamedTuple):
    """A place to start reading at. The first line from there may lack its beginning."""

    offset: int = 0
    state: SplitterState = SplitterState()


class Gap(NamedTuple):
    """The lines from ``first`` up to ``end``. Reading from ``mark`` gives them whole."""

    first: int
    end: int
    mark: Mark


@attrs.frozen
class Bookmark:
    """What is known of one file.

    Attributes:
        gaps: The lines that are not done, in order. The last gap is `ENDLESS`.
        extent: How many bytes have been read, of which ``fingerprint`` was taken.
        unended: The checksum of the line before the last gap, if the file ended in it.
        modified: The file's time of change, in nanoseconds, as it was last looked at.
        has_ended: The file had no more than ``extent`` bytes.
    """

    gaps: tuple[Gap, ...] = (Gap(1, ENDLESS, Mark()),)
    extent: int = 0
    fingerprint: int = 0
    inode: int = 0
    modified: int = 0
    unended: int | None = None
    has_ended: bool = False

    @property
    def lines_done(self) -> int:
        return self.gaps[-1].first - 1 - sum(gap.end - gap.first for gap in self.gaps[:-1])

    @property
    def is_finished(self) -> bool:
        return self.has_ended and len(self.gaps) == 1

    def fits(self, file: IO[bytes]) -> bool:
        is_long_enough = os.fstat(file.fileno()).st_size >= self.extent
        return is_long_enough and fingerprint(file, self.extent) == self.fingerprint

    def without_marks(self) -> Bookmark:
        return attrs.evolve(self, gaps=tuple(gap._replace(mark=Mark()) for gap in self.gaps))


def _checksum(line: str) -> int:
    return zlib.crc32(line.encode(errors="surrogatepass"))


class MarkedFile(TextFile):
    """Gives the lines in a bookmark's gaps, and keeps one of those that it has not given yet.

    Attributes:
        given: A gap for each chunk that `read` has returned. The owner empties it.
    """

    _keeps_fingerprint = False  # it was taken before the file was compressed

    def __init__(
        self, path: str, blocks: BlockReader, splitter: LineSplitter, bookmark: Bookmark
    ) -> None:
        super().__init__(path, blocks, splitter)
        self._status = os.fstat(blocks.file.fileno())
        self.first_bookmark = bookmark
        self.bookmark = attrs.evolve(
            bookmark, inode=self._status.st_ino, modified=self._status.st_mtime_ns
        )
        self.given: list[Gap] = []
        self._mark = Mark()  # from which the next line can be read
        self._unended: int | None = None

    def read(self) -> list[TextChunk]:
        gaps, blocks = list(self.bookmark.gaps), self.blocks
        if self._has_nothing_left():
            self.has_ended, blocks.position = True, self._status.st_size
            return []
        if blocks.can_seek and gaps[0].mark.offset > blocks.position:
            self._mark = gaps[0].mark
            blocks.seek(self._mark.offset)
            self.splitter.restore(self._mark.state)
        mark = self._mark
        chunks = [part for chunk in super().read() for part in self._cut(chunk, mark, gaps)]
        if gaps[0].first == self.splitter.lines_seen + 1:
            gaps[0] = gaps[0]._replace(mark=self._mark)
        self._update_bookmark(tuple(gaps))
        return chunks

    def _has_nothing_left(self) -> bool:
        return self.bookmark.is_finished and self.bookmark.extent == self._status.st_size

    def _feed(self, block: bytes) -> str:
        splitter, position = self.splitter, self.blocks.position
        before = Mark(position - len(block) - splitter.undecoded, splitter.state)
        text = super()._feed(block)
        if self.has_ended:
            self._unended = _checksum(text[:-1]) if text else None
        elif text and self.blocks.can_seek:
            self._mark = before
        return text

    def _cut(self, chunk: TextChunk, mark: Mark, gaps: list[Gap]) -> list[TextChunk]:
        """Return the parts of ``chunk`` that lie in ``gaps``, and take them out of those."""
        first, end, parts = chunk.first_line, self.splitter.lines_seen + 1, []
        if self.bookmark.unended is not None and first <= (number := gaps[-1].first - 1) < end:
            has_grown = _checksum(list(chunk)[number - first]) != self.bookmark.unended
            if has_grown and not (len(gaps) > 1 and gaps[-2].end > number):
                gaps[-1] = gaps[-1]._replace(first=number)
        lines = None
        while gaps[0].first < end:
            gap, stop = gaps[0], min(end, gaps[0].end)
            if (gap.first, stop) == (first, end):
                parts.append(chunk)
            else:
                lines = lines or list(chunk)
                text = "\n".join(lines[gap.first - first : stop - first]) + "\n"
                parts.append(TextChunk(chunk.path, gap.first, text))
            self.given.append(Gap(gap.first, stop, mark))
            gaps[:1] = [gap._replace(first=stop)] if stop < gap.end else []
        return parts

    def _update_bookmark(self, gaps: tuple[Gap, ...]) -> None:
        bookmark, position = self.bookmark, self.blocks.position
        if position > bookmark.extent and not self._keeps_fingerprint:
            checksum = fingerprint(self.blocks.file.raw, position)
            bookmark = attrs.evolve(bookmark, extent=position, fingerprint=checksum)
        if self.splitter.lines_seen + 1 >= gaps[-1].first:
            bookmark = attrs.evolve(bookmark, unended=self._unended)
        has_ended = self.has_ended and self.error is None
        self.bookmark = attrs.evolve(bookmark, gaps=gaps, has_ended=has_ended)
