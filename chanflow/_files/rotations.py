"""Finding what rotation has made of a followed file, and of those that came after it."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from .blocks import BlockReader
from .bookmarks import Bookmark
from .decompressing import format_of
from .fingerprints import fingerprint

HEAD_BYTES = 4096

_HIGHEST_COUNT = 1000  # a larger number in a name is a date
_USUAL_SUFFIX = r"[-._]\d[-._\d]*"
_ROUNDING = 10**9  # nanoseconds that a compressor may cut off a file's time


class Sighting(NamedTuple):
    """An open file, as it last was.

    Attributes:
        head: The fingerprint of its first ``head_bytes``.
        since: Files that were last changed by this time came before it.
    """

    inode: int
    modified: int
    head_bytes: int
    head: int
    since: int


class _Entry(NamedTuple):
    location: str
    status: os.stat_result

    @property
    def name(self) -> str:
        """Without the suffix of a compressed file."""
        name = os.path.basename(self.location)
        return os.path.splitext(name)[0] if format_of(name) else name

    @property
    def modified(self) -> int:
        return self.status.st_mtime_ns

    @property
    def name_order(self) -> list[int]:
        numbers = map(int, re.findall(r"\d+", self.name))
        return [-each if each < _HIGHEST_COUNT else each for each in numbers]

    def age_order(self) -> tuple[int, list[int]]:
        return self.modified, self.name_order


def find(path: str, bookmark: Bookmark) -> str | None:
    """Where the file now is that was read under ``path``: there, or beside it."""
    if copy := lone_copy(path, bookmark):
        return copy
    same, others = [], [path] if bookmark.extent else []
    for location, status in _files_beside(path):
        if status.st_ino == bookmark.inode:
            same.append(location)
        elif bookmark.extent and _has_stem_of(path, location):
            others.append(location)
    for location in same + others:
        with suppress(OSError), open(location, "rb") as file:
            if bookmark.fits(file):
                return location
    return None


def lone_copy(path: str, bookmark: Bookmark) -> str | None:
    """If little had been read, the file may have been copied, cut and begun again just alike."""
    if bookmark.extent > HEAD_BYTES:
        return None
    for location, status in sorted(_copies(path), key=_Entry.age_order):
        if status.st_mtime_ns > bookmark.modified:
            with suppress(OSError), open(location, "rb") as copy, open(path, "rb") as file:
                size, is_same = status.st_size, os.fstat(file.fileno()).st_ino == bookmark.inode
                whole = Bookmark(extent=size, fingerprint=fingerprint(copy, size))
                if is_same and bookmark.fits(copy) and not whole.fits(file):
                    return location
    return None


def latest_copy_time(path: str) -> int:
    return max((each.modified for each in _copies(path)), default=0)


def next_after(path: str, own: Sighting, passed: Iterable[Sighting]) -> str:
    """There may have been several rotations since that file was under ``path``."""
    files = list(_files_beside(path))
    if any(each.location == path and each.status.st_ino == own.inode for each in files):
        return path
    # While a file is being compressed, it is there in both forms.
    plain = {each.name for each in files if not format_of(each.location)}
    files = [each for each in files if not (format_of(each.location) and each.name in plain)]
    files.sort(key=_Entry.age_order)
    found = next((each for each in files if each.status.st_ino == own.inode), None)
    found = found or next((each for each in files if _is_compressed_form(each, path, own)), None)
    pattern = _names_like(os.path.basename(path), found)
    read = {(each.inode, each.modified) for each in passed}
    for each in files:
        is_unread = each.location != path and (each.status.st_ino, each.modified) not in read
        if is_unread and re.fullmatch(pattern, each.name) and _is_later(each, found, own):
            return each.location
    return path


def _is_later(other: _Entry, found: _Entry | None, own: Sighting) -> bool:
    """Compressing may give an old file a new time, and some programs count upwards."""
    if found is None:
        return other.modified > max(own.modified, own.since)
    if other is found or (other.modified <= own.since and other.modified != own.modified):
        return False
    is_newer = other.modified > own.modified and not format_of(other.location)
    return is_newer or other.name_order > found.name_order


def _names_like(name: str, rotated: _Entry | None) -> str:
    """A pattern in which only the numbers that rotation has added may differ."""
    if rotated is None:
        return re.escape(name) + _USUAL_SUFFIX
    start = _common_start(name, rotated.name)
    end = _common_start(name[len(start) :][::-1], rotated.name[len(start) :][::-1])[::-1]
    added = rotated.name.removeprefix(start).removesuffix(end)
    return re.escape(start) + r"\d+".join(map(re.escape, re.split(r"\d+", added))) + re.escape(end)


def _common_start(first: str, second: str) -> str:
    return os.path.commonprefix([first, second])  # noqa: RUF071


def _is_compressed_form(other: _Entry, path: str, own: Sighting) -> bool:
    may_be = format_of(other.location) and _has_stem_of(path, other.location)
    if not may_be or other.modified < own.modified - _ROUNDING:
        return False
    head = b""
    with suppress(OSError, EOFError), closing(BlockReader(other.location)) as blocks:
        while len(head) < own.head_bytes and not blocks.has_ended:
            head += blocks.read()
    return fingerprint(io.BytesIO(head), own.head_bytes) == own.head


def _has_stem_of(path: str, location: str) -> bool:
    return os.path.basename(location).startswith(os.path.basename(path).split(".")[0])


def _copies(path: str) -> Iterator[_Entry]:
    pattern = re.escape(os.path.basename(path)) + _USUAL_SUFFIX
    files = _files_beside(path)
    return (each for each in files if re.fullmatch(pattern, os.path.basename(each.location)))


def _files_beside(path: str) -> Iterator[_Entry]:
    folder, own_name = os.path.split(path)
    for name in os.listdir(folder or os.curdir):
        location = path if name == own_name else os.path.join(folder, name)
        with suppress(OSError):
            if os.path.isfile(location):
                yield _Entry(location, os.stat(location))
