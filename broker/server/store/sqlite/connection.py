"""One connection to a file. A file has one that writes, and only that one makes checkpoints."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from broker.server.store.base import PLENTY, Dialect, Row
from broker.server.store.damage import CURE
from broker.server.store.database import (
    Announcement,
    Collided,
    DatabaseFailed,
    DiskFull,
    unfit_value,
)
from broker.server.store.sqlite.reserve import Reserve
from broker.server.store.sqlite.witness import COMMITS, Witness
from station_protocol.errors import Damaged
from station_protocol.limits import MIB

log = logging.getLogger("broker.store")

_WRITER = (
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = FULL",
    "PRAGMA fullfsync = ON",  # On macOS a plain fsync stops at the drive's cache.
    "PRAGMA secure_delete = ON",  # What is redacted or deleted is overwritten.
    "PRAGMA journal_size_limit = 16777216",
    "PRAGMA cache_size = -8192",
)
_INCREMENTAL = 2
_SHRINK_PAGES = 1024
_MOST_PAGES = 2**32 - 2
_AMPLE_BYTES, _LOOK_SECONDS = 1024 * MIB, 0.1
"""With so much free, the disk is looked at only so often."""
_COUNT_COMMIT = (
    "INSERT INTO meta VALUES ('commits', 1)"
    " ON CONFLICT (name) DO UPDATE SET value = value + 1 RETURNING value"
)
_CURES = {
    sqlite3.SQLITE_FULL: "free some space on the station's disk and try again",
    sqlite3.SQLITE_IOERR: "check the station's disk and its free space, and try again",
    sqlite3.SQLITE_CANTOPEN: "check the data directory's permissions and free space",
    sqlite3.SQLITE_READONLY: "check the data directory's permissions",
    sqlite3.SQLITE_PERM: "check the data directory's permissions",
    sqlite3.SQLITE_BUSY: "close any other program that has the store open",
    sqlite3.SQLITE_PROTOCOL: "try again",
}


class SqliteConnection:
    dialect: Dialect = "sqlite"
    free_bytes = PLENTY
    _step_pages = _SHRINK_PAGES

    def __init__(self, path: Path, options: str, setup: Sequence[str] = ()) -> None:
        self._uri = f"{path.absolute().as_uri()}?{options}"
        self._name, self._setup = path.name, setup
        self._cursor: sqlite3.Cursor | None = None

    def begin_read(self) -> None:
        self.change("BEGIN", ())

    def begin_write(self, scopes: set[str]) -> None:
        self.change("BEGIN IMMEDIATE", ())

    def query(self, sql: str, params: Sequence[Any]) -> list[Row]:
        try:
            return (self._cursor or self._connect()).execute(sql, params).fetchall()
        except (sqlite3.Error, OverflowError, UnicodeError) as error:
            if self._cursor and str(error).startswith("Could not decode"):
                # From now on such text is read, so that its row fails its checksum and no other.
                self._cursor.connection.text_factory = partial(
                    str, encoding="utf8", errors="replace"
                )
                return self.query(sql, params)
            raise self._explained(error) from None

    def change(self, sql: str, params: Sequence[Any]) -> int:
        try:
            return (self._cursor or self._connect()).execute(sql, params).rowcount
        except (sqlite3.Error, OverflowError, UnicodeError) as error:
            raise self._explained(error) from None

    def undo(self) -> None:
        self.rollback()
        self.begin_write(set())

    def commit(
        self, announcements: Sequence[Announcement] = (), reached: dict[int, int] | None = None
    ) -> None:
        self.change("COMMIT", ())

    def rollback(self) -> None:
        if self._cursor is not None and self._cursor.connection.in_transaction:
            try:
                self._cursor.execute("ROLLBACK")
            except sqlite3.Error:
                self.close()

    def shrink(self, spare_bytes: int) -> bool:
        sizes = "SELECT * FROM pragma_freelist_count, pragma_page_size"
        ((free, page_bytes),) = self.query(sizes, ())
        pages = free - spare_bytes // page_bytes
        if pages > 0 and self.can_shrink():
            self.run_script(f"PRAGMA incremental_vacuum({min(pages, self._step_pages)})")
            if pages > self._step_pages:
                return True
        elif spare_bytes:
            return False
        self.empty_log(0.02)  # A backup may read it for minutes, and writes must not wait for that.
        return False

    def checkpoint(self) -> None:
        self.run_script("PRAGMA wal_checkpoint(PASSIVE)")

    def empty_log(self, patience: float) -> bool:
        self.run_script(f"PRAGMA busy_timeout = {round(patience * 1000)}")
        try:
            return not self.query("PRAGMA wal_checkpoint(TRUNCATE)", ())[0][0]
        finally:
            self.run_script("PRAGMA busy_timeout = 5000")

    def can_shrink(self) -> bool:
        return self.query("PRAGMA auto_vacuum", ()) == [(_INCREMENTAL,)]

    def allow_shrinking(self) -> None:
        """Rewrites the whole file, once. Without the disk space for that, it stays as it is."""
        try:
            if not self.can_shrink():
                self.run_script(f"PRAGMA auto_vacuum = {_INCREMENTAL}; VACUUM")
                self.shrink(0)
        except DatabaseFailed as failure:
            log.warning("the store's file will not shrink until a later start: %s", failure)

    def scan(self, table: str) -> Iterator[Row]:
        try:
            connection = (self._cursor or self._connect()).connection
            yield from connection.execute(f"SELECT * FROM {table}")
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def load(self, table: str, rows: Iterable[Row]) -> None:
        for row in rows:
            self.change(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def copy_to(self, target: "SqliteConnection") -> None:
        try:
            (self._cursor or self._connect()).connection.backup(target._connect().connection)
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def close(self) -> None:
        cursor, self._cursor = self._cursor, None
        if cursor is not None:
            cursor.connection.close()

    def run_script(self, sql: str) -> None:
        """`execute` would stop a statement that has no columns after its first step."""
        try:
            (self._cursor or self._connect()).executescript(sql)
        except (sqlite3.Error, UnicodeError) as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> Exception:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if isinstance(error, UnicodeDecodeError):  # Of a message that quotes a damaged schema.
            code = sqlite3.SQLITE_CORRUPT
        elif not isinstance(error, sqlite3.Error):
            return unfit_value(error)
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return Damaged(f"{self._name} is damaged ({error}); {CURE}, or restore a backup")
        kind = DiskFull if code == sqlite3.SQLITE_FULL else DatabaseFailed
        return kind(f"the store failed ({error}): {_CURES[code]}") if code in _CURES else error

    def _connect(self) -> sqlite3.Cursor:
        connection = sqlite3.connect(
            self._uri, uri=True, isolation_level=None, cached_statements=512
        )
        try:
            for sql in self._setup:
                connection.execute(sql)
        except sqlite3.Error:
            connection.close()
            raise
        self._cursor = connection.cursor()
        return self._cursor


class Writer(SqliteConnection):
    """On a full disk it stops the file from growing, and keeps the reserve's space for deleting.

    One that `yields` has no `free_bytes` well before that, so that the other file still has some.
    """

    def __init__(
        self,
        path: Path,
        reserve: Reserve,
        committing: threading.Lock,
        witness: Witness | None,
        *,
        yields: bool,
    ) -> None:
        setup = (*_WRITER, f"PRAGMA wal_autocheckpoint = {reserve.log_pages}")
        super().__init__(path, "mode=rw", setup)
        self._reserve, self._committing, self._witness = reserve, committing, witness
        self._yields = yields
        self._capped = False
        self._look_at = 0.0
        self._changes = 0

    def begin_write(self, scopes: set[str]) -> None:
        if self._reserve.released or time.monotonic() >= self._look_at:
            self._mind_the_disk()
        super().begin_write(scopes)
        self._changes = self._total_changes()

    def change(self, sql: str, params: Sequence[Any]) -> int:
        try:
            return super().change(sql, params)
        except DiskFull as full:
            # Until the commit, it is the cap that refuses, and more space would not help.
            if (sql == "COMMIT" or not self._capped) and self._reserve.release():
                raise Collided(str(full)) from None
            raise

    def commit(
        self, announcements: Sequence[Announcement] = (), reached: dict[int, int] | None = None
    ) -> None:
        """A commit that adds to a log needs no count: its loss would show in that log."""
        witness, reached = self._witness, reached or {}
        if witness and not witness.knows(reached) and self._total_changes() != self._changes:
            reached = {COMMITS: int(self.query(_COUNT_COMMIT, ())[0][0]), **reached}
        with self._committing:
            self.change("COMMIT", ())
        if witness:
            witness.note(reached)

    def shrink(self, spare_bytes: int) -> bool:
        self._mind_the_disk()
        more = super().shrink(0 if self._capped else spare_bytes)
        self._reserve.trim()
        return more

    def _total_changes(self) -> int:
        return self._cursor.connection.total_changes if self._cursor else 0

    def _mind_the_disk(self) -> None:
        growth = self._reserve.keep_up()
        if growth is not None:
            # The log is not used again from its start until the file has taken all of it.
            self._checkpoint()
            ((pages, size),) = self.query("SELECT * FROM pragma_page_count, pragma_page_size", ())
            growth = self._reserve.keep_up() or 0
            self.run_script(f"PRAGMA max_page_count = {pages + growth // size}")
            # Overwriting a deleted page would take its size in the log. `shrink` cuts it off.
            self.run_script("PRAGMA secure_delete = FAST")
        elif self._capped:
            self.run_script(f"PRAGMA max_page_count = {_MOST_PAGES}; PRAGMA secure_delete = ON")
        self._capped = growth is not None
        self._step_pages = 16 if self._capped else self._reserve.log_pages
        free = self._reserve.free()
        self._look_at = time.monotonic() + _LOOK_SECONDS if free > _AMPLE_BYTES else 0
        if self._yields:
            sizes = "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            ((pages, unused, size),) = self.query(sizes, ())
            self.free_bytes = self._reserve.spare(used=(pages - unused) * size)

    def _checkpoint(self) -> None:
        while True:
            try:
                return self.checkpoint()
            except DiskFull:
                if not self._reserve.release():
                    return None


def new_file(path: Path) -> SqliteConnection:
    """A connection to a database that is created for it."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600, exist_ok=False)
    except OSError as error:
        raise DatabaseFailed(f"cannot create {path}: {error.strerror}") from None
    return SqliteConnection(path, "mode=rw")
