"""A handle on a queue."""

import asyncio
import sys
from collections.abc import Iterable, Mapping
from threading import RLock
from typing import Any
from weakref import WeakValueDictionary

from msgspec import UNSET, UnsetType

from broker.client.queues.ticket import Results, Status, Ticket
from broker.client.queues.worker import Handler, Worker
from broker.client.streams.records import DeadLetter
from broker.client.streams.stream import Stream, Streams
from station_protocol.arguments import as_tuple, check_whole
from station_protocol.errors import InvalidRequest
from station_protocol.headers import check_headers
from station_protocol.operations import queues as ops
from station_protocol.operations.groups import Take
from station_protocol.operations.streams import check_above_zero, check_name

_PREFETCH = 2048

Jobs = Iterable[Ticket | DeadLetter | str | int] | Ticket | DeadLetter | str | int | None


class Queues:
    """What the handles of one node share."""

    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        self.workers: set[Worker] = set()
        self._lock = RLock()
        self._results: WeakValueDictionary[str, Results] = WeakValueDictionary()

    def results(self, queue: str) -> Results:
        with self._lock:
            return self._results.setdefault(queue, Results(self.streams.connection, queue))

    async def close(self, timeout: float) -> None:
        await asyncio.gather(*(worker.close(timeout) for worker in self.workers))


