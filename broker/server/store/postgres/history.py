"""Starts a new epoch when PostgreSQL has lost commits, as a standby that was behind has."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import psycopg

from broker.server.store import schema, terms
from broker.server.store.base import Transaction
from broker.server.store.database import Announcement
from broker.server.store.postgres import catalog, marks
from broker.server.store.postgres.connection import PostgresConnection
from broker.server.store.postgres.marks import Marks

log = logging.getLogger("broker.store")

Notify = Callable[[Sequence[Announcement], int], str]

_TIMELINE = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)"
_STARTED = "SELECT CAST(extract(epoch FROM pg_postmaster_start_time()) AS TEXT)"


class MarkingConnection(PostgresConnection):
    """Numbers each commit that has changed something."""

    def __init__(
        self, connect: Callable[[], psycopg.Connection[Any]], marks: Marks, notify: Notify
    ) -> None:
        super().__init__(connect, self._with_mark)
        self._marks, self._tell = marks, notify
        self._changed, self._number = False, 0

    def begin_write(self, scopes: set[str]) -> None:
        self._changed = False
        super().begin_write(scopes)

    def change(self, sql: str, params: Sequence[Any]) -> int:
        rows = super().change(sql, params)
        self._changed |= rows > 0
        return rows

    def commit(
        self, announcements: Sequence[Announcement] = (), reached: dict[int, int] | None = None
    ) -> None:
        with self._marks.committing:  # The two writers must store their numbers in order.
            super().commit(announcements)
        self._marks.note(self._marks.station, self._number)

    def _with_mark(self, announcements: Sequence[Announcement]) -> str:
        self._number, sql = self._marks.next() if self._changed else (0, "")
        return sql + self._tell(announcements, self._number)


def settle(tx: Transaction, own: Marks) -> str:
    """The epoch: a new one if the database lacks what this station has seen, or may lack it."""
    epoch = catalog.epoch(tx)
    timeline, last_timeline = catalog.if_allowed(tx, _TIMELINE), schema.get_meta(tx, "timeline")
    lost = sum(max(0, seen - marks.stored(tx, each)) for each, seen in own.seen(epoch).items())
    unknown = last_timeline not in (None, timeline) and not own.is_whole(epoch)
    if lost or unknown:
        why = f"has lost {lost} acknowledged commits" if lost else "was promoted, perhaps behind"
        log.warning("PostgreSQL %s, so a new epoch begins", why)
        schema.forget_epoch(tx)
        epoch = catalog.epoch(tx)
    if last_timeline != timeline:
        schema.set_meta(tx, "timeline", timeline)
    # The files of a server can only go back in time while it is stopped.
    if schema.get_meta(tx, "started") != (started := tx.all(_STARTED)[0][0]):
        for logs in (terms.ROOMS, terms.STREAMS):
            terms.begin(tx, logs, doubtful=own.is_copy)
        schema.set_meta(tx, "started", started)
    return epoch
