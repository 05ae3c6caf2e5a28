"""SQLite: one file in the data directory, in WAL mode, with an fsync for each commit."""

import logging
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from broker.server.store import schema
from broker.server.store.base import Dialect, Row, Transaction
from broker.server.store.database import Announcement, DatabaseFailed, DiskFull, unfit_value
from broker.server.store.reserve import Reserve
from broker.server.store.transaction import OpenTransaction
from station_protocol.errors import Conflict

log = logging.getLogger("broker.store")

FILE_NAME = "station.db"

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
_DAMAGED = "the store is damaged; restore a backup"
_CURES = {
    sqlite3.SQLITE_FULL: "free some space on the station's disk and try again",
    sqlite3.SQLITE_IOERR: "check the station's disk and its free space, and try again",
    sqlite3.SQLITE_CANTOPEN: "check the data directory's permissions and free space",
    sqlite3.SQLITE_READONLY: "check the data directory's permissions",
    sqlite3.SQLITE_PERM: "check the data directory's permissions",
    sqlite3.SQLITE_BUSY: "close any other program that has the store open",
    sqlite3.SQLITE_PROTOCOL: "try again",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}


class SqliteConnection:
    dialect: Dialect = "sqlite"

    def __init__(self, path: Path, options: str, setup: Sequence[str] = ()) -> None:
        self._uri = f"{path.absolute().as_uri()}?{options}"
        self._setup = setup
        self._cursor: sqlite3.Cursor | None = None

    def begin_read(self) -> None:
        self.change("BEGIN", ())

    def begin_write(self, scopes: set[str]) -> None:
        self.change("BEGIN IMMEDIATE", ())

    def query(self, sql: str, params: Sequence[Any]) -> list[Row]:
        try:
            return (self._cursor or self._connect()).execute(sql, params).fetchall()
        except (sqlite3.Error, OverflowError, UnicodeError) as error:
            raise _explained(error) from None

    def change(self, sql: str, params: Sequence[Any]) -> int:
        try:
            return (self._cursor or self._connect()).execute(sql, params).rowcount
        except (sqlite3.Error, OverflowError, UnicodeError) as error:
            raise _explained(error) from None

    def undo(self) -> None:
        self.rollback()
        self.begin_write(set())

    def commit(self, announcements: Sequence[Announcement] = ()) -> None:
        self.change("COMMIT", ())

    def rollback(self) -> None:
        if self._cursor is not None and self._cursor.connection.in_transaction:
            try:
                self._cursor.execute("ROLLBACK")
            except sqlite3.Error:
                self.close()

    def shrink(self, spare_bytes: int) -> bool:
        free, page_bytes = self.query("SELECT * FROM pragma_freelist_count, pragma_page_size", ())[
            0
        ]
        pages = free - spare_bytes // page_bytes
        if pages > 0 and self.can_shrink():
            self._run_script(f"PRAGMA incremental_vacuum({min(pages, _SHRINK_PAGES)})")
            if pages > _SHRINK_PAGES:
                return True
        elif spare_bytes:
            return False
        # A backup may be reading the log for minutes, and writes must not wait for that.
        self._run_script("PRAGMA busy_timeout = 20; PRAGMA wal_checkpoint(TRUNCATE)")
        self._run_script("PRAGMA busy_timeout = 5000")
        return False

    def can_shrink(self) -> bool:
        return self.query("PRAGMA auto_vacuum", ()) == [(_INCREMENTAL,)]

    def allow_shrinking(self) -> None:
        """Rewrites the whole file, once. Without the disk space for that, it stays as it is."""
        try:
            if not self.can_shrink():
                self._run_script(f"PRAGMA auto_vacuum = {_INCREMENTAL}; VACUUM")
                self.shrink(0)
        except DatabaseFailed as failure:
            log.warning("the store's file will not shrink until a later start: %s", failure)

    def scan(self, table: str) -> Iterator[Row]:
        try:
            connection = (self._cursor or self._connect()).connection
            yield from connection.execute(f"SELECT * FROM {table}")
        except sqlite3.Error as error:
            raise _explained(error) from None

    def load(self, table: str, rows: Iterable[Row]) -> None:
        for row in rows:
            self.change(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def copy_to(self, target: "SqliteConnection") -> None:
        try:
            self._connect().connection.backup(target._connect().connection)
        except sqlite3.Error as error:
            raise _explained(error) from None

    def close(self) -> None:
        cursor, self._cursor = self._cursor, None
        if cursor is not None:
            cursor.connection.close()

    def _run_script(self, sql: str) -> None:
        """`execute` would stop a statement that has no columns after its first step."""
        try:
            (self._cursor or self._connect()).executescript(sql)
        except sqlite3.Error as error:
            raise _explained(error) from None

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


class _Writer(SqliteConnection):
    """On a full disk it stops the file from growing, and keeps the reserve's space for deleting."""

    def __init__(self, path: Path, reserve: Reserve) -> None:
        super().__init__(path, "mode=rw", _WRITER)
        self._reserve = reserve
        self._capped = False

    def begin_write(self, scopes: set[str]) -> None:
        room = self._reserve.keep_up()
        if room is not None:
            # The log is not used again from its start until the file has taken all of it.
            self._run_script("PRAGMA wal_checkpoint(PASSIVE)")
            ((pages, size),) = self.query("SELECT * FROM pragma_page_count, pragma_page_size", ())
            room = self._reserve.keep_up() or 0
            self._run_script(f"PRAGMA max_page_count = {pages + room // size}")
            # Overwriting a deleted page would take its size in the log. `shrink` cuts it off.
            self._run_script("PRAGMA secure_delete = FAST")
        elif self._capped:
            self._run_script(f"PRAGMA max_page_count = {_MOST_PAGES}; PRAGMA secure_delete = ON")
        self._capped = room is not None
        super().begin_write(scopes)

    def change(self, sql: str, params: Sequence[Any]) -> int:
        try:
            return super().change(sql, params)
        except DiskFull:
            self._reserve.release()
            raise

    def shrink(self, spare_bytes: int) -> bool:
        more = super().shrink(spare_bytes)
        self._reserve.trim()
        return more


class SqliteDatabase:
    shared = False
    readers = 2

    def __init__(self, path: Path) -> None:
        self._path = path
        self._opened = False

    @cached_property
    def _reserve(self) -> Reserve:
        return Reserve(self._path)

    def open(self, heard: Callable[[str | None, str | None], None]) -> str:
        if self._path.exists():
            self._reserve.release_if_full()
            # Either way of looking writes nothing; without a log, this way makes no file either.
            logged = any(Path(f"{self._path}-{end}").exists() for end in ("wal", "journal"))
            with closing(SqliteConnection(self._path, "mode=ro" if logged else "immutable=1")) as c:
                self._version(OpenTransaction(c))
        else:
            _create_private(self._path)
        with closing(SqliteConnection(self._path, "mode=rw", _WRITER)) as connection:
            connection.allow_shrinking()
            connection.begin_write(set())
            tx = OpenTransaction(connection)
            schema.upgrade(tx, self._version(tx))
            epoch = schema.ensure_epoch(tx)
            connection.commit()
        self._opened = True
        return epoch

    def connection(self, *, writes: bool) -> SqliteConnection:
        if writes:
            return _Writer(self._path, self._reserve)
        return SqliteConnection(self._path, "mode=ro")

    def backup(self, to: Path) -> None:
        with closing(self.connection(writes=False)) as source, closing(new_file(to)) as target:
            source.copy_to(target)
            schema.forget_epoch(OpenTransaction(target))

    def close(self) -> None:
        if self._opened:
            self._reserve.refill()

    def _version(self, tx: Transaction) -> int:
        tables = tx.all("SELECT name FROM sqlite_master WHERE type = 'table'")
        if tables and ("meta",) not in tables:
            raise Conflict(f"{self._path} is not a station's store; choose another data directory")
        return schema.check_version(tx) if tables else 0


def new_file(path: Path) -> SqliteConnection:
    """A connection to a database that is created for it."""
    _create_private(path)
    return SqliteConnection(path, "mode=rw")


def _create_private(path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600, exist_ok=False)
    except OSError as error:
        raise DatabaseFailed(f"cannot create {path}: {error.strerror}") from None


def _explained(error: Exception) -> Exception:
    if not isinstance(error, sqlite3.Error):
        return unfit_value(error)
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    kind = DiskFull if code == sqlite3.SQLITE_FULL else DatabaseFailed
    return kind(f"the store failed ({error}): {_CURES[code]}") if code in _CURES else error
