"""Runs jobs in transactions. All of this happens off the event loop."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Any, cast

from broker.server.store.base import Row, T, Transaction
from broker.server.store.database import (
    Announcement,
    Collided,
    Connection,
    DatabaseFailed,
    DiskFull,
)
from station_protocol.errors import StationError, Unavailable

Job = Callable[[Transaction], Any]
Outcome = tuple[Any, Exception | None]
"""A job's result, or its error."""

_COLLISION_RETRIES = 3
_ROWS_PER_INSERT = 64
"""The database prepares a statement for each number of rows up to this."""


class _HeldInsertFailed(Exception):
    """An insert that was said to have added its row did not."""


class OpenTransaction(Transaction):
    """The `Transaction` that jobs are given.

    Each statement hands the interpreter to the event loop and must win it back, or costs a round
    trip. So an `optimistic` one holds inserts back until its next statement, and assumes that
    they succeed.
    """

    def __init__(self, connection: Connection, *, optimistic: bool = False) -> None:
        self.dialect = connection.dialect
        self._connection = connection
        self._optimistic = optimistic
        self._held_sql = ""
        self._held: list[Row] = []
        self.memo: dict[Any, Any] = {}
        self.reached: dict[int, int] = {}
        self.free_bytes = connection.free_bytes
        self.steps: list[Callable[[], None]] = []
        self.announcements: list[Announcement] = []
        self.dirty = False
        """Whether the job under way has done anything that its failure would have to undo."""
        self.wrote = False

    def one(self, sql: str, *params: Any) -> Row | None:
        rows = self.all(sql, *params)
        return rows[0] if rows else None

    def all(self, sql: str, *params: Any) -> list[Row]:
        self.send_held()
        try:
            return self._connection.query(sql, params)
        except Exception:
            # PostgreSQL takes no further statement after one that failed.
            self.dirty = True
            raise

    def change(self, sql: str, *params: Any) -> int:
        self.send_held()
        self.dirty = True
        rows = self._connection.change(sql, params)
        self.wrote = self.wrote or rows > 0
        return rows

    def insert(self, sql: str, *row: Any) -> bool:
        if not self._optimistic:
            return self.change(sql, *row) > 0
        if sql != self._held_sql:
            self.send_held()
            self._held_sql = sql
        self._held.append(row)
        self.dirty = self.wrote = True
        return True

    def send_held(self) -> None:
        while self._held:
            count = min(len(self._held), _ROWS_PER_INSERT)
            rows, self._held = self._held[:count], self._held[count:]
            try:
                added = self._connection.change(_for_rows(self._held_sql, count), [*chain(*rows)])
            except DatabaseFailed:
                raise
            except Exception as error:
                raise _HeldInsertFailed from error
            if added != count:
                raise _HeldInsertFailed

    def before_commit(self, step: Callable[[], None]) -> None:
        self.dirty = True
        self.steps.append(step)

    def announce(self, channel: str, subject: str, local: object = None) -> None:
        self.dirty = True
        self.announcements.append((channel, subject, local))


@lru_cache(maxsize=64)
def _for_rows(insert: str, count: int) -> str:
    return re.sub(r"(?<=VALUES )\([?, ]+\)", lambda row: ", ".join([row[0]] * count), insert)


@dataclass(slots=True)
class Report:
    """What became of a group of writes."""

    outcomes: list[Outcome] = field(default_factory=list)
    announcements: list[Announcement] = field(default_factory=list)
    commit_seconds: list[float] = field(default_factory=list)
    wrote: bool = False
    failure: str | None = None
    in_doubt: bool = False
    """A commit got no answer, so changes may exist that were never announced here."""


def run_read(connection: Connection, job: Job) -> Outcome:
    try:
        connection.begin_read()
        return job(OpenTransaction(connection)), None
    except DatabaseFailed as failure:
        return None, Unavailable(str(failure))
    except Exception as error:
        return None, error
    finally:
        connection.rollback()


def run_writes(connection: Connection, writes: Sequence[tuple[str, Job]], report: Report) -> None:
    """Commit the jobs together, and add one outcome for each to `report`."""
    try:
        for retries_left in reversed(range(_COLLISION_RETRIES + 1)):
            try:
                return _commit(connection, writes, report)
            except Collided:
                if not retries_left:
                    raise
            finally:
                connection.rollback()
    except DatabaseFailed as failure:
        if isinstance(failure, DiskFull) and len(writes) > 1:
            for write in writes:
                run_writes(connection, [write], report)
            return None
        report.failure = str(failure)
        report.outcomes += [(None, Unavailable(report.failure)) for _ in writes]
    except Exception as error:
        if len(writes) == 1:
            report.outcomes.append((None, error))
            return None
        # A shared step failed, and only running the jobs apart shows whose fault that was.
        for write in writes:
            run_writes(connection, [write], report)
    return None


def write_now(connection: Connection, job: Callable[[Transaction], T]) -> T:
    """For a store that is being opened, and has no threads yet."""
    run_writes(connection, [("schema", job)], report := Report())
    ((result, error),) = report.outcomes
    if error is not None:
        raise error
    return cast(T, result)


def _commit(connection: Connection, writes: Sequence[tuple[str, Job]], report: Report) -> None:
    started = time.perf_counter()
    connection.begin_write({scope for scope, _ in writes})
    left_out: dict[int, Exception] = {}
    optimistic = True
    while True:
        tx = OpenTransaction(connection, optimistic=optimistic)
        try:
            outcomes = _run_jobs(tx, writes, left_out)
            if outcomes is not None:
                for step in tx.steps:
                    step()
                tx.send_held()
                break
        except _HeldInsertFailed:
            optimistic = False
            left_out.clear()
        connection.undo()
    try:
        connection.commit(tx.announcements, tx.reached)
    except DatabaseFailed:
        report.in_doubt = True
        raise
    report.wrote |= tx.wrote
    report.outcomes += outcomes
    report.announcements += tx.announcements
    report.commit_seconds.append(time.perf_counter() - started)


def _run_jobs(
    tx: OpenTransaction, writes: Sequence[tuple[str, Job]], left_out: dict[int, Exception]
) -> list[Outcome] | None:
    """None if a job failed half done: that is rare, and far cheaper than a savepoint for each."""
    outcomes: list[Outcome] = []
    for index, (_, job) in enumerate(writes):
        if index in left_out:
            outcomes.append((None, left_out[index]))
            continue
        tx.dirty = False
        try:
            outcomes.append((job(tx), None))
        except (DatabaseFailed, _HeldInsertFailed):
            raise
        except Exception as error:
            # An error that nobody planned may have left `memo` half changed.
            if tx.dirty or not isinstance(error, StationError):
                left_out[index] = error
                return None
            outcomes.append((None, error))
    return outcomes
