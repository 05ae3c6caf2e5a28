"""What a station remembers of the commits that it has seen, to tell whether any were lost.

Each station numbers its commits, and stores the number with each one. A database whose number
for a station is below one that was acknowledged, or announced, has lost history, as a standby that
was behind has. A new epoch then begins.
"""

import logging
import os
import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import msgspec
import psycopg

from broker.server.store import schema, terms
from broker.server.store.base import Transaction
from broker.server.store.database import Announcement
from broker.server.store.postgres import catalog
from broker.server.store.postgres.connection import PostgresConnection

log = logging.getLogger("broker.store")

Notify = Callable[[Sequence[Announcement], int], str]

FILE_NAME = "commits"
_TIMELINE = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)"
_STARTED = "SELECT CAST(extract(epoch FROM pg_postmaster_start_time()) AS TEXT)"


class _Saved(msgspec.Struct):
    station: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))
    epoch: str | None = None
    seen: dict[str, int] = {}
    boot: str | None = ""
    """The file is not flushed for each commit, so it is whole only within this boot. None: ever."""
    place: str | None = None


class Marks:
    """Kept in the data directory, so that it outlasts the process. Any thread may use it."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._size = 0
        with suppress(OSError):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.committing = threading.Lock()
        self._boot, self._place = terms.boot() or secrets.token_hex(8), terms.place(directory)
        try:
            self._saved = msgspec.json.decode(self._path.read_bytes(), type=_Saved)
        except (OSError, msgspec.DecodeError):
            self._saved = _Saved()
        self.station = self._saved.station
        self.is_copy = self._saved.place not in (None, self._place)
        self._whole = self._saved.boot in (None, self._boot)
        self._next = 0

    def is_whole(self, epoch: str | None) -> bool:
        """Whether it holds all that this station has seen of that history."""
        return self._whole and self._saved.epoch == epoch

    def seen(self, epoch: str | None) -> dict[str, int]:
        with self._lock:
            return dict(self._saved.seen) if self._saved.epoch == epoch else {}

    def begin(self, epoch: str, last: int) -> None:
        """Follow this history, in which the station's last commit had that number."""
        self._next = last
        self._saved = _Saved(self.station, epoch, self.seen(epoch), self._boot, self._place)
        self._whole, self.is_copy = True, False
        with suppress(OSError):
            self._path.touch(mode=0o600)
            self._file, self._size = self._path.open("r+b", 0), self._path.stat().st_size
        self.save(flush=True)

    def next(self) -> tuple[int, str]:
        """The number of a commit, and the SQL that stores it."""
        self._next += 1
        return self._next, (
            f"INSERT INTO meta VALUES ('{_name(self.station)}', '{self._next}') ON CONFLICT (name) "
            f"DO UPDATE SET value = GREATEST(meta.value::bigint, {self._next})::text;"
        )

    def note(self, station: str, number: int) -> None:
        with self._lock:
            news = number > self._saved.seen.get(station, 0)
            if news:
                self._saved.seen[station] = number
        if news:
            self.save()

    def save(self, *, flush: bool = False) -> None:
        with self._lock, suppress(OSError):
            if self._file is not None:
                content = msgspec.json.encode(self._saved).ljust(self._size)
                self._file.seek(0)
                self._size = self._file.write(content)
                if flush:
                    os.fsync(self._file.fileno())

    def close(self) -> None:
        self._saved.boot = None
        self.save(flush=True)
        with self._lock:
            file, self._file = self._file, None
        if file is not None:
            file.close()


def stored(tx: Transaction, station: str) -> int:
    return int(schema.get_meta(tx, _name(station)) or 0)


def _name(station: str) -> str:
    return f"commits:{station}"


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
    lost = sum(max(0, seen - stored(tx, each)) for each, seen in own.seen(epoch).items())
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
