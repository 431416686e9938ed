"""Reading a file as it grows, and the files that take its place."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import attrs

from .blocks import BlockReader
from .bookmarks import Bookmark, MarkedFile
from .chunks import TextChunk
from .fingerprints import fingerprint
from .splitting import LineSplitter

_STRAGGLER_SECONDS = 0.05  # for a writer's other processes to turn to the new file
_LONGEST_HEADER = 4096  # bytes
_HIGHEST_COUNT = 1000  # a larger number in a name is a date


class FollowedFile(MarkedFile):
    """It ends once it has been cut, or another file has begun under its ``path``."""

    was_cut = False
    was_replaced = False
    _last_seen: tuple[int, int] | None = None

    def read(self) -> list[TextChunk]:
        status = os.fstat(self.blocks.file.fileno())
        has_changed = (seen := (status.st_size, status.st_mtime_ns)) != self._last_seen
        self._last_seen, self.is_idle = seen, False
        if has_changed:
            if not self.bookmark.fits(self.blocks.file.raw) or _lone_copy(self.path, self.bookmark):
                self.was_cut = self.has_ended = True
                return []
            self.bookmark = attrs.evolve(self.bookmark, modified=status.st_mtime_ns)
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
    known, location = list(bookmarks), path
    while True:
        bookmark = known.pop(0) if known else Bookmark()
        if bookmark.inode:
            location = find(path, bookmark) or ""
        try:
            blocks = BlockReader(location)
        except FileNotFoundError:
            if location != path:
                raise FileNotFoundError(f"{path} was rotated, and its rest is gone") from None
            raise
        file = FollowedFile(path, blocks, make_splitter(location), bookmark)
        file.was_replaced = bool(known) or _next_after(path, file) != path
        yield file
        if not file.was_cut:
            location = _next_after(path, file)
        elif find(path, file.bookmark) not in (None, path):
            known.insert(0, file.bookmark)  # its copy may hold lines that we haven't seen
        else:
            location = path


def find(path: str, bookmark: Bookmark) -> str | None:
    """Where the file now is that was read under ``path``: there, or beside it."""
    if copy := _lone_copy(path, bookmark):
        return copy
    stem = os.path.basename(path).split(".")[0]
    same, others = [], [path] if bookmark.extent else []
    for location, status in _files_beside(path):
        if status.st_ino == bookmark.inode:
            same.append(location)
        elif bookmark.extent and os.path.basename(location).startswith(stem):
            others.append(location)
    for location in same + others:
        with suppress(OSError), open(location, "rb") as file:
            if bookmark.fits(file):
                return location
    return None


def _lone_copy(path: str, bookmark: Bookmark) -> str | None:
    """If little had been read, the file may have been copied, cut and begun again just alike."""
    if bookmark.extent > _LONGEST_HEADER:
        return None
    files = dict(_files_beside(path))
    if path not in files or files.pop(path).st_ino != bookmark.inode:
        return None
    for location, status in sorted(files.items(), key=_age_order):
        is_rotated = re.fullmatch(r"[-._]\d[-._\d]*", location.removeprefix(path))
        if is_rotated and status.st_mtime_ns > bookmark.modified:
            with suppress(OSError), open(location, "rb") as copy, open(path, "rb") as file:
                whole = Bookmark(
                    extent=status.st_size, fingerprint=fingerprint(copy, status.st_size)
                )
                if bookmark.fits(copy) and not whole.fits(file):
                    return location
    return None


def _next_after(path: str, file: FollowedFile) -> str:
    """There may have been several rotations. Such files' names differ only in their digits."""
    rotated = [each for each in _files_beside(path) if each[0] != path]
    own = next((each for each in rotated if each[1].st_ino == file.bookmark.inode), None)
    if own is None:
        return path
    alike = (each for each in rotated if _without_digits(each[0]) == _without_digits(own[0]))
    later = [each for each in alike if _age_order(each) > _age_order(own)]
    return min(later, key=_age_order)[0] if later else path


def _files_beside(path: str) -> Iterator[tuple[str, os.stat_result]]:
    folder, own_name = os.path.split(path)
    for name in os.listdir(folder or os.curdir):
        location = path if name == own_name else os.path.join(folder, name)
        with suppress(OSError):
            if os.path.isfile(location):
                yield location, os.stat(location)


def _without_digits(location: str) -> str:
    return re.sub(r"\d+", "#", os.path.basename(location))


def _age_order(file: tuple[str, os.stat_result]) -> tuple[int, list[int]]:
    numbers = map(int, re.findall(r"\d+", os.path.basename(file[0])))
    return file[1].st_mtime_ns, [-each if each < _HIGHEST_COUNT else each for each in numbers]
