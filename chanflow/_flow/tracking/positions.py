"""The ledger of ``read_lines(resume=...)`` and ``read_chunks(resume=...)``."""

import os
import re
import stat
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
from trio.lowlevel import enable_ki_protection

from ..._files.bookmarks import ENDLESS, Bookmark, Gap, Mark, MarkedFile
from ..._files.rotations import find
from ..._files.splitting import SplitterState
from ..._files.state import StateFile, start_over
from .tracker import Tracker

_UNDONE = re.compile(b"\0+")


@attrs.define(eq=False)
class _File:
    """A followed path has had several."""

    unread: Bookmark
    was_left: bool = False  # for the next one under its path


@attrs.define
class _Span:
    """The items of one chunk. They have the serials from ``first`` on."""

    first: int
    file: _File
    lines: Gap
    is_done: bytearray  # for each line, or for the chunk as one item

    def gaps(self) -> Iterator[Gap]:
        first, end, mark = self.lines
        if len(self.is_done) < end - first:
            yield self.lines
        else:
            for run in _UNDONE.finditer(self.is_done):
                yield Gap(first + run.start(), first + run.end(), mark)


class PositionLedger:
    """It holds only the chunks that have an item which isn't done."""

    def __init__(
        self, tracker: Tracker, paths: Sequence[str], encoding: str, follows: bool
    ) -> None:
        self.tags = tracker.add(self)
        self._news = tracker.news
        self.skipped = 0
        self.has_news = False
        self.kind = "files"
        self._paths = paths
        self._encoding = encoding
        self._follows = follows
        self._names: dict[str, str] = {}  # in the state, by path
        self._files: dict[str, list[_File]] = {}  # by name, oldest first
        self._spans: list[_Span] = []
        self._serial = 1
        self._reading: tuple[MarkedFile, _File] | None = None

    def bookmarks(self, path: str) -> list[Bookmark]:
        return [file.unread for file in self._files.get(self._names[path], ())]

    @enable_ki_protection
    def on_read(self, source: MarkedFile, *, by_line: bool) -> None:
        """The chunks that ``source`` has given are about to get their `tags`."""
        if self._reading is None or self._reading[0] is not source:
            self._reading = source, self._file_for(source)
        file = self._reading[1]
        for gap in source.given:
            count = gap.end - gap.first if by_line else 1
            self._spans.append(_Span(self._serial, file, gap, bytearray(count)))
            self._serial += count
        source.given.clear()
        file.was_left = self._follows and source.has_ended and source.error is None
        if file.unread != source.bookmark:
            self.has_news = True
            self._news.unpark_all()
        file.unread = source.bookmark

    def _file_for(self, source: MarkedFile) -> _File:
        files = self._files.setdefault(self._names[source.path], [])
        for file in files:
            if file.unread is source.first_bookmark:
                return file
        files.append(_File(source.bookmark))
        return files[-1]

    def settle(self, serials: list[int]) -> None:
        self.has_news |= bool(serials)
        serials.sort()
        start = 0
        for span in self._spans:
            stop = bisect_left(serials, span.first + len(span.is_done), start)
            if stop > start and serials[stop - 1] - serials[start] == stop - 1 - start:
                at = serials[start] - span.first
                span.is_done[at : at + stop - start] = b"\1" * (stop - start)
            else:
                for serial in serials[start:stop]:
                    span.is_done[serial - span.first] = 1
            start = stop
        self._spans = [span for span in self._spans if 0 in span.is_done]

    def snapshot(self) -> tuple[Any, list[str]]:
        self.has_news = False
        undone: dict[_File, list[Gap]] = {}
        for span in self._spans:
            undone.setdefault(span.file, []).extend(span.gaps())
        saved = {}
        for name, files in self._files.items():
            files[:-1] = [file for file in files[:-1] if file in undone or not file.was_left]
            saved[name] = [_to_json(file.unread, undone.get(file, [])) for file in files]
        return {"encoding": self._encoding, "files": saved}, []

    def load(self, saved: Any, state: StateFile, number: int) -> None:
        """Refuse an input that isn't what it was, before anything else is touched."""
        folder = os.path.dirname(os.path.abspath(state.path))
        self._names = {path: os.path.relpath(path, folder) for path in self._paths}
        for name, files in (saved["files"] if saved else {}).items():
            is_alike = saved["encoding"] == self._encoding
            if not is_alike and any(map(_is_wide, (saved["encoding"], self._encoding))):
                raise ValueError(
                    f"{state.path} counts the lines of {name} as {saved['encoding']}; pass that "
                    f"encoding=, or {start_over(state.path)}"
                )
            marks = (_from_json(file) for file in files)
            self._files[name] = [
                _File(each if is_alike else each.without_marks()) for each in marks
            ]
        if self._files and self._paths and self._files.keys().isdisjoint(self._names.values()):
            raise ValueError(
                f"{state.path} belongs to a job that reads {min(self._files)}; list one of its "
                f"paths too, give resume= another path, or {start_over(state.path)}"
            )
        for path in self._paths:
            self._check(path, state.path)
            self.skipped += sum(bookmark.lines_done for bookmark in self.bookmarks(path))

    def _check(self, path: str, state_path: str) -> None:
        bookmarks = self.bookmarks(path)
        if self._follows and bookmarks:
            if not all(find(path, bookmark) for bookmark in bookmarks):
                raise ValueError(
                    f"{path} was rotated, and the file that was being read no longer lies beside "
                    f"it; put that back. Or do without its rest: delete "
                    f"{state_path}, and move aside any output that the next run would replace"
                )
            return
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ValueError(f"resume needs a regular file, and {path} isn't one")
        with open(path, "rb") as file:
            if not all(bookmark.fits(file) for bookmark in bookmarks):
                raise ValueError(
                    f"{path} has been replaced, edited or cut since {state_path} was saved; put "
                    f"it back, or {start_over(state_path)}"
                )

    def close(self) -> None:
        pass


def _is_wide(encoding: str) -> bool:
    """Other encodings agree on where lines end."""
    return len("\n\n".encode(encoding)) - len("\n".encode(encoding)) > 1


def _to_json(unread: Bookmark, undone: list[Gap]) -> dict[str, Any]:
    gaps: list[Gap] = []
    for gap in sorted([*undone, *unread.gaps[:-1]]):
        if gaps and gaps[-1].end == gap.first:
            gap = gaps.pop()._replace(end=gap.end)
        gaps.append(gap)
    rows = [
        [first, None if end == ENDLESS else end, mark.offset, *mark.state]
        for first, end, mark in [*gaps, unread.gaps[-1]]
    ]
    return {**attrs.asdict(unread, recurse=False), "gaps": rows}


def _from_json(saved: dict[str, Any]) -> Bookmark:
    gaps = tuple(
        Gap(first, end or ENDLESS, Mark(offset, SplitterState(*state)))
        for first, end, offset, *state in saved["gaps"]
    )
    return Bookmark(**{**saved, "gaps": gaps})
