"""Carries announcements between stations with NOTIFY, and watches that the server answers."""

import logging
import secrets
import selectors
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import psycopg
from psycopg.sql import Literal

from broker.server.store.database import Announcement, DatabaseFailed
from broker.server.store.postgres import catalog
from broker.server.store.postgres.marks import Marks
from broker.server.store.postgres.server import ANSWER_SECONDS, DOWN, Server
from station_protocol.errors import Conflict

log = logging.getLogger("broker.store")

_CHANNEL = "quic_station"
_PAYLOAD_BYTES = 7900
_PING_SECONDS = 1
_RETRY_SECONDS = 0.2

_payloads = msgspec.json.Decoder(tuple[str, str, int, int, str, str | None])


class Listener:
    """A thread with a session of its own, which also holds the station's claim on the database."""

    def __init__(self, server: Server, marks: Marks, *, mesh: bool) -> None:
        self.refusal: str | None = None
        """Why calls should fail at once, rather than each find it out slowly."""
        self._server = server
        self._marks = marks
        self._mesh = mesh
        self._origin = secrets.token_hex(8)
        self._stopping = threading.Event()
        self._alarm, self._waker = socket.socketpair()
        self._thread: threading.Thread | None = None
        self._first: psycopg.Connection[Any] | None = None

    def notify(self, announcements: Sequence[Announcement], commit: int = 0) -> str:
        """The SQL that tells the other stations, with the number of its commit."""
        if not self._mesh:
            return ""
        statements, source = [], (self._origin, self._marks.station, commit)
        # The number stops PostgreSQL from merging equal notifications.
        for number, (channel, subject, _) in enumerate(announcements):
            payload = msgspec.json.encode((*source, number, channel, subject))
            if len(payload) > _PAYLOAD_BYTES:
                payload = msgspec.json.encode((*source, number, channel, None))
            statements.append(f"NOTIFY {_CHANNEL}, {Literal(payload.decode()).as_string()};")
        return "".join(statements)

    def attach(self) -> None:
        """Claim the database. What is announced from now on is heard after `start`."""
        self._first = self._attach(catalog.first_session(self._server))

    def start(
        self,
        heard: Callable[[str | None, str | None], None],
        tick: Callable[[], None],
        check: Callable[[psycopg.Connection[Any]], None],
    ) -> None:
        """`tick` is called about once a second and when `refusal` is set; `check` may refuse a
        later session."""
        self._heard, self._tick, self._check = heard, tick, check
        self._thread = threading.Thread(
            target=self._run, args=(self._first,), name="station-store", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._waker.close()
        if self._thread is not None:
            self._thread.join()
        elif self._first is not None:
            self._first.close()
        self._alarm.close()

    def _attach(self, session: psycopg.Connection[Any]) -> psycopg.Connection[Any]:
        try:
            catalog.lock_database(session, mesh=self._mesh)
            session.execute(f"LISTEN {_CHANNEL}".encode())
            if self._thread is not None:
                self._check(session)
        except BaseException as error:
            session.close()
            if isinstance(error, psycopg.Error):
                raise DatabaseFailed(DOWN) from None
            raise
        return session

    def _run(self, session: psycopg.Connection[Any] | None) -> None:
        while session is not None:
            try:
                self._listen(session)
            except psycopg.Error as error:
                log.warning("lost PostgreSQL: %s", self._server.reason(error))
            except TimeoutError:
                log.warning("lost PostgreSQL: no answer in %s s", ANSWER_SECONDS)
                self._refuse(DOWN)
            finally:
                session.close()
            session = self._reconnect()

    def _reconnect(self) -> psycopg.Connection[Any] | None:
        while not self._stopping.is_set():
            started = time.monotonic()
            try:
                session = self._attach(self._server.connect())
            except Conflict as conflict:
                self._refuse(conflict.message)
            except (psycopg.Error, DatabaseFailed):
                # While failing is quick, calls may try for themselves and so heal at once.
                self._refuse(DOWN if time.monotonic() - started > _PING_SECONDS else None)
            else:
                log.warning("PostgreSQL is back")
                self.refusal = None
                self._heard(None, None)
                return session
            self._stopping.wait(_RETRY_SECONDS)
        return None

    def _refuse(self, reason: str | None) -> None:
        self.refusal = reason
        self._tick()

    def _listen(self, session: psycopg.Connection[Any]) -> None:
        """Uses libpq's own calls, as psycopg's would wait for ever on a frozen server."""
        link = session.pgconn
        pinged, waiting = time.monotonic(), False
        with selectors.DefaultSelector() as selector:
            selector.register(link.socket, selectors.EVENT_READ)
            selector.register(self._alarm, selectors.EVENT_READ)
            while not self._stopping.is_set():
                now = time.monotonic()
                link.consume_input()
                while waiting and not link.is_busy():
                    waiting = link.get_result() is not None
                while notification := link.notifies():
                    self._receive(notification.extra)
                if waiting and now - pinged > ANSWER_SECONDS:
                    raise TimeoutError
                if not waiting and now - pinged >= _PING_SECONDS:
                    self._tick()
                    link.send_query(b"")
                    pinged, waiting = time.monotonic(), True
                selector.select(_PING_SECONDS)

    def _receive(self, payload: bytes) -> None:
        try:
            origin, station, commit, _, channel, subject = _payloads.decode(payload)
        except (msgspec.DecodeError, UnicodeError):
            self._heard(None, None)
        else:
            if origin != self._origin:
                self._marks.note(station, commit)
                self._heard(channel, subject)
