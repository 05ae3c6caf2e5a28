"""The store: for each of its two parts, a thread that groups commits, and a few that read."""

import asyncio
import contextlib
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

from broker.server.store.base import Store, T, Transaction
from broker.server.store.database import Connection, Database, DatabaseFailed
from broker.server.store.schema import set_meta
from broker.server.store.transaction import Job, Outcome, Report, run_read, run_writes
from station_protocol.errors import Damaged, StationError, TooMany, Unavailable

log = logging.getLogger("broker.store")

QUEUED_JOBS = 32_768
GROUP_JOBS = 256
HEALTH_SECONDS = 2

_NOTED_DAMAGE = 1000
_GATHER_TURNS = 6
_HALVED_FROM = 48
_QUICK_COMMIT_SECONDS = 0.01

_Work = SimpleQueue[Callable[[Connection], None] | None]
_Write = tuple[str, Job, asyncio.Future[Any], Callable[[], None] | None]


class ThreadedStore:
    """Implements `Store`. Its state belongs to the loop: the threads only get work and answer."""

    lineage: str

    def __init__(self, database: Database, main: "ThreadedStore | None" = None) -> None:
        self.shared, self.losses = database.shared, database.losses
        self.damage: dict[str, None] = main.damage if main else {}
        self.on_commit: Callable[[float], None] | None = None
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._listeners: dict[str, list[Callable[[str | None, object], None]]] = (
            main._listeners if main else {}
        )
        self._writes: deque[_Write] = deque()
        self._idle = asyncio.Event()
        self._idle.set()
        self._reads = 0
        self.shortest_commit, self.sibling_wrote_at = 1.0, 0.0
        self.problems: list[str] = []
        self._quick = False
        self._failure: str | None = None
        self._closing: asyncio.Task[None] | None = None
        self._read_work: _Work = SimpleQueue()
        self._write_work: _Work = SimpleQueue()
        self._threads: list[tuple[threading.Thread, _Work]] = []
        self._main = main or self
        self.streams: ThreadedStore = self if main else ThreadedStore(database, self)

    @property
    def epoch(self) -> str:
        return self.lineage + self._database.terms[self is self.streams]

    @property
    def files(self) -> list[Store]:
        return [self._main] if self.shared else [self._main, self.streams]

    @classmethod
    async def open(cls, database: Database) -> Self:
        """Cancelling lets the opening finish, and closes the database again."""
        store = cls(database)
        opening = store._loop.run_in_executor(None, database.open, store._heard)
        try:
            await asyncio.shield(opening)
        except BaseException as error:
            await asyncio.gather(opening, return_exceptions=True)
            await asyncio.to_thread(database.close)
            if isinstance(error, DatabaseFailed):
                raise Unavailable(str(error)) from None
            raise
        store._start()
        store.streams._start()
        return store

    def _start(self) -> None:
        self.lineage = self._database.lineage
        # The writer is last, to be stopped last: SQLite's last connection makes a checkpoint.
        for work in [*[self._read_work] * self._database.readers, self._write_work]:
            connection = self._database.connection(
                writes=work is self._write_work, streams=self is self.streams
            )
            thread = threading.Thread(
                target=_serve, args=(connection, work), name="station-store", daemon=True
            )
            thread.start()
            self._threads.append((thread, work))

    def read(self, job: Callable[[Transaction], T]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self._loop.create_future()
        if self._admits(future, self._reads):
            self._reads += 1
            self._read_work.put(partial(self._run_read, job, future))
        return future

    def write(
        self,
        scope: str,
        job: Callable[[Transaction], T],
        result: asyncio.Future[T] | None = None,
        then: Callable[[], None] | None = None,
    ) -> asyncio.Future[T]:
        future = result or self._loop.create_future()
        if not self._admits(future, len(self._writes)):
            if then is not None:
                self._loop.call_soon(then)
        else:
            self._writes.append((scope, job, future, then))
            if self._idle.is_set():
                self._idle.clear()
                self._loop.call_soon(self._gather, 1, _GATHER_TURNS)
        return future

    def listen(self, channel: str, listener: Callable[[str | None, object], None]) -> None:
        self._listeners.setdefault(channel, []).append(listener)

    async def healthy(self) -> bool:
        found = []
        try:
            async with asyncio.timeout(HEALTH_SECONDS):
                for part in (self._main, self.streams):
                    if part._failure is not None:
                        await part.write("probe", _probe)
                    await part.read(lambda tx: tx.one("SELECT 1 FROM meta"))
                if not self.shared and await self.streams.write("", lambda tx: tx.free_bytes) <= 0:
                    found.append("the disk is nearly full, so streams are refused; free some space")
        except (StationError, TimeoutError):
            found.append("the store does not answer, or takes no writes; the log says why")
        if self.damage:
            found.append("some stored data is damaged; `station verify` says which")
        lost = ["acknowledged commits were missing at the start; the audit log says which"]
        self.problems = found + lost * bool(self.losses)
        return not found

    async def shrink(self, spare_bytes: int = 0) -> None:
        while await self._tidy(lambda connection: connection.shrink(spare_bytes)):
            pass

    def checkpoint(self) -> None:
        if self._closing is None and not self._writes:
            self._write_work.put(_checkpoint)

    async def empty_log(self, patience: float) -> bool:
        return await self._tidy(lambda connection: connection.empty_log(patience))

    async def _tidy(self, work: Callable[[Connection], bool]) -> bool:
        if self._closing is not None:
            return False
        step: asyncio.Future[bool] = self._loop.create_future()
        self._write_work.put(partial(self._run_tidy, work, step))
        return await step

    async def backup(self, to: Path) -> None:
        copying = self._loop.run_in_executor(None, self._database.backup, to)
        try:
            await asyncio.shield(copying)
        except DatabaseFailed as failure:
            raise Unavailable(f"the backup failed: {failure}") from None
        finally:
            await asyncio.gather(copying, return_exceptions=True)

    async def close(self) -> None:
        if self._closing is None:
            self._closing = asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        self.streams._closing = self._closing
        for part in (self.streams, self):
            await part._idle.wait()
            await asyncio.to_thread(part._stop_threads)

    def _stop_threads(self) -> None:
        for work in (self._read_work, self._write_work):
            threads = [thread for thread, its_work in self._threads if its_work is work]
            for _ in threads:
                work.put(None)
            for thread in threads:
                thread.join()
        if self is self._main:
            self._database.close()

    def _admits(self, future: asyncio.Future[Any], queued: int) -> bool:
        refusal: StationError
        if self._closing is not None:
            refusal = Unavailable("the station is stopping; try again when it is back")
        elif queued >= QUEUED_JOBS:
            refusal = TooMany(
                f"the store has {QUEUED_JOBS} calls waiting, its limit; try again soon"
            )
        else:
            return True
        self._settle(future, (None, refusal))
        return False

    def _run_read(self, job: Job, future: asyncio.Future[Any], connection: Connection) -> None:
        outcome = (None, None) if future.cancelled() else run_read(connection, job)
        self._on_loop(self._read_done, future, outcome)

    def _read_done(self, future: asyncio.Future[Any], outcome: Outcome) -> None:
        self._reads -= 1
        self._settle(future, outcome)

    def _run_tidy(
        self, work: Callable[[Connection], bool], step: asyncio.Future[bool], connection: Connection
    ) -> None:
        more = False
        try:
            more = work(connection)
        except Exception as error:
            log.warning("the store could not give back its free space: %s", error)
        self._on_loop(self._settle, step, (more, None))

    def _gather(self, seen: int, turns: int) -> None:
        """While writes keep coming, a few turns of the loop let more of them share one fsync."""
        if turns and seen != len(self._writes) < GROUP_JOBS:
            self._loop.call_soon(self._gather, len(self._writes), turns - 1)
        else:
            self._next_group()

    def _next_group(self) -> None:
        if not self._writes:
            self._idle.set()
            return
        count = len(self._writes)
        if self._quick and count >= _HALVED_FROM:
            count //= 2  # So that one half's senders prepare their next while the other is stored.
        group = [self._writes.popleft() for _ in range(min(count, GROUP_JOBS))]
        (self._main if self is self.streams else self.streams).sibling_wrote_at = time.monotonic()
        self._write_work.put(partial(self._run_group, group))

    def _run_group(self, group: list[_Write], connection: Connection) -> None:
        report = Report()
        run_writes(connection, [write[:2] for write in group], report)
        self._on_loop(self._group_done, group, report)

    def _group_done(self, group: list[_Write], report: Report) -> None:
        if report.wrote:
            self.shortest_commit = min(self.shortest_commit, *report.commit_seconds)
        self._quick = sum(report.commit_seconds) < _QUICK_COMMIT_SECONDS
        self._loop.call_soon(self._gather, -1, _GATHER_TURNS)
        # A commit that changed nothing succeeds on a full disk too.
        if report.failure != self._failure and (report.failure or report.wrote):
            self._failure = report.failure
            log.warning("%s", report.failure or "the store takes writes again")
        for channel, subject, local in report.announcements:
            self._tell(channel, subject, local)
        if report.in_doubt and self.shared:
            self._tell_others_news(None, None)
        for (_, _, future, then), outcome in zip(group, report.outcomes, strict=True):
            self._settle(future, outcome)
            if then is not None:
                then()
        if (on_commit := self.on_commit or self._main.on_commit) is not None:
            for seconds in report.commit_seconds:
                on_commit(seconds)

    def _settle(self, future: asyncio.Future[Any], outcome: Outcome) -> None:
        result, error = outcome
        if isinstance(error, Damaged):
            self.note_damage(error.message)
        if future.done():
            return
        if error is None:
            future.set_result(result)
        elif isinstance(error, StopIteration):  # A future cannot carry this one.
            future.set_exception(RuntimeError("a job raised StopIteration"))
        else:
            future.set_exception(error)

    def note_damage(self, what: str) -> None:
        if what not in self.damage and len(self.damage) < _NOTED_DAMAGE:
            self.damage[what] = None
            log.error("%s", what)

    def _heard(self, channel: str | None, subject: str | None) -> None:
        self._on_loop(self._tell_others_news, channel, subject)

    def _tell_others_news(self, channel: str | None, subject: str | None) -> None:
        for each in list(self._listeners) if channel is None else [channel]:
            self._tell(each, subject, None)

    def _tell(self, channel: str, subject: str | None, local: object) -> None:
        for listener in self._listeners.get(channel, ()):
            try:
                listener(subject, local)
            except Exception:
                log.exception("a listener on %r failed", channel)

    def _on_loop(self, callback: Callable[..., None], *args: Any) -> None:
        # A program may end its loop without closing the store.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *args)


def _serve(connection: Connection, work: _Work) -> None:
    with contextlib.closing(connection):
        while (task := work.get()) is not None:
            task(connection)
            del task  # Or an idle thread would keep the last job's data alive.


def _checkpoint(connection: Connection) -> None:
    with contextlib.suppress(DatabaseFailed, Damaged):  # The next write will tell of that.
        connection.checkpoint()


def _probe(tx: Transaction) -> None:
    """It needs new pages for a moment, as a message may."""
    set_meta(tx, "probe", os.urandom(16_384).hex())
    set_meta(tx, "probe", os.urandom(8).hex())
