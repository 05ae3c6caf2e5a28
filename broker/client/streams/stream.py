"""A handle on a stream."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from datetime import MAXYEAR, datetime, timedelta
from hashlib import sha256
from itertools import chain
from threading import RLock
from time import time
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from broker.client.connection.connection import Connection
from broker.client.streams.appender import RECORD_COST, Appender
from broker.client.streams.consumer import Consumer
from broker.client.streams.records import DeadLetter, Reader, Record, unpack_run
from broker.client.streams.settler import Settler
from broker.client.streams.stream_writer import Writer
from broker.client.topics.typed import Typed
from station_protocol.arguments import as_tuple, check_whole
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.headers import check_headers
from station_protocol.operations import groups
from station_protocol.operations import streams as ops
from station_protocol.operations.base import R
from station_protocol.runs import Packed, join_payloads
from station_protocol.topics import check_topic

log = logging.getLogger(__name__)

_EARLIEST_MS = 10**11
"""Early 1973. A smaller time is in seconds, by mistake."""


class Streams:
    """What the handles of one node share."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.writer = Writer(connection)
        self.consumers: WeakSet[Consumer] = WeakSet()
        self._lock = RLock()  # The blocking client makes handles on its callers' threads.
        self._appenders: WeakValueDictionary[str, Appender] = WeakValueDictionary()
        self._settlers: WeakValueDictionary[tuple[str, str], Settler] = WeakValueDictionary()

    def appender(self, stream: str) -> Appender:
        with self._lock:
            return self._appenders.setdefault(stream, Appender(self.writer, stream))

    def settler(self, stream: str, group: str) -> Settler:
        with self._lock:
            return self._settlers.setdefault((stream, group), Settler(self.writer, stream, group))

    async def call(self, op: ops.StreamsOperation[R]) -> R:
        """After the verdicts given so far, which the answer may depend on."""
        op.check(self.connection.welcome.limits)
        await self.writer.answered()
        return await self.connection.call(op)

    async def close(self) -> None:
        """Hand back the jobs that were not started, and see the verdicts through."""
        for consumer in list(self.consumers):
            await consumer.close()
        try:
            await self.writer.flush()
        except StationError as error:
            log.warning("some verdicts on jobs had no effect: %s", error.message)


