"""The service that answers every call on streams, whichever protocol it came by."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, cast

from msgspec.structs import replace

from broker.server.core.caller import Caller
from broker.server.core.janitor import Janitor
from broker.server.core.peers import Alone, Peers
from broker.server.core.table import Table, rule
from broker.server.core.waits import Waits, Watch, deadline_in
from broker.server.store.base import Store
from broker.server.streams import appending, managing, reading
from broker.server.streams.context import CHANGED, FREED, Progress, RuleRunner, scope_of
from broker.server.streams.expiry import SWEEP_SECONDS, Expiry
from broker.server.streams.groups.service import Groups
from broker.server.streams.groups.sql import put_off_deadlines
from broker.server.streams.holders import Holders
from broker.server.streams.throttle import Throttle
from station_protocol.errors import Damaged, Unavailable
from station_protocol.frames import Topics
from station_protocol.limits import Limits
from station_protocol.operations import streams as ops
from station_protocol.operations.streams import StoredRun
from station_protocol.runs import Run

RESTART_GRACE_MS = 3000
"""After a restart, workers whose `ack_wait` has run out get this long to redial and acknowledge."""
ALL_STREAMS = "streams"
_CALL_COST, _ROW_COST = 4096, 256
"""What the throttle counts beside payloads, in bytes."""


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
        self._holders = Holders(store, peers or Alone())
        self._expiry = Expiry(store, self._now)
        self._janitor = Janitor(self._expiry.sweep)
        self._throttle = Throttle(store)
        self.waits = Waits[Watch]()
        self.runner = RuleRunner(store, self._now)
        self._groups = Groups(store, self.runner, self._throttle, self.waits, limits)
        self.on_mirror: Callable[[str], Awaitable[None]] = lambda _: asyncio.sleep(0)
        """Returns once a mirror has the settings of the stream above, if they can be had now."""

    def enter(self, table: Table) -> None:
        table.add(self, self.runner, self._groups)

    async def start(self) -> None:
        """Cancelling leaves no task behind."""
        store = self._store
        store.listen(CHANGED, self._changed)
        store.listen(FREED, self.waits.wake)
        await self._holders.load()
        if self._alone:
            end = partial(put_off_deadlines, due_at=self.runner.steady() + RESTART_GRACE_MS)
            with suppress(Unavailable, Damaged):  # It still serves what it has.
                await store.write(ALL_STREAMS, end)
        self._holders.janitor.start(None)
        self._janitor.start(SWEEP_SECONDS)
        self._groups.janitor.start()

    def keep_jobs(self) -> None:
        """The station is stopping, so the end of a session is no longer that of its workers."""
        self._groups.stopping = True

    async def close(self) -> None:
        """End every wait with `Unavailable`. Call it before closing the store; safe to cancel."""
        self.waits.stop()
        self._throttle.admit_all()
        await asyncio.gather(
            self._janitor.close(), self._holders.janitor.close(), self._groups.janitor.close()
        )

    async def sweep(self) -> None:
        """Apply retention now. A timer does so too."""
        await self._janitor.sweep()

    def holds(self, topics: Topics) -> bool:
        return bool(self._holders.of(topics))

    def record(self, run: Run) -> asyncio.Future[Any] | None:
        """Store those events of a published run that belong to streams, if any do."""
        if not (names := self._holders.of(run.topics)):
            return None
        payloads, now = bytes(run.payloads), self._now()
        stored = StoredRun(0, run.count, run.topics, payloads, run.sender, now, run.headers)
        stored.origin, size = run.source, len(payloads) + _ROW_COST
        writes = [
            self._throttle.write(
                scope_of(name),
                partial(appending.record, name=name, run=stored),
                size,
                publisher=run.sender,
            )
            for name in names
        ]
        return writes[0] if len(writes) == 1 else asyncio.gather(*writes)

    def write(self, caller: Caller, name: str, size: int, rule: Any, *args: Any) -> Awaitable[Any]:
        """Run a rule that adds about `size` bytes to a stream, in turn with the appends."""
        job = self.runner.job(caller, rule, *args)
        return self._throttle.write(scope_of(name), job, size + _CALL_COST)

    def show_progress(self, progress: Progress) -> None:
        self.runner.progress = progress

    def may_hold_jobs(self, session: ExitStack) -> bool:
        return self._groups.may_hold_jobs(session)

    def let_go(self, session: ExitStack) -> None:
        """Give a session's jobs to other members before it ends, as its client seems to be gone."""
        self._groups.let_go(session)

    def _now(self) -> int:
        return int(self._clock() * 1000)

    def _changed(self, name: str | None, appended: object) -> None:
        self.waits.wake(name)
        for run in cast("list[StoredRun]", appended or ()):
            self._deliver(Run(run.sender, run.topics, run.count, run.payloads, headers=run.headers))

    @rule
    def append(
        self, caller: Caller, op: ops.Append, rule: Any = appending.append
    ) -> Awaitable[Any]:
        job = self.runner.job(caller, rule, op, appending.check(caller, op, self._limits))
        size = _CALL_COST
        for batch in op.batches:
            size += len(batch.payloads) + _ROW_COST
        return self._throttle.write(scope_of(op.stream), job, size, caller.session)

    @rule
    async def _open(self, caller: Caller, op: ops.OpenStream | ops.UpdateStream) -> ops.StreamInfo:
        change = managing.open_stream if isinstance(op, ops.OpenStream) else managing.update_stream
        info = await self._store.write(ALL_STREAMS, self.runner.job(caller, change, op))
        if info.uplink and info.uplink.mode == "mirror":
            await self.on_mirror(info.name)
        else:
            await self._holders.spread(info.name, info.patterns)
        return info

    @rule
    async def _purge(self, caller: Caller, op: ops.Purge) -> int:
        total, rest = await self.runner.write(caller, managing.purge, op, 0)
        while rest is not None:
            total, rest = await self.runner.write(caller, managing.purge, rest, total)
        await self._store.shrink()
        return total

    @rule
    async def _remove_topic(self, caller: Caller, op: ops.RemoveTopic) -> int:
        total, left = await self.runner.write(caller, managing.remove_topic, op, None)
        while left:
            count, left = await self.runner.write(caller, managing.remove_topic, op, left)
            total += count
        return total

    @rule
    async def _delete(self, caller: Caller, op: ops.DeleteStream) -> None:
        await self._expiry.clear(await self.runner.write(caller, managing.delete, op))
        await self._store.shrink()

    @rule
    async def _read_records(self, caller: Caller, op: ops.ReadRecords) -> ops.RecordPage:
        deadline = deadline_in(op.wait)
        with self.waits.watching(Watch(), op.stream) as watch:
            while True:
                page = await self.runner.read(caller, reading.read, op)
                if page.runs or page.missed:
                    return page
                op = replace(op, after_seq=page.next_after_seq, epoch=page.epoch, exact=True)
                if page.next_after_seq == page.last_seq and not await watch.sleep(deadline):
                    return page
