"""Puts the sessions and the listener together as one `Database`."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from broker.server.store import schema, terms
from broker.server.store.base import NEW_EPOCH
from broker.server.store.database import DatabaseFailed
from broker.server.store.postgres import catalog, marks
from broker.server.store.postgres.connection import PostgresConnection
from broker.server.store.postgres.listener import Listener
from broker.server.store.postgres.marks import MarkingConnection, Marks
from broker.server.store.postgres.server import ANSWER_SECONDS, STATEMENT_SECONDS, Server
from broker.server.store.sqlite.database import FILE_NAME, STREAMS_FILE_NAME, copy_into
from broker.server.store.transaction import OpenTransaction
from station_protocol.errors import Conflict

_STARTING_OVER = "PostgreSQL has another history now, and the station is starting over; try again"


class _Borrowed(PostgresConnection):
    """Runs a transaction on a session that its owner goes on to use."""

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()


class PostgresDatabase:
    shared = True
    readers = 2

    def __init__(self, url: str, data_dir: Path, *, mesh: bool) -> None:
        self._server = Server(url)
        self._marks = Marks(data_dir)
        self._listener = Listener(self._server, self._marks, mesh=mesh)
        self._connections: list[PostgresConnection] = []
        self.lineage = ""
        self.terms = ["", ""]
        self.losses: list[str] = []
        self._home: str | None = None

    def open(self, heard: Callable[[str | None, str | None], None]) -> None:
        self._upgrade_if_old()
        self._heard = heard
        self._listener.attach()
        with closing(self._first_connection()) as connection:
            connection.begin_write({"schema"})
            tx = OpenTransaction(connection)
            catalog.upgrade(tx, catalog.version(tx))
            self._home, last = catalog.home(tx), marks.stored(tx, self._marks.station)
            self.lineage = self._settle(connection, tx)
        self._marks.begin(self.lineage, last)
        self._listener.start(self._announce, self._interrupt_stuck, self._check_history)

    def connection(self, *, writes: bool, streams: bool = False) -> PostgresConnection:
        connection = MarkingConnection(self._connect, self._marks, self._listener.notify)
        self._connections.append(connection)
        return connection

    def backup(self, to: Path) -> None:
        source = self.connection(writes=False)
        try:
            with closing(source):
                source.begin_read()
                source.take_time()
                copy_into(to / FILE_NAME, source.scan, streams=False)
                copy_into(to / STREAMS_FILE_NAME, source.scan, streams=True)
        finally:
            self._connections.remove(source)

    def close(self) -> None:
        self._listener.stop()
        self._marks.close()

    def _first_connection(self) -> PostgresConnection:
        return PostgresConnection(
            partial(catalog.first_session, self._server), self._listener.notify
        )

    def _upgrade_if_old(self) -> None:
        """Stations of the older release must not find their tables changed under them."""
        with closing(self._first_connection()) as connection:
            connection.begin_write({"schema"})
            tx = OpenTransaction(connection)
            version = catalog.version(tx)
            versions = (version, version and schema.check_version(tx, schema.STREAMS_VERSION))
            if version and versions != (len(schema.MIGRATIONS), len(schema.STREAM_MIGRATIONS)):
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
            self._check_history(session)
        except BaseException:
            session.close()
            raise
        return session

    def _check_history(self, session: psycopg.Connection[Any]) -> None:
        """Any new session may be with another server than the last."""
        with closing(_Borrowed(lambda: session, self._listener.notify)) as connection:
            connection.begin_write({"schema"})
            tx = OpenTransaction(connection)
            # A restore may still be under way, so the station must not start over by itself.
            if not catalog.version(tx) or catalog.home(tx) != self._home:
                raise DatabaseFailed("the database was restored or replaced; restart the station")
            epoch = self._settle(connection, tx)
        if epoch != self.lineage:
            self._announce(NEW_EPOCH, epoch)
            raise DatabaseFailed(_STARTING_OVER)

    def _settle(self, connection: PostgresConnection, tx: OpenTransaction) -> str:
        """Commit, and tell the other stations of a new epoch."""
        before, epoch = schema.get_meta(tx, "epoch"), marks.settle(tx, self._marks)
        now = [terms.current(tx, logs) for logs in (terms.ROOMS, terms.STREAMS)]
        connection.commit([] if epoch == before else [(NEW_EPOCH, epoch, None)])
        self.terms = now
        return epoch

    def _announce(self, channel: str | None, subject: str | None) -> None:
        if channel == NEW_EPOCH:
            if subject == self.lineage:
                return
            self._listener.refusal = _STARTING_OVER
            self._interrupt_stuck()
        self._heard(channel, subject)

    def _interrupt_stuck(self) -> None:
        overdue = time.monotonic() - STATEMENT_SECONDS - ANSWER_SECONDS
        for connection in list(self._connections):
            since = connection.busy_since
            if self._listener.refusal is not None or (since is not None and since < overdue):
                connection.interrupt()
