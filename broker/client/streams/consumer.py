"""A member of a consumer group, and the jobs that it is given."""

import asyncio
import logging
import sys
import weakref
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from msgspec.structs import replace

from broker.client.connection.connection import Connection
from broker.client.streams import loop_exit
from broker.client.streams.keeper import Lease, Member
from broker.client.streams.polling import spawn
from broker.client.streams.records import Record, Source, unpack_run
from station_protocol.arguments import require_str
from station_protocol.errors import Closed, InvalidPayload, StationError
from station_protocol.operations.groups import (
    ACK_WAIT,
    TAKE_JOBS,
    Action,
    Settle,
    Take,
    Taken,
    Verdict,
    too_late,
)

log = logging.getLogger(__name__)

STALE_SECONDS = 1.0
"""A job that has waited this long for its turn, or a quarter of `ack_wait`, is handed back."""
_GROWTH = 16
_AHEAD_FROM = 1024
"""A worker that can use twice so many takes them in halves, with the next half always asked for."""
_SMALL_BATCH = 8
"""Of a larger one, the station hears what has begun only after `_BEGUN_SECONDS`, or with an ack."""
_BEGUN_SECONDS = 0.01
_EXCEPT_SECONDS = 0.05
"""An `except` around the loop has this long to give its own verdict."""


class Job(Record, frozen=True):
    """A record that this worker holds. `deliveries` counts from 1.

    The first of `ack`, `retry` and `reject` counts. None of them waits: `node.flush()` does, and
    raises `Conflict` if one came after the job had gone to another worker.
    """

    deliveries: int
    _lease: Lease

    @property
    def cancelled(self) -> bool:
        """Whether its ticket was cancelled, or this worker was cut off and has lost it."""
        return self.seq in self._lease.stopped

    async def ack(self) -> None:
        """It is done."""
        self._lease.ack(self.seq)

    async def retry(self, delay: float | None = None, reason: str = "") -> None:
        """Have it come again after `delay` seconds, by default longer with each delivery.

        On its last delivery it becomes a dead letter.
        """
        settle(self._lease, self.seq, "retry", delay, reason)

    async def reject(self, reason: str = "") -> None:
        """Make it a dead letter now. A reason is cut at 8,000 characters."""
        settle(self._lease, self.seq, "reject", None, reason)

    async def extend(self, seconds: float | None = None) -> None:
        """Move its deadline to `seconds` from now, by default `ack_wait`. `Conflict` if it is lost.

        Without `ack_wait` there is no deadline. Cancelling may or may not stop it.
        """
        lease, member = self._lease, self._lease.member
        if self.seq in lease.open:
            seconds = (lease.ack_wait or ACK_WAIT) if seconds is None else seconds
            verdict = Verdict(lease.id, "extend", [self.seq], seconds)
            verdict.check()
            op = Settle(member.stream, member.group, [verdict])
            if await member.keeper.run(lambda: member.keeper.writer.call(op)):
                raise too_late([self.seq], 1)

    def __repr__(self) -> str:
        return (
            f"Job(seq={self.seq}, topic={self.topic!r}, payload={self.payload!r}, "
            f"deliveries={self.deliveries})"
        )


def settle(lease: Lease, seq: int, action: Action, seconds: float | None, reason: str) -> None:
    require_str(reason, "reason")
    Verdict(lease.id, action, [seq], seconds).check()
    lease.member.keeper.check_open()
    lease.settle(seq, action, seconds, reason)


class Loop:
    """One `for` or `async for` over jobs. An exception that leaves it gives its job back."""

    job: Job | None = None

    def follow(self, iterator: object) -> None:
        weakref.finalize(iterator, self._left).atexit = False

    def _left(self) -> None:
        if (job := self.job) is not None and job.seq in job._lease.open:
            with suppress(ValueError):  # Its callers are the finalizer, and then the loop's frame.
                loop_exit.watch(sys._getframe(2), partial(self._failed, job))

    @staticmethod
    def _failed(job: Job, error: BaseException) -> None:
        keeper = job._lease.member.keeper
        if isinstance(error, Exception):
            log.warning("job %d goes back, as an error left its loop", job.seq, exc_info=error)
        job._lease.errors[job.seq] = error
        later = (_EXCEPT_SECONDS, job._lease.give_back, job.seq)
        keeper.call_soon(keeper.loop.call_later, *later)