class Queue:
    """Calls are sent again after a lost link, and still take effect once."""

    def __init__(self, queues: Queues, name: str) -> None:
        check_name(name, "queue")
        self.name = name
        self._queues, self._results = queues, queues.results(name)
        self._stream = Stream(queues.streams, name, ops.Submit)
        self._call = queues.streams.call

    def __repr__(self) -> str:
        return f"<Queue {self.name!r}>"

    async def submit(
        self,
        topic: str,
        payload: object = None,
        *,
        key: str | None = None,
        delay: float | None = None,
        idempotency_key: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Ticket:
        """Add a job, and return once it is on disk. A full queue raises `TooLarge`.

        Jobs with one `key` run one at a time, in order. A repeat of an `idempotency_key` on the
        same topic adds nothing, and gets the first ticket.
        """
        headers = _headers(headers, key, traced=True)
        stored = await self._stream._append(topic, payload, headers, idempotency_key, delay)
        return Ticket(self._results, ops.ticket_id(stored.seq, stored.stored_at))

    async def submit_many(
        self,
        topic: str,
        payloads: Iterable[object],
        *,
        key: str | None = None,
        delay: float | None = None,
        idempotency_key: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> list[Ticket]:
        """Like `submit` for each. Up to about 1 MiB is added whole or not at all."""
        headers = _headers(headers, key, traced=True)
        pieces = await self._stream._append_many(topic, payloads, headers, idempotency_key, delay)
        return [
            Ticket(self._results, ops.ticket_id(seq, each.stored_at))
            for each in pieces
            for seq in range(each.seq, each.seq + each.count)
        ]

    def ticket(self, id: str) -> Ticket:
        """A handle on the job with that id. It does no I/O."""
        ops.seq_of(id)
        return Ticket(self._results, id)

    async def work(
        self,
        handler: Handler,
        pattern: str | None = None,
        *,
        concurrency: int = 16,
        timeout: float | None = None,
        type: Any = None,
    ) -> Worker:
        """Call `handler(job)` for the jobs that match `pattern`, up to `concurrency` at a time.

        What it returns is the result. If it raises, or runs for over `timeout` seconds, the job is
        retried. A plain `def` runs on a thread. A payload that does not fit `type` fails for good.
        """
        if not callable(handler):
            raise InvalidRequest(f"the handler must be a function, not {handler!r:.80}")
        check_whole(concurrency or 0, "concurrency", 1)
        check_above_zero(timeout, "timeout")
        streams, workers = self._queues.streams, self._queues.workers
        take = Take(self.name, ops.GROUP, _PREFETCH, pattern=pattern)
        take.check(streams.connection.welcome.limits)
        await self.info()  # A stream of that name would get a group.
        member = streams.member(self.name, ops.GROUP)
        worker = Worker(streams.connection, take, member, handler, concurrency, timeout, type)
        await worker._start()
        workers -= {each for each in workers if each._jobs._closed and not each.active}
        workers.add(worker)
        return worker

    async def schedule(
        self,
        name: str,
        topic: str,
        payload: object = None,
        *,
        cron: str | None = None,
        timezone: str | None = None,
        every: float | None = None,
        key: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> ops.ScheduleInfo:
        """Have the station submit a job at each tick of `cron`, or `every` so many seconds.

        It replaces the schedule of that name, so call it at each start. `timezone` defaults to UTC.
        """
        packed = ops.pack_value(payload, self._results.connection.welcome.limits.payload_bytes)
        times = (cron, timezone, every)
        return await self._call(
            ops.Schedule(self.name, name, topic, packed, *times, _headers(headers, key))
        )

    async def schedules(self) -> list[ops.ScheduleInfo]:
        return await self._call(ops.ListSchedules(self.name))

    async def unschedule(self, name: str) -> bool:
        """Whether there was such a schedule."""
        return await self._call(ops.Unschedule(self.name, name))

    async def jobs(self, state: ops.State = "waiting", limit: int = 100) -> list[Status]:
        """Jobs in that state, the oldest first; but of the done and cancelled, the latest."""
        check_whole(limit or 0, "limit", 1)
        found, after = list[Status](), None
        while len(found) < limit:
            most = min(limit - len(found), ops.LISTED_JOBS)
            page = await self._call(ops.ListJobs(self.name, state, after, most))
            found += map(Status.of, page.jobs)
            if (after := page.next_after) is None:
                break
        return found

    async def dead_letters(
        self, *, after_seq: int = 0, limit: int | None = None
    ) -> list[DeadLetter]:
        """The jobs that failed for good, in order. Each one's `reason` ends with its traceback."""
        return await self._stream.dead_letters(ops.GROUP, after_seq=after_seq, limit=limit)

    async def redrive(self, jobs: Jobs = None) -> int:
        """Run these dead letters again, or all, under their old tickets. Returns how many."""
        return await self._call(ops.RedriveJobs(self.name, _ids(jobs)))

    async def discard_dead_letters(self, jobs: Jobs = None) -> int:
        """Remove these dead letters, or all. Returns how many."""
        return await self._call(ops.DiscardJobs(self.name, _ids(jobs)))

    async def info(self) -> ops.QueueInfo:
        return await self._call(ops.DescribeQueue(self.name))

    async def update(
        self,
        *,
        max_bytes: int | UnsetType | None = UNSET,
        max_deliveries: int | None = None,
        rate: float | UnsetType | None = UNSET,
        keep_results: float | None = None,
    ) -> ops.QueueInfo:
        """Change only what is named. `None` lifts `max_bytes` or `rate`."""
        return await self._call(
            ops.UpdateQueue(self.name, max_bytes, max_deliveries, rate, keep_results)
        )

    async def delete(self) -> None:
        """Remove the queue with its jobs, results and schedules."""
        await self._call(ops.DeleteQueue(self.name))


def _headers(
    given: Mapping[str, str] | None, key: str | None, *, traced: bool = False
) -> dict[str, str] | None:
    headers: dict[str, str] = {}
    if traced and "opentelemetry.trace" in sys.modules:
        from opentelemetry import propagate

        propagate.inject(headers)
    if given is not None:
        headers |= check_headers(given) or {}
    return ops.with_key(headers or None, key)


def _ids(jobs: Any) -> tuple[str, ...] | None:
    """Of tickets, dead letters, ids or seqs."""
    if jobs is None:
        return None
    seqs = (getattr(each, "id", getattr(each, "seq", each)) for each in as_tuple(jobs))
    return tuple(ops.ticket_id(each, 0) if isinstance(each, int) else each for each in seqs)