class Stream:
    """Appends, reads and verdicts are sent again after a lost link, and still take effect once.

    Cancelling a call may or may not stop it.
    """

    def __init__(self, streams: Streams, name: str) -> None:
        ops.check_name(name, "stream")
        self.name = name
        self._streams = streams
        self._connection = streams.connection
        self._call = streams.call
        self._prepare = streams.connection.outbox.prepare
        self._appender = streams.appender(name)

    def __repr__(self) -> str:
        return f"<Stream {self.name!r}>"

    async def append(
        self,
        topic: str,
        payload: object,
        *,
        idempotency_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        delay: float | None = None,
        expect_seq: int | None = None,
    ) -> int:
        """Store one record, and return its `seq` once it is on disk.

        A repeat of an `idempotency_key` on the same topic stores nothing, and returns the first
        `seq`. Groups get the record after `delay` seconds. With `expect_seq` it raises `Conflict`,
        unless that is the topic's last `seq`, or 0 and the topic has no record.
        """
        packed = self._prepare(topic, payload)
        if idempotency_key is None and headers is None and delay is None and expect_seq is None:
            return await self._appender.append_one(topic, packed)
        batch = self._batch(topic, [packed], headers, idempotency_key, delay, expect_seq)
        return (await self._appender.append(batch)).seq

    async def append_many(
        self,
        topic: str,
        payloads: Iterable[object],
        *,
        idempotency_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        delay: float | None = None,
        expect_seq: int | None = None,
    ) -> Sequence[int]:
        """Like `append`, and returns the range of their numbers.

        Up to about 1 MiB is stored whole or not at all. More goes in such pieces: an error then
        says in `details["stored"]` how many were stored, and if other records came between the
        pieces, the result is a list.
        """
        if isinstance(payloads, str | bytes | Mapping) or not isinstance(payloads, Iterable):
            raise InvalidRequest("payloads must be a list; for one payload, call append()")
        stored: list[range] = []
        for piece in _pieces(self._connection.outbox.prepare_many(topic, payloads)):
            batch = self._batch(topic, piece, headers, idempotency_key, delay, expect_seq)
            if stored:
                batch.idempotency_key = idempotency_key and _key_of(idempotency_key, len(stored))
                batch.expect_seq = None if expect_seq is None else stored[-1][-1]
            try:
                appended = await self._appender.append(batch, len(piece))
            except StationError as error:
                details = error.details | {"stored": sum(map(len, stored))}
                raise type(error)(error.message, **details) from None
            stored.append(range(appended.seq, appended.seq + appended.count))
        whole = range(stored[0].start, stored[-1].stop) if stored else range(0)
        return whole if len(whole) == sum(map(len, stored)) else list(chain(*stored))

    def records(
        self,
        after_seq: int = 0,
        pattern: str | None = None,
        *,
        since: datetime | timedelta | int | None = None,
        epoch: str | None = None,
        follow: bool = True,
        type: Any = None,
    ) -> Reader:
        """History and then, with `follow`, live records: each once and in order.

        `since` is a time, how long ago, or a record's `stored_at`. With the `epoch` from `info()`,
        it raises `Conflict` if `after_seq` belongs to another history. A record that does not fit
        `type` is skipped, and counted in the reader's `invalid`.
        """
        op = ops.ReadRecords(self.name, after_seq or 0, _unix_ms(since), pattern, epoch=epoch)
        op.check(self._connection.welcome.limits)
        return Reader(self._connection, op, type, follow=follow)

    async def last(self, topic: str, *, type: Any = None) -> Record | None:
        """The topic's newest record. Raises `InvalidPayload` if it does not fit `type`."""
        check_topic(topic)
        typed = None if type is None else Typed[Record](type)
        record = next(iter(await self.latest(topic)), None)
        return typed.one(record) if typed and record else record

    async def latest(self, pattern: str | None = None, *, type: Any = None) -> list[Record]:
        """The newest record of each topic that matches, in order of topic.

        One that does not fit `type` is logged and left out.
        """
        typed = None if type is None else Typed[Record](type)
        found: list[Record] = []
        after = None
        while True:
            page = await self._call(ops.ReadLatest(self.name, pattern, after))
            found += (record for run in page.runs for record in unpack_run(Record, run))
            if (after := page.next_after_topic) is None:
                return typed.valid(found) if typed else found

    def consume(
        self,
        group: str,
        *,
        ack_wait: float = 30,
        max_deliveries: int = 5,
        prefetch: int = 256,
        pattern: str | None = None,
        type: Any = None,
    ) -> Consumer:
        """Jobs for this member of `group`. A new group starts at the oldest record.

        A job that has no verdict within `ack_wait` seconds goes to another member. The worker takes
        up to `prefetch` jobs at a time, and fewer if it is slow. One that does not fit `type`
        becomes a dead letter.
        """
        if prefetch is None:
            raise InvalidRequest("prefetch cannot be None; give a number of jobs, or leave it out")
        check_whole(prefetch, "prefetch", 1)
        limit = min(prefetch, groups.TAKE_JOBS)
        take = groups.Take(self.name, group, limit, ack_wait, max_deliveries, pattern)
        take.check(self._connection.welcome.limits)
        consumer = Consumer(self._connection, take, self._streams.settler(self.name, group), type)
        self._streams.consumers.add(consumer)
        return consumer

    async def dead_letters(
        self, group: str, *, after_seq: int = 0, limit: int | None = None
    ) -> list[DeadLetter]:
        """The jobs that the group gave up on, in order, each with its `reason`."""
        check_whole(limit, "limit", 1)
        found: list[DeadLetter] = []
        while limit is None or len(found) < limit:
            runs = await self._call(groups.ListDeadLetters(self.name, group, after_seq))
            if not runs:
                break
            for run in runs:
                found += unpack_run(DeadLetter, run, run.deliveries, run.reason)
            after_seq = found[-1].seq
        return found[:limit]

    async def redrive(self, group: str, seqs: Iterable[int] | int | None = None) -> int:
        """Give the group these dead letters, or all, as new jobs. Returns how many."""
        return await self._call(groups.Redrive(self.name, group, _chosen(seqs)))

    async def discard_dead_letters(
        self, group: str, seqs: Iterable[int] | int | None = None
    ) -> int:
        """Take these dead letters, or all, off the group's list. Returns how many."""
        return await self._call(groups.DiscardDeadLetters(self.name, group, _chosen(seqs)))

    async def delete_group(self, group: str) -> None:
        """Forget the group's progress and its dead letters."""
        await self._call(groups.DeleteGroup(self.name, group))

    async def info(self) -> ops.StreamInfo:
        return await self._call(ops.DescribeStream(self.name))

    async def purge(self, before_seq: int | None = None) -> int:
        """Remove the records before `before_seq`, or all, and return how many."""
        return await self._call(ops.Purge(self.name, before_seq))

    async def delete(self) -> None:
        """Remove the stream with its records and its groups."""
        await self._call(ops.DeleteStream(self.name))

    def _batch(
        self, topic: str, payloads: list[Packed], headers: Mapping[str, str] | None, *options: Any
    ) -> ops.Batch:
        batch = ops.Batch(topic, join_payloads(payloads), check_headers(headers), *options)
        batch.check(self._connection.welcome.limits)
        return batch


def _pieces(payloads: list[Packed]) -> list[list[Packed]]:
    if sum(map(len, payloads)) + len(payloads) * RECORD_COST <= ops.CALL_BYTES:
        return [payloads] if payloads else []
    pieces, start, size = [], 0, 0
    for at, length in enumerate(map(len, payloads)):
        size += length + RECORD_COST
        if size > ops.CALL_BYTES and at > start:
            pieces.append(payloads[start:at])
            start, size = at, length + RECORD_COST
    return [*pieces, payloads[start:]]


def _key_of(key: str, piece: int) -> str:
    return sha256(f"{piece} {key}".encode()).hexdigest()


def _chosen(seqs: Iterable[int] | int | None) -> tuple[int, ...] | None:
    return None if seqs is None else as_tuple(seqs)


def _unix_ms(since: datetime | timedelta | int | None) -> int | None:
    if isinstance(since, timedelta):
        return max(0, int((time() - since.total_seconds()) * 1000))
    if isinstance(since, datetime):
        if not 1970 < since.year < MAXYEAR:  # `datetime.min` and `max` have no timestamp.
            return 0 if since.year < MAXYEAR else 2**62
        return int(since.timestamp() * 1000)
    if since is None or (isinstance(since, int | float) and _EARLIEST_MS <= since < 2**63):
        return since and int(since)
    raise InvalidRequest(
        f"since must be a datetime, a timedelta or unix milliseconds, not {since!r:.80}"
    )