class Consumer(Source[Job]):
    """It takes jobs only when asked for one, and no more than its pace will soon use up."""

    _job_class: Any = Job

    def __init__(
        self, connection: Connection, take: Take, member: Member, kind: Any, prefetch: int
    ) -> None:
        name = f"the group {take.group!r} of the stream {take.stream!r}"
        super().__init__(connection, name, kind)
        self.on_stop: Callable[[], object] = lambda: None
        """Called on the keeper's thread when a job's `cancelled` has become true."""
        self._take, self._member, self._keeper = take, member, member.keeper
        self._prefetch = min(prefetch, 2 * TAKE_JOBS)
        self._stale_seconds = min(STALE_SECONDS, (take.ack_wait or inf) / 4)
        self._timers: list[asyncio.TimerHandle] = []
        self._last_count, self._last_at = 0, 0.0
        self._flowing = False
        self._ahead: asyncio.Task[tuple[Lease, Taken]] | None = None

    def __aiter__(self) -> AsyncIterator[Job]:
        loop = Loop()
        loop.follow(jobs := self._jobs(loop))
        return jobs

    async def _jobs(self, loop: Loop) -> AsyncIterator[Job]:
        ready = self._ready
        try:
            while True:
                if not ready or monotonic() >= self._turn_due:
                    loop.job = None
                    await self._fill(None)
                try:
                    job = loop.job = ready.popleft()
                except IndexError:
                    continue
                yield job
        except Closed:
            return
        finally:
            self._hand_back()

    async def _join(self) -> None:
        """Make one call that does not wait, so that a refusal comes now."""
        self._waiting += 1
        try:
            await self._fetch_next(waits=False)
        finally:
            self._waiting -= 1

    async def _fetch(self, wait: float) -> None:
        await self._keeper.run(partial(self._take_more, wait))

    def _hand_back(self) -> None:
        """Hand back the jobs that have not been started. Any thread may call it."""
        self._fresh_until = inf
        if self._ahead is not None:
            self._keeper.call_soon(self._drop_ahead)
        with suppress(IndexError):
            while job := self._ready.pop():
                self._last_count = 0
                job._lease.settle(job.seq, "release")

    def _on_invalid(self, record: Job, error: InvalidPayload) -> None:
        record._lease.settle(record.seq, "reject", reason=f"InvalidPayload: {error.message}")

    # On the keeper's loop

    async def _take_more(self, wait: float) -> None:
        member = self._member
        if self._ready:
            return
        take, ahead, self._ahead = self._next_take(), self._ahead, None
        member.send()  # The acks leave first, so that the take can share their commit.
        if take.limit >= 2 * _AHEAD_FROM:
            take = replace(take, limit=take.limit // 2)
            if ahead and self._flowing:
                self._take_ahead(take)
        if ahead is None:
            await asyncio.sleep(0)
            if not self._last_count:
                with suppress(StationError):
                    await member.settled()  # What was handed back comes first.
            elif take.limit > 1:  # After a pause, its old pace says nothing of the next jobs.
                wait = min(wait, self._stale_seconds)
            # The first call makes the group, and must return for the lease to be kept alive.
            asking = member.take(replace(take, wait=wait if take.group_id else 0))
        lease, taken = await (ahead or asking)
        self._take = replace(self._take, group_id=taken.group_id, max_deliveries=None)
        count = len(lease.open)
        self._flowing = _AHEAD_FROM <= count <= self._prefetch // 2
        try:
            if self._waiting and self._flowing and not self._ahead:
                self._take_ahead(replace(self._take, limit=count))
            elif self._waiting and 0 < count <= _SMALL_BATCH:
                await member.say_begun(lease, min(lease.open))
            self._receive(lease, taken)
        except BaseException:
            lease.abandon()
            raise
        if count or not ahead:
            self._last_count, self._last_at = count, monotonic()
        if self._closed or not self._waiting:
            self._hand_back()

    def _take_ahead(self, take: Take) -> None:
        self._ahead = spawn(self._keeper.connection, self._member.take(replace(take, ahead=True)))

    def _receive(self, lease: Lease, taken: Taken) -> None:
        if taken.missed:
            log.warning("%d jobs of %s were removed undone", taken.missed, self._name)
        self._miss(taken.missed)
        jobs = self._told(
            unpack_run(self._job_class, run, run.deliveries, lease) for run in taken.runs
        )
        while self._timers:
            self._timers.pop().cancel()
        if jobs:
            later = self._keeper.loop.call_later
            self._timers.append(later(self._stale_seconds, self._hand_back))
            self._fresh_until = monotonic() + self._stale_seconds
            lease.started = partial(self._started, lease.id, jobs[-1].seq)
            lease.on_stop, lease.of_worker = self._stopped, self._job_class is not Job
            if len(jobs) > 1:
                later(_BEGUN_SECONDS, self._say_begun, lease)
        self._add(self._typed.valid(jobs) if self._typed else jobs)

    def _next_take(self) -> Take:
        """As many as it would have done, at the pace of the last batch, before they are stale."""
        elapsed = max(monotonic() - self._last_at, 1e-6)
        soon = self._last_count * min(self._stale_seconds / 4 / elapsed, _GROWTH)
        return replace(self._take, limit=max(1, min(int(soon), self._prefetch)))

    def _started(self, lease: str, last_seq: int) -> int:
        with suppress(IndexError):
            if (job := self._ready[0])._lease.id == lease:
                return job.seq - 1
        return last_seq

    def _say_begun(self, lease: Lease) -> None:
        if lease.open:
            spawn(self._keeper.connection, self._member.say_begun(lease, lease.started()))

    def _stopped(self, lease: Lease) -> None:
        if max(lease.stopped) > lease.started():
            self._hand_back()
        self.on_stop()

    def _drop_ahead(self) -> None:
        ahead, self._ahead = self._ahead, None
        if ahead and not (ahead.cancel() or ahead.cancelled() or ahead.exception()):
            ahead.result()[0].abandon()
