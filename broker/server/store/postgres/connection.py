"""One session with PostgreSQL, which turns the portable SQL and its values into its own."""

import contextlib
import functools
import hashlib
import itertools
import re
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from broker.server.store.base import PLENTY, Dialect, Row
from broker.server.store.database import Announcement, DatabaseFailed
from broker.server.store.postgres.server import explained

_TOKEN = re.compile(r"'[^']*'|\?")
_FAULTS = (psycopg.Error, OverflowError, UnicodeError)
_SCAN_ROWS = 64


def table(sql: str) -> str:
    # The "C" collation orders text by its bytes, as SQLite does.
    sql = re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', sql)
    return re.sub(r"\s+WITHOUT ROWID\s*$", "", re.sub(r"\bBLOB\b", "BYTEA", sql))


@functools.lru_cache(maxsize=1024)
def statement(sql: str) -> bytes:
    numbers = itertools.count(1)
    return _TOKEN.sub(lambda m: f"${next(numbers)}" if m[0] == "?" else m[0], sql).encode()


def stored(value: Any) -> Any:
    """TEXT cannot hold NUL, so U+0001 escapes it, in a way that keeps order and prefixes."""
    if isinstance(value, str):
        return value.replace("\x01", "\x01\x02").replace("\x00", "\x01\x01")
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise OverflowError
        return int(value)
    return value


def loaded(value: Any) -> Any:
    if isinstance(value, str):
        if "\x01" in value:
            return value.replace("\x01\x01", "\x00").replace("\x01\x02", "\x01")
    elif isinstance(value, Decimal):  # The SUM of a BIGINT.
        return int(value)
    return value


class PostgresConnection:
    dialect: Dialect = "postgres"
    free_bytes = PLENTY

    def __init__(
        self,
        connect: Callable[[], psycopg.Connection[Any]],
        notify: Callable[[Sequence[Announcement]], str] = lambda announcements: "",
    ) -> None:
        self.busy_since: float | None = None
        self._connect = connect
        self._notify = notify
        self._cursor: psycopg.Cursor[Any] | None = None
        self._socket: socket.socket | None = None
        self._reading = False

    def begin_read(self) -> None:
        self._reading = True
        self._begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def begin_write(self, scopes: set[str]) -> None:
        # Every station takes all its locks first and in one order, so none waits in a circle.
        numbers = sorted(map(_lock_number, scopes))
        locks = ", ".join(f"pg_advisory_xact_lock({number})" for number in numbers)
        self._reading = False
        self._begin(f"BEGIN; SELECT {locks}; SAVEPOINT locked")

    def query(self, sql: str, params: Sequence[Any]) -> list[Row]:
        rows = self._execute(statement(sql), params).fetchall()
        return [tuple(map(loaded, row)) for row in rows]

    def change(self, sql: str, params: Sequence[Any]) -> int:
        return self._execute(statement(sql), params).rowcount

    def undo(self) -> None:
        self._execute(b"ROLLBACK TO locked")

    def commit(
        self, announcements: Sequence[Announcement] = (), reached: dict[int, int] | None = None
    ) -> None:
        # After a failed statement a bare COMMIT would roll back and report no error.
        self._execute(f"RELEASE locked; {self._notify(announcements)} COMMIT".encode())

    def rollback(self) -> None:
        if self._cursor is None:
            return
        if self._cursor.connection.info.transaction_status != TransactionStatus.IDLE:
            try:
                # A read has nothing to undo, and ROLLBACK makes psycopg drop prepared statements.
                self._execute(b"COMMIT" if self._reading else b"ROLLBACK")
            except DatabaseFailed:
                self.close()

    def shrink(self, spare_bytes: int) -> bool:
        """The server's autovacuum sees to that."""
        return False

    def checkpoint(self) -> None:
        """The server makes its own."""

    def empty_log(self, patience: float) -> bool:
        """The server's WAL is not ours to empty."""
        return True

    def scan(self, table: str) -> Iterator[Row]:
        self.change(f"DECLARE scan NO SCROLL CURSOR FOR SELECT * FROM {table}", ())
        while rows := self.query(f"FETCH {_SCAN_ROWS} FROM scan", ()):
            yield from rows
        self.change("CLOSE scan", ())

    def load(self, table: str, rows: Iterable[Row]) -> None:
        assert self._cursor is not None, "rows are loaded inside a transaction"
        try:
            with self._cursor.copy(f"COPY {table} FROM STDIN".encode()) as copy:
                for row in rows:
                    copy.write_row([stored(value) for value in row])
        except _FAULTS as error:
            raise explained(error) from None

    def take_time(self) -> None:
        """Lift the time limits from this transaction: for work on whole tables."""
        self._execute(
            b"SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0"
        )

    def interrupt(self) -> None:
        """From any thread: fail the statement under way, without the server's help."""
        if (link := self._socket) is not None:
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        cursor, link, self._cursor, self._socket = self._cursor, self._socket, None, None
        if cursor is not None and link is not None:
            cursor.connection.close()
            link.close()

    def _begin(self, sql: str) -> None:
        if self._cursor is not None:
            try:
                self._execute(sql.encode())
                return
            except DatabaseFailed:
                if self._cursor is not None:
                    raise
                # The session died while idle, which says nothing of the server as it is now.
        try:
            connection = self._connect()
        except psycopg.Error as error:
            raise explained(error) from None
        self._socket = socket.socket(fileno=socket.dup(connection.fileno()))
        self._cursor = connection.cursor()
        self._execute(sql.encode())

    def _execute(self, sql: bytes, params: Sequence[Any] = ()) -> psycopg.Cursor[Any]:
        cursor = self._cursor
        if cursor is None:
            raise explained(psycopg.OperationalError())
        self.busy_since = time.monotonic()
        try:
            if not params:
                return cursor.execute(sql, prepare=False)
            return cursor.execute(sql, [stored(value) for value in params])
        except _FAULTS as error:
            if cursor.connection.closed:
                self.close()
            raise explained(error) from None
        finally:
            self.busy_since = None


def _lock_number(scope: str) -> int:
    digest = hashlib.blake2b(scope.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
