"""Rebuilds a file whose pages are damaged, from the rows that can still be read."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from broker.server.store import schema
from broker.server.store.base import Row, Transaction
from broker.server.store.database import DatabaseFailed
from broker.server.store.sqlite.connection import SqliteConnection, new_file
from broker.server.store.sqlite.database import (
    FILE_NAME,
    STREAMS_FILE_NAME,
    make_streams_file,
    put_in_place,
)
from broker.server.store.transaction import OpenTransaction
from station_protocol.errors import Damaged, Unavailable

_UNREADABLE = (Damaged, sqlite3.Error)
_ROWS_AT_ONCE = 64


def flaw(tx: Transaction, table: str = "") -> str | None:
    """The first that SQLite finds in the pages and indexes of a table, or of the whole file."""
    try:
        rows = tx.all(f"PRAGMA integrity_check({table or 1_000_000})")
    except _UNREADABLE:
        return "a page cannot be read"
    # SQLite 3.40 finds NULLs that are not there, in some tables without a rowid.
    no_flaw = ("ok", "NULL value") if sqlite3.sqlite_version.startswith("3.40.") else "ok"
    return next((row[0].splitlines()[-1] for row in rows if not row[0].startswith(no_flaw)), None)


def salvage(directory: Path) -> list[str]:
    """Of a stopped station. Says what it did. A file that it replaces is set aside whole."""
    done, has_streams = [], True
    for path in (directory / FILE_NAME, directory / STREAMS_FILE_NAME):
        draft, version = Path(f"{path}.repaired"), 0
        draft.unlink(missing_ok=True)
        # With this, SQLite also opens a file that was cut short.
        source = SqliteConnection(path, "mode=ro", ["PRAGMA writable_schema = ON"])
        key = schema.VERSION if path.name == FILE_NAME else schema.STREAMS_VERSION
        try:
            with closing(source), closing(SqliteConnection(path, "mode=ro")) as strict:
                with suppress(*_UNREADABLE, ValueError):
                    version = path.exists() and schema.check_version(OpenTransaction(source), key)
                if path.name == FILE_NAME:
                    has_streams = version > schema.LAST_WITH_STREAMS
                if not version and path.exists() and path.stat().st_size:
                    raise Damaged(f"{path} is beyond repair; restore a backup")
                if version and flaw(OpenTransaction(strict)):
                    torn = ", ".join(_rebuild(source, draft)) or "no table"
                    done.append(f"rebuilt {path.name}, in which rows of {torn} were unreadable")
                elif not version and has_streams:
                    make_streams_file(draft)
                    done.append(f"{path.name} was missing or empty, so all streams are gone")
                else:
                    continue
        except DatabaseFailed as failure:
            draft.unlink(missing_ok=True)
            raise Unavailable(f"the repair failed: {failure}") from None
        put_in_place(path, draft)
    return done


def _rebuild(source: SqliteConnection, path: Path) -> list[str]:
    """Returns the tables that it could not read whole. The search index is built again later."""
    torn: dict[str, None] = {}
    with closing(new_file(path)) as target:
        target.run_script("PRAGMA auto_vacuum = INCREMENTAL; BEGIN")
        made = source.query(
            "SELECT type, name, sql FROM sqlite_master"
            " WHERE sql IS NOT NULL AND name NOT GLOB 'search_words_*' ORDER BY type DESC",
            (),
        )
        try:
            for _, _, sql in made:
                target.change(sql, ())
        except (sqlite3.Error, TypeError):
            raise Damaged(f"{path.stem} is beyond repair; restore a backup") from None
        for kind, table, sql in made:
            if kind == "table" and not table.startswith("search_"):
                for row in _rows(source, table, sql, torn):
                    marks = ", ".join("?" * len(row))
                    with suppress(sqlite3.IntegrityError):
                        target.change(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", row)
        target.commit()
    return list(torn)


def _rows(source: SqliteConnection, table: str, sql: str, torn: dict[str, None]) -> Iterator[Row]:
    """Past a bad page it leaps ever further, and from where it lands it goes back too."""

    def walk(start: int, sign: str) -> Iterator[Row]:
        select = f"SELECT rowid, * FROM {table} NOT INDEXED WHERE rowid {sign} ?"
        order, limit = "DESC" if sign == "<" else "", _ROWS_AT_ONCE
        while True:
            try:
                rows = source.query(f"{select} ORDER BY rowid {order} LIMIT {limit}", [start])
            except _UNREADABLE:
                torn[table] = None
                if limit == 1:
                    return
                limit = 1
                continue
            yield from rows
            if not rows or (rows[-1][0] >= start if order else rows[-1][0] <= start):
                return
            start = rows[-1][0]

    if "WITHOUT ROWID" in sql:  # These can only be read from their two ends.
        key = source.query("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [table])
        for order in ("ASC", "DESC"):
            try:
                columns = ", ".join(f"{column} {order}" for (column,) in key)
                yield from source.scan(f"{table} ORDER BY {columns}")
                return
            except _UNREADABLE:
                torn[table] = None
        return
    reached, leap = 0, 0
    while reached + leap < 2**48:
        start, before = reached + leap, reached
        for rowid, *row in walk(start, ">"):
            reached = max(reached, rowid)
            yield tuple(row)
        if leap and reached > before:
            for rowid, *row in walk(start + 1, "<"):
                if rowid <= before:
                    break
                yield tuple(row)
        leap = 1 if reached > before else 2 * leap or 1
        if table not in torn:
            return
