"""The service that answers every call on streams, whichever protocol it came by."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

from msgspec.structs import replace

from broker.server.core.caller import Caller
from broker.server.core.peers import Alone, Peers
from broker.server.store.base import Store, Transaction
from broker.server.streams import appending, managing, reading
from broker.server.streams.claims import Claims
from broker.server.streams.context import CHANGED, FREED, Context, scope_of
from broker.server.streams.groups import settling, taking
from broker.server.streams.groups.members import Members
from broker.server.streams.janitor import Janitor
from broker.server.streams.sql import jobs
from broker.server.streams.throttle import Throttle
from broker.server.streams.waits import Waits, wait_until
from station_protocol.errors import StationError, Unavailable
from station_protocol.frames import Topics
from station_protocol.limits import Limits
from station_protocol.operations import groups
from station_protocol.operations import streams as ops
from station_protocol.operations.base import R
from station_protocol.operations.streams import StoredRun
from station_protocol.runs import Run

T = TypeVar("T")

RESTART_GRACE_MS = 3000
"""After a restart, workers that are still alive get this long to redial and acknowledge."""
_ALL_STREAMS = "streams"
_CALL_COST, _ROW_COST, _SEQ_COST = 4096, 256, 32
"""What the throttle counts beside payloads, in bytes."""
_READS_AT_ONCE = 2
"""Rooms read through the same few threads."""

_READS: dict[type[Any], Callable[[Context, Any], Any]] = {
    ops.ListStreams: managing.list_streams,
    ops.DescribeStream: managing.describe,
    ops.ReadLatest: reading.latest,
}
_WRITES: dict[type[Any], Callable[[Context, Any], Any]] = {
    groups.ListDeadLetters: settling.list_dead_letters,
    groups.DeleteGroup: settling.delete_group,
}


class Streams:
    """Applies the rules of streams, at one station.

    `deliver(run)` is called for each appended run, after its commit and in order.
    """

    def __init__(
        self,
        store: Store,
        limits: Limits,
        *,
        deliver: Callable[[Run], None],
        peers: Peers | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._store, self._limits, self._deliver, self._clock = store, limits, deliver, clock
        self._alone = peers is None
        self._claims = Claims(store, peers or Alone())
        self._janitor = Janitor(store, self._now)
        self._throttle = Throttle(store)
        self._members = Members(store, self._now)
        self._waits = Waits()
        self._reading = asyncio.Semaphore(_READS_AT_ONCE)
        self._stopping = False
        self._tasks: list[asyncio.Task[None]] = []
        self._flows_of_sessions: dict[type[Any], Callable[..., Awaitable[Any]]] = {
            ops.Append: self._append,
            groups.Settle: self._settle,
            groups.Take: self._take,
        }
        self._flows: dict[type[Any], Callable[[Caller, Any], Awaitable[Any]]] = {
            ops.ReadRecords: self._read_records,
            ops.OpenStream: self._open,
            ops.Purge: self._purge,
            ops.DeleteStream: self._delete,
            groups.Redrive: self._clear_dead_letters,
            groups.DiscardDeadLetters: self._clear_dead_letters,
        }

    async def start(self) -> None:
        """Cancelling leaves no task behind."""
        store = self._store
        store.listen(CHANGED, self._changed)
        store.listen(FREED, self._waits.wake)
        await self._claims.load()
        if self._alone:
            due_at = self._now() + RESTART_GRACE_MS
            end = partial(jobs.end_all_sessions, due_at=due_at, reason=settling.SESSION_ENDED)
            with suppress(Unavailable):  # A station with a full disk still serves what it has.
                await store.write(_ALL_STREAMS, end)
        self._tasks = [asyncio.create_task(part.run()) for part in (self._claims, self._janitor)]

    async def close(self) -> None:
        """End every wait with `Unavailable`. Call it before closing the store; safe to cancel."""
        self._stopping = True
        self._waits.wake(None)
        for task in self._tasks:
            task.cancel()
        self._throttle.admit_all()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def sweep(self) -> None:
        """Apply retention now. A timer does so too."""
        await self._janitor.sweep()

    def call(
        self, caller: Caller, op: ops.StreamsOperation[R], session: ExitStack | None = None
    ) -> Awaitable[R]:
        """Refusals come out of the result, too. Jobs go to others when `session` is closed.

        An append, a verdict or a take is queued at once, so they are in the order of these calls.
        Cancelling frees a wait; a change may be made all the same.
        """
        try:
            op.check(self._limits)
            if flow := self._flows_of_sessions.get(type(op)):
                return flow(caller, op, session)
        except StationError as refusal:
            return _refuse(refusal)
        if plain := self._flows.get(type(op)):
            return plain(caller, op)
        if rule := _READS.get(type(op)):
            return self._read(caller, rule, op)
        return self._write(caller, _WRITES[type(op)], op)

    def holds(self, topics: Topics) -> bool:
        return bool(self._claims.holders(topics))

    def record(self, run: Run) -> asyncio.Future[Any] | None:
        """Store those events of a published run that belong to streams, if any do."""
        if not (names := self._claims.holders(run.topics)):
            return None
        payloads, now = bytes(run.payloads), self._now()
        stored = StoredRun(0, run.count, run.topics, payloads, run.sender, now, run.headers)
        size = len(payloads) + _ROW_COST
        writes = [
            self._throttle.write(
                scope_of(name), partial(appending.record, name=name, run=stored), size
            )
            for name in names
        ]
        return writes[0] if len(writes) == 1 else asyncio.gather(*writes)

    def may_hold_jobs(self, session: ExitStack) -> bool:
        return self._members.has_groups(session)

    def let_go(self, session: ExitStack) -> None:
        """Give a session's jobs to other members before it ends, as its client seems to be gone."""
        self._members.let_go(session)

    def _now(self) -> int:
        return int(self._clock() * 1000)

    def _job(
        self, caller: Caller, rule: Callable[..., T], *args: Any
    ) -> Callable[[Transaction], T]:
        return lambda tx: rule(Context(tx, caller, self._now(), self._store.epoch), *args)

    async def _read(self, caller: Caller, rule: Callable[..., T], op: object) -> T:
        async with self._reading:
            return await self._store.read(self._job(caller, rule, op))

    def _write(self, caller: Caller, rule: Callable[..., T], op: Any, *args: Any) -> Awaitable[T]:
        return self._store.write(scope_of(op.stream), self._job(caller, rule, op, *args))

    def _changed(self, name: str | None, appended: object) -> None:
        self._waits.wake(name)
        for run in cast("list[StoredRun]", appended or ()):
            self._deliver(Run(run.sender, run.topics, run.count, run.payloads, headers=run.headers))

    def _append(self, caller: Caller, op: ops.Append, session: ExitStack | None) -> Awaitable[Any]:
        checked = appending.check(caller, op, self._limits, self._now())
        job = self._job(caller, appending.append, op, checked)
        size = sum([len(batch.payloads) + _ROW_COST for batch in op.batches], _CALL_COST)
        return self._throttle.write(scope_of(op.stream), job, size, session)

    def _settle(
        self, caller: Caller, op: groups.Settle, session: ExitStack | None
    ) -> Awaitable[Any]:
        job = self._job(caller, settling.settle, op)
        size = sum([_SEQ_COST * len(each.seqs) + _CALL_COST for each in op.verdicts], _CALL_COST)
        return self._throttle.write(scope_of(op.stream), job, size, session, at_once=True)

    async def _open(self, caller: Caller, op: ops.OpenStream) -> ops.StreamInfo:
        info = await self._store.write(_ALL_STREAMS, self._job(caller, managing.open_stream, op))
        await self._claims.spread(info.name, info.patterns)
        return info

    async def _purge(self, caller: Caller, op: ops.Purge | None) -> int:
        total = 0
        while op is not None:
            total, op = await self._write(caller, managing.purge, op, total)
        await self._store.shrink()
        return total

    async def _delete(self, caller: Caller, op: ops.DeleteStream) -> None:
        await self._janitor.clear(await self._write(caller, managing.delete, op))
        await self._store.shrink()

    async def _clear_dead_letters(self, caller: Caller, op: groups.OnDeadLetters) -> int:
        total = after = 0
        while seqs := await self._write(caller, settling.clear_dead_letters, op, after):
            total, after = total + len(seqs), seqs[-1]
            if len(seqs) < groups.TAKE_JOBS:
                break
        return total

    async def _read_records(self, caller: Caller, op: ops.ReadRecords) -> ops.RecordPage:
        clock = asyncio.get_running_loop().time
        deadline = clock() + op.wait
        with self._waits.watching(op.stream) as news:
            while True:
                self._check_running()
                news.clear()
                page = await self._read(caller, reading.read, op)
                if page.runs or page.missed:
                    return page
                op = replace(op, after_seq=page.next_after_seq, epoch=page.epoch)
                if page.next_after_seq == page.last_seq:
                    await wait_until(news, deadline)
                    if clock() >= deadline or not news.is_set():
                        return page

    def _take(self, caller: Caller, op: groups.Take, session: ExitStack | None) -> Awaitable[Any]:
        """The first write is queued at once, so it shares the commit of the verdicts before it."""
        lease = op.lease or secrets.token_hex(16)
        member = session and self._members.enter(session, op.stream, op.group)

        def write(op: groups.Take) -> Awaitable[taking.Attempt]:
            self._check_running()
            return self._write(caller, taking.take, op, lease, member)

        first = asyncio.ensure_future(write(op))
        # The call may be cancelled before it begins to wait for this.
        first.add_done_callback(lambda _: first.cancelled() or first.exception())
        return self._wait_for_jobs(op, first, write)

    async def _wait_for_jobs(
        self,
        op: groups.Take,
        first: Awaitable[taking.Attempt],
        write: Callable[[groups.Take], Awaitable[taking.Attempt]],
    ) -> groups.Taken:
        loop = asyncio.get_running_loop()
        deadline, subject = loop.time() + op.wait, f"{op.stream} {op.group}"

        async def attempt(written: Awaitable[taking.Attempt]) -> taking.Attempt:
            """It goes on while it is only passing over records that are delayed, or not its own."""
            nonlocal op
            while True:
                found = await written
                op = replace(op, group_id=found.taken.group_id)
                if op.ahead or found.again_at is None or found.again_at > self._now():
                    return found
                written = write(op)

        taken, _ = await attempt(first)
        if taken.runs or op.ahead or not op.wait:
            return taken
        turn = self._waits.turn(subject)
        try:
            async with asyncio.timeout_at(deadline):
                await turn.acquire()
        except TimeoutError:
            return taken
        try:
            with self._waits.watching(op.stream, subject) as news:
                while True:
                    news.clear()
                    taken, again_at = await attempt(write(op))
                    if taken.runs or loop.time() >= deadline:
                        return taken
                    pause = op.wait if again_at is None else (again_at + 1 - self._now()) / 1000
                    await wait_until(news, min(deadline, loop.time() + pause))
        finally:
            turn.release()

    def _check_running(self) -> None:
        if self._stopping:
            raise Unavailable("the station is stopping; try again when it is back")


async def _refuse(error: StationError) -> NoReturn:
    raise error
