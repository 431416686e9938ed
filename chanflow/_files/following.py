"""Reading a file as it grows, and the files that take its place."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import attrs

from .blocks import BlockReader
from .bookmarks import Bookmark, MarkedFile
from .chunks import TextChunk
from .decompressing import format_of
from .fingerprints import fingerprint
from .rotations import HEAD_BYTES, Sighting, find, latest_copy_time, lone_copy, next_after
from .splitting import LineSplitter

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
        # A file that is beside it already can't be a copy of what is yet to be read.
        earlier = latest_copy_time(path) if location == path else 0
        self._since = max(earlier, bookmark.modified or self.bookmark.modified)
        self._note(self._status)

    def _note(self, status: os.stat_result) -> None:
        modified, size = status.st_mtime_ns, min(status.st_size, HEAD_BYTES)
        self.bookmark = attrs.evolve(self.bookmark, modified=max(modified, self._since))
        head = fingerprint(self.blocks.file.raw, size)
        self.sighting = Sighting(status.st_ino, modified, size, head, self._since)

    def read(self) -> list[TextChunk]:
        status = os.fstat(self.blocks.file.fileno())
        has_changed = (seen := (status.st_size, status.st_mtime_ns)) != self._last_seen
        self._last_seen, self.is_idle = seen, False
        if has_changed:
            if not self.bookmark.fits(self.blocks.file.raw) or lone_copy(self.path, self.bookmark):
                self.was_cut = self.has_ended = True
                return []
            self._note(status)
        if status.st_size <= self.blocks.position and not self.was_replaced:
            self.was_replaced = self._has_successor(status)
            self.is_idle = not self.was_replaced
            if self.was_replaced:
                time.sleep(_STRAGGLER_SECONDS)
            return []
        return super().read()

    def _has_successor(self, own: os.stat_result) -> bool:
        """The writer goes on with the old file until it is told, so an empty one doesn't count."""
        with suppress(FileNotFoundError):
            other = os.stat(self.path)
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
    known, location, passed = list(bookmarks), path, list[Sighting]()
    while True:
        bookmark = known.pop(0) if known else Bookmark()
        if location == path:
            passed.clear()
        if bookmark.inode:
            location = find(path, bookmark) or ""
        try:
            file = FollowedFile(path, location, make_splitter(location), bookmark)
        except FileNotFoundError:
            if location != path:
                raise FileNotFoundError(f"{path} was rotated, and its rest is gone") from None
            raise
        is_complete = bool(known or format_of(location))
        file.was_replaced = is_complete or next_after(path, file.sighting, passed) != path
        yield file
        if not file.was_cut:
            location = next_after(path, file.sighting, passed)
            passed.append(file.sighting)
        elif find(path, file.bookmark) not in (None, path):
            known.insert(0, file.bookmark)  # its copy may hold lines that we haven't seen
        else:
            location = path
