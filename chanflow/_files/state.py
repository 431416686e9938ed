"""The SQLite file of ``resume=``. docs/resuming.md describes its format.

One transaction at a time changes it, and its lock is held from opening to closing.
"""

import json
import os
import sqlite3
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

from .blocks import size_on_disk

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"cflw")
_TABLES = (
    "CREATE TABLE progress (json TEXT NOT NULL, crc32 INTEGER NOT NULL)",
    "CREATE TABLE keys (source INTEGER NOT NULL, lines TEXT NOT NULL, crc32 INTEGER NOT NULL)",
)


def start_over(path: str) -> str:
    return f"to start over, delete {path}, and the next run will replace any output"


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode())


class StateFile:
    """Use it from one thread at a time."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._key_rows = 0
        if size_on_disk(path) == 1:  # which SQLite takes for an empty database
            raise self._damaged("it has one byte")
        with self._explaining():
            # With no GIL, a statement cached by another thread keeps the lock after `close`.
            self._db = sqlite3.connect(
                os.path.abspath(path),
                timeout=0,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=0,
            )

    def load(self) -> Any:
        """Lock and check the file. Return the progress that was last saved, or None."""
        with self._explaining():
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("BEGIN EXCLUSIVE")
            if not (self._ask("PRAGMA application_id") or self._ask("PRAGMA schema_version")):
                self._create()
            self._check()
            self._db.execute("COMMIT")
            rows = self._db.execute("SELECT json, crc32 FROM progress").fetchall()
            self._key_rows = self._ask("SELECT count(*) FROM keys")
        if len(rows) != 1:
            raise self._damaged("its progress is missing")
        saved = json.loads(self._verified(*rows[0]))
        if saved["key_rows"] != self._key_rows:
            raise self._damaged("keys are missing")
        return saved["job"]

    def _create(self) -> None:
        self._db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        self._db.execute(f"PRAGMA user_version = {VERSION}")
        for table in _TABLES:
            self._db.execute(table)
        self._write_progress(None)

    def _check(self) -> None:
        if self._ask("PRAGMA application_id") != _APPLICATION_ID:
            raise ValueError(
                f"{self.path} is another program's database; give resume= a path of its own"
            )
        if (version := self._ask("PRAGMA user_version")) > VERSION:
            raise ValueError(
                f"{self.path} has format version {version}, and this chanflow reads up to "
                f"{VERSION}; upgrade chanflow to go on with that job"
            )
        if (verdict := self._ask("PRAGMA quick_check(1)")) != "ok":
            raise self._damaged(verdict)

    def keys(self, source: int) -> Iterator[list[str]]:
        with self._explaining():
            rows = self._db.execute("SELECT source, lines, crc32 FROM keys")
            for owner, lines, checksum in rows:
                self._verified(f"{owner} {lines}", checksum)
                if owner == source:
                    yield lines.split("\n")

    def save(self, job: Any, new_keys: dict[int, list[str]]) -> None:
        with self._explaining():
            self._db.execute("BEGIN")
            for source, keys in new_keys.items():
                lines = "\n".join(keys)
                row = source, lines, _checksum(f"{source} {lines}")
                self._db.execute("INSERT INTO keys VALUES (?, ?, ?)", row)
            self._key_rows += len(new_keys)
            self._write_progress(job)
            self._db.execute("COMMIT")

    def _write_progress(self, job: Any) -> None:
        text = json.dumps({"key_rows": self._key_rows, "job": job})
        self._db.execute("DELETE FROM progress")
        self._db.execute("INSERT INTO progress VALUES (?, ?)", (text, _checksum(text)))

    def close(self) -> None:
        self._db.close()

    def _ask(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]

    def _verified(self, text: object, checksum: int) -> str:
        if not isinstance(text, str) or _checksum(text) != checksum:
            raise self._damaged("a checksum is wrong")
        return text

    def _damaged(self, reason: object) -> ValueError:
        return ValueError(
            f"{self.path} is damaged, or is no state file ({reason}); restore it from a copy, "
            f"give resume= another path, or {start_over(self.path)}"
        )

    @contextmanager
    def _explaining(self) -> Generator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                message = f"{self.path} is in use by another run; wait until that has ended"
                raise RuntimeError(message) from None
            if code in _DISK_ERRORS:
                raise OSError(
                    f"{self.path} can't be kept up to date ({error}); it needs a folder "
                    "that exists, can be written to, and has free space"
                ) from error
            raise self._damaged(error) from error


_DISK_ERRORS = (
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)
