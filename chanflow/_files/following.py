"""Reading a file as it grows, and the files that take its place."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial

import attrs

from .blocks import BlockReader
from .bookmarks import Bookmark, MarkedFile
from .chunks import TextChunk
from .decompressing import format_of
from .rotations import Sighting, begins_like, find, latest_copy_time, lone_copy, next_after
from .splitting import LineSplitter

_MOST_LOOKS = 20
_CUTTING_SECONDS = 2  # from the end of a copy until its original is cut
_STRAGGLER_SECONDS = 0.05  # for a writer's other processes to turn to the new file


class FollowedFile(MarkedFile):
    """It ends once it has been cut, or another file has begun under its ``path``."""

    was_cut = False
    was_replaced = False
    _last_seen: tuple[int, int] | None = None

    def __init__(
        self, path: str, location: str, splitter: LineSplitter, bookmark: Bookmark
    ) -> None:
        super().__init__(path, BlockReader(location), splitter, bookmark)
        if self.blocks.is_pipe:
            self.blocks.close()
            raise ValueError(f"{path} is a pipe or a terminal; read it without follow=True")
        self.is_current = location == path
        # A file that is beside it already can't be a copy of what is yet to be read.
        earlier = latest_copy_time(path) if self.is_current else 0
        self._since = max(earlier, bookmark.modified or self.bookmark.modified)
        self._note(self._status)
        if format_of(location):
            self.was_replaced = True
            self._keeps_fingerprint = not bookmark.fits(self.blocks.file.raw)

    def _note(self, status: os.stat_result) -> None:
        self.bookmark = attrs.evolve(self.bookmark, modified=max(status.st_mtime_ns, self._since))
        self.sighting = Sighting(status.st_ino, status.st_mtime_ns, self._since)

    def read(self) -> list[TextChunk]:
        status = os.fstat(self.blocks.file.fileno())
        has_changed = (seen := (status.st_size, status.st_mtime_ns)) != self._last_seen
        self._last_seen, self.is_idle = seen, False
        if has_changed and self.blocks.can_seek:
            if not self.bookmark.fits(self.blocks.file.raw) or lone_copy(self.path, self.bookmark):
                return self._end_as_cut()
            self._note(status)
        if status.st_size <= self.blocks.position and not self.was_replaced:
            self.was_replaced = self._has_successor(status)
            self.is_idle = not self.was_replaced
            if self.was_replaced:
                time.sleep(_STRAGGLER_SECONDS)
            return []
        before, given = self.bookmark, len(self.given)
        chunks = super().read()
        file = self.blocks.file.raw
        if not self.is_current or (before.fits(file) and self.bookmark.fits(file)):
            return chunks
        # It was cut during the read, so the lines and their fingerprint may not be its copy's.
        self.bookmark, self.given[given:] = before, []
        return self._end_as_cut()

    def _end_as_cut(self) -> list[TextChunk]:
        self.was_cut = self.has_ended = True
        return []

    def _has_successor(self, own: os.stat_result) -> bool:
        """The writer goes on with the old file until it is told, so an empty one doesn't count."""
        path = self.path
        with suppress(FileNotFoundError):
            if not self.is_current:
                is_new = abs(time.time() - own.st_mtime) < _CUTTING_SECONDS
                if is_new and begins_like(path, self.blocks.file.raw):
                    return False
                if next_after(path, self.sighting, self.bookmark, ()) != path:
                    return True
            other = os.stat(path)
            return other.st_size > 0 and not os.path.samestat(own, other)
        return False

    def _has_nothing_left(self) -> bool:
        return False

    def _is_over(self) -> bool:
        return self.blocks.has_ended and self.was_replaced


def follow(
    path: str, bookmarks: list[Bookmark], make_splitter: Callable[[str], LineSplitter]
) -> Iterator[FollowedFile]:
    """Yield the files that the bookmarks are of, and then each that comes after the last."""
    known, passed = list(bookmarks), list[Sighting]()
    locate: Callable[[], str | None] = partial(str, path)
    while True:
        bookmark = known.pop(0) if known else Bookmark()
        if bookmark.inode:
            locate = partial(find, path, bookmark)
        file = _open(path, locate, bookmark, make_splitter)
        passed = [] if file.is_current else passed
        file.was_replaced |= bool(known)
        yield file
        sighting = file.sighting
        if file.was_cut:
            if find(path, file.bookmark) not in (None, path):
                known.insert(0, file.bookmark)  # its copy may hold lines that we haven't seen
                continue
            sighting = sighting._replace(inode=0)
        locate = partial(next_after, path, sighting, file.bookmark, tuple(passed))
        passed.append(sighting)


def _open(
    path: str,
    locate: Callable[[], str | None],
    bookmark: Bookmark,
    make_splitter: Callable[[str], LineSplitter],
) -> FollowedFile:
    """A rotation may be under way, so look again once the file is open."""
    for _ in range(_MOST_LOOKS):
        location = locate()
        with suppress(FileNotFoundError), ExitStack() as undo:
            file = FollowedFile(path, location or "", make_splitter(location or ""), bookmark)
            undo.callback(file.blocks.close)
            if os.stat(locate() or "").st_ino == file.sighting.inode:
                undo.pop_all()
                return file
        time.sleep(_STRAGGLER_SECONDS)
    if location == path:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    raise FileNotFoundError(f"{path} was rotated, and its rest is gone")
