"""The calls on queues that wait or take several steps, and what happens as time passes."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from broker.server.core.caller import Caller
from broker.server.core.janitor import Janitor
from broker.server.core.table import Table, rule
from broker.server.core.waits import Waits, Watch, deadline_in
from broker.server.queues import schedules, tickets
from broker.server.store.base import Store
from broker.server.streams import appending
from broker.server.streams.context import TICKETS
from broker.server.streams.expiry import SPARE_BYTES, SWEEP_SECONDS
from broker.server.streams.groups.sql import Ticket
from broker.server.streams.service import ALL_STREAMS, Streams
from station_protocol.errors import StationError, Unauthorized
from station_protocol.operations import groups
from station_protocol.operations import queues as ops
from station_protocol.operations.streams import Append, Appended, Batch, DeleteStream, OpenStream


class _JobsWatch(Watch):
    def __init__(self, *, until_finished: bool) -> None:
        super().__init__()
        self.until_finished = until_finished
        self.finished: list[Ticket] = []
        """Those that came with the news, and so need not be read."""


class Queues:
    """It runs until it is closed. `key(id)` says what a key may do, or raises `Unauthorized`."""

    def __init__(
        self, table: Table, store: Store, streams: Streams, key: Callable[[str], Awaitable[Caller]]
    ) -> None:
        self._store, self._streams, self._runner, self._key = store, streams, streams.runner, key
        self._waits = Waits[_JobsWatch]()
        self._taken: dict[str, tuple[int, int]] = {}
        """How far each queue was taken at the last two sweeps. Most jobs are done by the next."""
        self._tidying, self._ticking = Janitor(self.tidy), Janitor(self.tick)
        self._table = table
        table.add(self)
        store.listen(TICKETS, self._changed)
        self._tidying.start(SWEEP_SECONDS)
        self._ticking.start()

    async def close(self) -> None:
        self._waits.stop()
        await asyncio.gather(self._tidying.close(), self._ticking.close())

    async def tidy(self) -> float:
        found = await self._store.read(partial(tickets.untidy, now=self._runner.now()))
        before, self._taken = self._taken, {}
        for name, taken, expired in found:
            tidied, through = before.get(name, (0, 0))
            if expired or through != tidied:
                while await self._runner.by_itself(name, tickets.tidy, name, through):
                    pass
                await self._store.shrink(SPARE_BYTES)
            self._taken[name] = (through, taken)
        return SWEEP_SECONDS

    async def tick(self) -> float:
        runner, keys = self._runner, dict[str, Caller | StationError]()
        found = await self._store.read(
            lambda tx: schedules.coming(tx, runner.now(), runner.steady(), SWEEP_SECONDS * 1000)
        )
        due = [each for each in found if each[3] <= 0]
        for key_id in {each[2] for each in due}:
            try:
                keys[key_id] = await self._key(key_id)
            except Unauthorized as refusal:
                keys[key_id] = refusal
        ticks = (
            runner.by_itself(queue, schedules.tick, queue, name, keys[key])
            for queue, name, key, _ in due
        )
        if any(await asyncio.gather(*ticks)):
            return 0
        return min([SWEEP_SECONDS, *(each[3] / 1000 for each in found[len(due) :])])

    def _changed(self, subject: str | None, local: object) -> None:
        watches = self._waits.by_subject
        if subject is None or not watches:
            return self._waits.wake(None)
        name, *numbers = subject.split()
        first, last, finished = map(int, numbers)
        known = cast("dict[int, Ticket]", local or {})
        seqs: Any = range(first, last + 1)
        if last - first > len(watches):
            watched = (int(each.split()[1]) for each in watches if each.startswith(f"{name} "))
            seqs = [seq for seq in watched if first <= seq <= last]
        for seq in seqs:
            for watch in watches.get(f"{name} {seq}", ()):
                if seq in known:
                    watch.finished.append(known[seq])
                if seq in known or not watch.until_finished or (finished and local is None):
                    watch.wake()
        return None

    @rule
    async def _open(self, caller: Caller, op: ops.OpenQueue) -> ops.QueueInfo:
        opening = self._runner.job(caller, tickets.open_queue, op)
        info = await self._store.write(ALL_STREAMS, opening)
        await self._table.call(caller, OpenStream(op.queue))  # Until all stations store its topics.
        return info

    @rule
    async def _as_stream(
        self, caller: Caller, op: ops.DeleteQueue | ops.RedriveJobs | ops.DiscardJobs
    ) -> int | None:
        await self._table.call(caller, ops.DescribeQueue(op.queue))
        if isinstance(op, ops.DeleteQueue):
            await self._table.call(caller, DeleteStream(op.queue))
            return None
        kind = groups.Redrive if isinstance(op, ops.RedriveJobs) else groups.DiscardDeadLetters
        return await self._table.call(caller, kind(op.queue, ops.GROUP, op.seqs))

    @rule
    def _submit(self, caller: Caller, op: ops.Submit) -> Awaitable[list[Appended]]:
        """An idle worker is woken first, so that its take shares the commit."""
        self._streams.waits.wake(op.stream)
        return self._streams.append(caller, op, tickets.submit)

    @rule
    async def _schedule(self, caller: Caller, op: ops.Schedule) -> ops.ScheduleInfo:
        batch = Batch(op.topic, ops.as_run(op.payload), op.headers)
        (checked,) = appending.check(caller, Append(op.queue, [batch]), self._table.limits)
        if isinstance(checked, Appended) and checked.refusal:
            raise checked.refusal.error()
        info = await self._runner.write(caller, schedules.schedule, op)
        self._ticking.expect()
        return info

    @rule
    async def _describe_job(self, caller: Caller, op: ops.DescribeJob) -> ops.JobStatus:
        deadline, subject = deadline_in(op.wait), f"{op.queue} {ops.seq_of(op.id)}"
        with self._waits.watching(_JobsWatch(until_finished=False), subject) as watch:
            while True:
                status = await self._runner.read(caller, tickets.describe_job, op)
                news = status.state in ops.FINISHED or op.version not in (None, status.version)
                if news or not await watch.sleep(deadline):
                    return status

    @rule
    async def _await_jobs(self, caller: Caller, op: ops.AwaitJobs) -> list[ops.Outcome]:
        deadline, ids = deadline_in(op.wait), dict[int, list[str]]()
        for id in dict.fromkeys(op.ids):
            ids.setdefault(ops.seq_of(id), []).append(id)
        look = self._runner.job(caller, tickets.await_jobs, op.queue, ids)
        subjects = [f"{op.queue} {seq}" for seq in ids]
        with self._waits.watching(_JobsWatch(until_finished=True), *subjects) as watch:
            while not (found := await self._store.read(look)) and await watch.sleep(deadline):
                if watch.finished:
                    return tickets.outcomes(caller, ids, watch.finished)
            return found
