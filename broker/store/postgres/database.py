"""Puts the sessions and the listener together as one `Database`."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg

from broker.store import schema
from broker.store.database import DatabaseFailed
from broker.store.postgres import catalog
from broker.store.postgres.connection import PostgresConnection
from broker.store.postgres.listener import Listener
from broker.store.postgres.server import ANSWER_SECONDS, STATEMENT_SECONDS, Server
from broker.store.sqlite import new_file
from broker.store.transaction import OpenTransaction
from station_protocol.errors import Conflict


class PostgresDatabase:
    shared = True
    readers = 4

    def __init__(self, url: str, *, mesh: bool) -> None:
        self._server = Server(url)
        self._listener = Listener(self._server, mesh=mesh)
        self._connections: list[PostgresConnection] = []
        self._history: tuple[str | None, ...] = ()

    def open(self, heard: Callable[[str | None, str | None], None]) -> str:
        self._upgrade_if_old()
        self._listener.start(heard, self._interrupt_stuck)
        with closing(PostgresConnection(lambda: catalog.first_session(self._server))) as connection:
            connection.begin_write({"schema"})
            tx = OpenTransaction(connection)
            catalog.upgrade(tx, catalog.version(tx))
            epoch = catalog.epoch(tx)
            self._history = (epoch, schema.get_meta(tx, "home"))
            connection.commit()
        return epoch

    def connection(self, *, writes: bool) -> PostgresConnection:
        connection = PostgresConnection(self._connect, self._listener.notify)
        self._connections.append(connection)
        return connection

    def backup(self, to: Path) -> None:
        source = self.connection(writes=False)
        try:
            with closing(source), closing(new_file(to)) as target:
                source.begin_read()
                source.take_time()
                target.begin_write(set())
                tx = OpenTransaction(target)
                schema.upgrade(tx, 0)
                tx.change("DELETE FROM meta")
                for table in schema.table_names():
                    target.load(table, source.scan(table))
                schema.forget_epoch(tx)
                target.commit()
        finally:
            self._connections.remove(source)

    def close(self) -> None:
        self._listener.stop()

    def _upgrade_if_old(self) -> None:
        """Stations of the older release must not find their tables changed under them."""
        with closing(PostgresConnection(lambda: catalog.first_session(self._server))) as connection:
            connection.begin_write({"schema"})
            tx = OpenTransaction(connection)
            version = catalog.version(tx)
            if 0 < version < len(schema.MIGRATIONS):
                if catalog.has_other_stations(tx):
                    raise Conflict("this release must upgrade the store; stop all other stations")
                connection.take_time()
                catalog.upgrade(tx, version)
                connection.commit()

    def _connect(self) -> psycopg.Connection[Any]:
        if (refusal := self._listener.refusal) is not None:
            raise DatabaseFailed(refusal)
        session = self._server.connect()
        try:
            sql = f"SELECT value, {catalog.HOME} FROM meta WHERE name = 'epoch'"
            same = session.execute(sql.encode()).fetchone() == self._history
        except psycopg.errors.UndefinedTable:
            same = False
        except psycopg.Error:
            session.close()
            raise
        if not same:
            session.close()
            raise DatabaseFailed("the database was restored or replaced; restart the station")
        return session

    def _interrupt_stuck(self) -> None:
        overdue = time.monotonic() - STATEMENT_SECONDS - ANSWER_SECONDS
        for connection in list(self._connections):
            since = connection.busy_since
            if self._listener.refusal is not None or (since is not None and since < overdue):
                connection.interrupt()
