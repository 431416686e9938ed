"""Finding what rotation has made of a followed file, and of those that came after it."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import IO, NamedTuple

from .bookmarks import Bookmark
from .decompressing import format_of, open_contents
from .fingerprints import fingerprint

_LONGEST_HEADER = 4096  # bytes
_COMPARED_BYTES = 1 << 16
_HIGHEST_COUNT = 1000  # a larger number in a name is part of a date
_USUAL_SUFFIX = r"[-._]\d[-._\d]*"
_ROUNDING = 10**9  # nanoseconds that a compressor may cut off a file's time


class Sighting(NamedTuple):
    """An open file, as it last was. Files that were last changed by ``since`` came before it."""

    inode: int
    modified: int
    since: int


class _Entry(NamedTuple):
    """``name`` lacks the suffix of a compressed file, and ``rank`` is higher for a later name."""

    modified: int
    rank: list[int]
    location: str
    name: str
    inode: int
    is_compressed: bool


def find(path: str, bookmark: Bookmark) -> str | None:
    """Where the file now is that was read under ``path``: there, or beside it."""
    if copy := lone_copy(path, bookmark):
        return copy
    files = _files_beside(path)
    same = [each.location for each in files if each.inode == bookmark.inode]
    others = [each.location for each in files if _has_stem_of(path, each.location)]
    for location in [*same, path, *others] if bookmark.extent else same:
        with suppress(OSError), open(location, "rb") as file:
            if bookmark.fits(file):
                return location
    compressed = _compressed_form(path, files, bookmark) if bookmark.extent else None
    return None if compressed is None else compressed.location


def lone_copy(path: str, bookmark: Bookmark) -> str | None:
    """If little had been read, the file may have been copied, cut and begun again just alike."""
    for copy in _copies(path) if bookmark.extent <= _LONGEST_HEADER else ():
        if copy.modified > bookmark.modified and _holds(copy, bookmark):
            with suppress(Exception), open_contents(copy.location) as contents:
                if os.stat(path).st_ino == bookmark.inode and not begins_like(path, contents):
                    return copy.location
    return None


def begins_like(path: str, other: IO[bytes]) -> bool:
    """Then the other is a backup of it, or a copy after which it is yet to be cut."""
    position = other.tell()
    other.seek(0)
    copied = other.read(_COMPARED_BYTES)
    other.seek(position)
    with open(path, "rb") as file:
        return file.read(len(copied)) == copied


def latest_copy_time(path: str) -> int:
    return max((each.modified for each in _copies(path)), default=0)


def next_after(path: str, own: Sighting, bookmark: Bookmark, passed: Iterable[Sighting]) -> str:
    """There may have been several rotations since that file was under ``path``."""
    files = _files_beside(path)
    found = next((each for each in files if _is_same(each, own, bookmark)), None)
    if found is not None and found.location == path:
        return path
    found = found or _compressed_form(path, files, bookmark)
    pattern = _names_like(os.path.basename(path), found)
    read = {(each.inode, each.modified) for each in passed}
    for each in files:
        is_unread = each.location != path and (each.inode, each.modified) not in read
        if is_unread and re.fullmatch(pattern, each.name) and _is_later(each, found, own):
            return each.location
    return path


def _is_same(other: _Entry, own: Sighting, bookmark: Bookmark) -> bool:
    """A new file may get the inode of one that has just been deleted."""
    return other.inode == own.inode and (other.modified == own.modified or _holds(other, bookmark))


def _is_later(other: _Entry, found: _Entry | None, own: Sighting) -> bool:
    """Compressing may give an old file a new time, and some programs count upwards."""
    if found is None:
        return other.modified > max(own.modified, own.since)
    if other is found or (other.modified <= own.since and other.modified != own.modified):
        return False
    return other.rank > found.rank or (other.modified > own.modified and not other.is_compressed)


def _names_like(name: str, rotated: _Entry | None) -> str:
    """A pattern in which only the numbers that rotation has added may differ."""
    if rotated is None:
        return re.escape(name) + _USUAL_SUFFIX
    start, added, end = _parts(name, rotated.name)
    return re.escape(start) + r"\d+".join(map(re.escape, re.split(r"\d+", added))) + re.escape(end)


def _parts(name: str, rotated: str) -> tuple[str, str, str]:
    """Split ``rotated`` around what it has that ``name`` hasn't."""

    def shared(first: str, second: str) -> int:
        return len(list(takewhile(bool, map(str.__eq__, first, second, strict=False))))

    start = shared(name, rotated)
    end = len(rotated) - shared(name[start:][::-1], rotated[start:][::-1])
    return rotated[:start], rotated[start:end], rotated[end:]


def _compressed_form(path: str, files: list[_Entry], bookmark: Bookmark) -> _Entry | None:
    for each in files:
        is_recent = each.modified >= bookmark.modified - _ROUNDING
        may_be = each.is_compressed and is_recent and _has_stem_of(path, each.location)
        if may_be and _holds(each, bookmark):
            return each
    return None


def _holds(entry: _Entry, bookmark: Bookmark) -> bool:
    with suppress(Exception), open_contents(entry.location) as contents:  # each format's own error
        return fingerprint(contents, bookmark.extent) == bookmark.fingerprint
    return False


def _has_stem_of(path: str, location: str) -> bool:
    return os.path.basename(location).startswith(os.path.basename(path).split(".")[0])


def _copies(path: str) -> Iterator[_Entry]:
    pattern = re.escape(os.path.basename(path)) + _USUAL_SUFFIX
    return (each for each in _files_beside(path) if re.fullmatch(pattern, each.name))


def _files_beside(path: str) -> list[_Entry]:
    """Oldest first. One that is being compressed is there in both forms, and listed as plain."""
    folder, own_name = os.path.split(path)
    names, files = set(os.listdir(folder or os.curdir)), []
    for full_name in names:
        location = path if full_name == own_name else os.path.join(folder, full_name)
        is_compressed = format_of(full_name) is not None
        name = os.path.splitext(full_name)[0] if is_compressed else full_name
        with suppress(OSError):
            status = os.stat(location)
            if stat.S_ISREG(status.st_mode) and not (is_compressed and name in names):
                rank = _rank(_parts(own_name, name)[1])
                entry = _Entry(
                    status.st_mtime_ns, rank, location, name, status.st_ino, is_compressed
                )
                files.append(entry)
    return sorted(files)


def _rank(added: str) -> list[int]:
    numbers = list(map(int, re.findall(r"\d+", added)))
    return numbers if max(numbers, default=0) >= _HIGHEST_COUNT else [-each for each in numbers]
