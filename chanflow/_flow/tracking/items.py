"""The ledger of ``source(items, ack=..., nack=..., resume=..., key=...)``."""

import os
import sqlite3
from collections.abc import Callable, Iterable
from numbers import Integral, Number
from typing import Any, NamedTuple

from trio.lowlevel import enable_ki_protection

from ..._files.state import StateFile
from .tracker import Envelope, Tracker

_CACHE_KIBIBYTES = 1 << 16
# The hash comes first, since searching by a number is quicker.
_TABLE = "CREATE TABLE done (hash, key, count, PRIMARY KEY (hash, key)) WITHOUT ROWID"
_ADD = "INSERT INTO done VALUES (?, ?, 1) ON CONFLICT (hash, key) DO UPDATE SET count = count + 1"
_USE_UP = "UPDATE done SET count = count - 1 WHERE hash = ? AND key = ? AND count"


class Tracking(NamedTuple):
    ack: Callable[[list[Any]], object] | None
    nack: Callable[[list[Any]], object] | None
    resume: str | None
    key: Callable[[Any], object] | None


def text_of(key: object) -> str:
    """How a key is stored: as a Python literal in ASCII, the same for keys that are equal."""
    return ascii(key if type(key) is str or type(key) is int else _plain(key))


def _plain(key: object) -> object:
    if isinstance(key, os.PathLike):
        key = os.fspath(key)
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, bytes):
        return bytes(key)
    if isinstance(key, Integral) or (isinstance(key, float) and key.is_integer()):
        return int(key)
    if isinstance(key, Number):
        return float(key) if isinstance(key, float) else str(key)
    if isinstance(key, tuple):
        return tuple(map(_plain, key))
    raise TypeError(
        "resume needs a key for each item that is a string, bytes, a number, a path or a tuple of "
        f"those, got {type(key).__name__}; pass key=, with a function that always returns one"
    )


class DoneKeys:
    """The keys from earlier runs, in a temporary database, so that memory doesn't follow them."""

    def __init__(self, batches: Iterable[list[str]]) -> None:
        db = sqlite3.connect("", check_same_thread=False)
        try:
            db.execute(f"PRAGMA cache_size = -{_CACHE_KIBIBYTES}")
            db.execute(_TABLE)
            for keys in batches:
                keys.sort(key=hash)
                db.executemany(_ADD, zip(map(hash, keys), keys, strict=True))
        except BaseException:
            db.close()
            raise
        self._left = db.total_changes  # once all are used up, nothing needs looking up
        self._cursor = db.cursor()
        self.close = db.close

    def use_up(self, key: str) -> bool:
        """Each time that a key was done stands for one item, since items may repeat."""
        if not (self._left and self._cursor.execute(_USE_UP, (hash(key), key)).rowcount):
            return False
        self._left -= 1
        return True


class ItemLedger:
    """
    Attributes:
        unsettled: By serial, the items that have been read and are not done.
        to_ack: Items that are done.
    """

    def __init__(self, tracker: Tracker, tracking: Tracking) -> None:
        self.tracking = tracking
        self.unsettled: dict[int, Any] = {}
        self.to_ack: list[Any] = []
        self.skipped = 0
        self._tracker = tracker
        self._tags = tracker.add(self)
        self._serial = 0
        self._keeps_items = tracking.ack is not None or tracking.nack is not None
        self._keys: dict[int, str] = {}
        self._new_keys: list[str] = []
        self._done_keys: DoneKeys | None = None

    @enable_ki_protection
    def enter(self, item: Any) -> int:
        self._serial = serial = self._serial + 1
        self.unsettled[serial] = item if self._keeps_items else None
        return next(self._tags)

    @enable_ki_protection
    def enter_all(self, items: list[Any]) -> list[Envelope]:
        """For a source with no ``resume``."""
        self.unsettled.update(enumerate(items, self._serial + 1))
        self._serial += len(items)
        return list(zip(items, self._tags, strict=False))

    def was_done_before(self, item: Any) -> bool:
        """For the item that has just entered."""
        assert self._done_keys is not None
        key_of = self.tracking.key
        key = text_of(item if key_of is None else key_of(item))
        if self._done_keys.use_up(key):
            self.skipped += 1
            return True
        self._keys[self._serial] = key
        return False

    def settle(self, serials: list[int]) -> None:
        serials.sort()
        items = list(map(self.unsettled.pop, serials))
        if self.tracking.ack is not None:
            self.to_ack += items
        if keys := self._keys:
            self._new_keys += [keys.pop(serial) for serial in serials if serial in keys]

    kind = "keys"

    def load(self, saved: Any, state: StateFile, number: int) -> None:
        self._done_keys = DoneKeys(state.keys(number))

    @property
    def has_news(self) -> bool:
        return bool(self._new_keys)

    def snapshot(self) -> tuple[Any, list[str]]:
        keys, self._new_keys = self._new_keys, []
        return None, keys

    def close(self) -> None:
        if self._done_keys is not None:
            self._done_keys.close()
