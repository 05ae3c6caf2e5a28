"""Locks a database, sets up its tables, and notices when it was restored."""

from contextlib import closing
from typing import Any

import psycopg

from broker.server.store import schema
from broker.server.store.base import Transaction
from broker.server.store.database import DatabaseFailed
from broker.server.store.postgres import connection as dialect
from broker.server.store.postgres.connection import PostgresConnection
from broker.server.store.postgres.server import Server
from station_protocol.errors import Conflict, InvalidRequest

LOCK_MS = 1000
"""A station that has just stopped may hold its lock for a moment longer."""

# Locks with two numbers never meet those of scopes, which have one.
_IN_USE = "1903520099, 1"

# A dump that is restored, even over its own database, gets tables with new object ids.
HOME = """(
    SELECT concat_ws(':', system_identifier, oid, 'meta'::regclass::oid)
    FROM pg_database, pg_control_system() WHERE datname = current_database()
)"""


def lock_database(connection: psycopg.Connection[Any], *, mesh: bool) -> None:
    """Hold the database while the session lasts: alone, or with the other stations of a mesh."""
    lock = "pg_advisory_lock_shared" if mesh else "pg_advisory_lock"
    try:
        connection.execute(f"SET LOCAL lock_timeout = {LOCK_MS}; SELECT {lock}({_IN_USE})".encode())
    except psycopg.errors.LockNotAvailable:
        raise Conflict(
            "another station is using this PostgreSQL database; stations can share one only if "
            "each of them is started with --backplane"
        ) from None


def first_session(server: Server) -> psycopg.Connection[Any]:
    try:
        return server.connect()
    except psycopg.Error as error:
        raise DatabaseFailed(
            f"cannot use PostgreSQL ({server.reason(error)}); "
            "check that it runs, and the store's URL"
        ) from None


def alone(server: Server) -> closing[PostgresConnection]:
    """A connection for work that no station may run beside."""

    def connect() -> psycopg.Connection[Any]:
        session = first_session(server)
        try:
            lock_database(session, mesh=False)
        except Conflict:
            session.close()
            raise Conflict("a station is using this PostgreSQL database; stop it first") from None
        return session

    return closing(PostgresConnection(connect))


def version(tx: Transaction) -> int:
    """0 if the database has no store yet."""
    if tx.one("SELECT current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')") != (True,):
        raise InvalidRequest("the database cannot hold all text; create it with ENCODING 'UTF8'")
    ours = tx.one(
        "SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass('meta') AND attname = 'value'"
    )
    return 0 if ours is None else schema.check_version(tx)


def upgrade(tx: Transaction, from_version: int) -> None:
    try:
        schema.upgrade(tx, from_version, dialect.table)
        schema.upgrade_streams(tx, dialect.table)
    except psycopg.errors.DuplicateTable as error:
        raise Conflict(
            f"the database belongs to another program ({error.diag.message_primary}); "
            "give the station an empty one"
        ) from None


def if_allowed(tx: Transaction, sql: str) -> str:
    """The one value that it selects, or "" from a server that refuses it, as Aurora may."""
    tx.change("SAVEPOINT asking")
    try:
        return str(tx.all(sql)[0][0])
    except (DatabaseFailed, psycopg.Error):
        tx.change("ROLLBACK TO asking")
        return ""


def has_other_stations(tx: Transaction) -> bool:
    return tx.one(f"SELECT pg_try_advisory_xact_lock({_IN_USE})") != (True,)


def epoch(tx: Transaction) -> str:
    """The stored epoch, or a new one if the tables are not where they were last opened."""
    if schema.get_meta(tx, "home") != home(tx):
        schema.forget_epoch(tx)
        settle(tx)
    return schema.ensure_epoch(tx)


def settle(tx: Transaction) -> None:
    schema.set_meta(tx, "home", home(tx))


def home(tx: Transaction) -> str:
    return str(tx.all(f"SELECT {HOME}")[0][0])
