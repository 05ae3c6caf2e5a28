"""A handle on a stream."""

import asyncio
import logging
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import MAXYEAR, datetime, timedelta
from hashlib import sha256
from itertools import chain
from threading import RLock
from time import time
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from msgspec import UNSET, UnsetType

from broker.client.connection.connection import Connection
from broker.client.streams.batching import RECORD_COST, Appender, Writer
from broker.client.streams.consumer import Consumer
from broker.client.streams.keeper import Keeper, Member
from broker.client.streams.polling import ANSWER_SECONDS
from broker.client.streams.records import DeadLetter, Reader, Record, convert, unpack_run
from broker.client.topics.typed import Typed
from station_protocol.arguments import as_tuple, check_whole
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.headers import check_headers
from station_protocol.operations import groups
from station_protocol.operations import streams as ops
from station_protocol.operations.base import Operation, R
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
        self.keeper = Keeper(connection)
        self.consumers: WeakSet[Consumer] = WeakSet()
        self._lock = RLock()  # The blocking client makes handles on its callers' threads.
        self._appenders: WeakValueDictionary[tuple[str, type], Appender] = WeakValueDictionary()
        self._members: WeakValueDictionary[tuple[str, str], Member] = WeakValueDictionary()

    def appender(self, stream: str, op: type[ops.Append]) -> Appender:
        with self._lock:
            return self._appenders.setdefault((stream, op), Appender(self.writer, stream, op))

    def member(self, stream: str, group: str) -> Member:
        with self._lock:
            return self._members.setdefault((stream, group), Member(self.keeper, stream, group))

    async def call(self, op: Operation[R]) -> R:
        """After the verdicts given so far, which the answer may depend on."""
        op.check(self.connection.welcome.limits)
        await self._settled()
        return await self.connection.call(op)

    async def flush(self) -> None:
        """Wait for the verdicts given so far, and raise, once, for any that had no effect."""
        await self._settled()
        self.keeper.raise_failures()

    def give_back(self, error: BaseException) -> None:
        """`error` ends the program's use of the node, and with that its work on any job."""
        for consumer in list(self.consumers):
            consumer._hand_back()
        for member in self._all_members():
            for lease in list(member.leases.values()):
                for seq in () if lease.of_worker else list(lease.open):
                    lease.give_back(seq, error)

    async def close(self) -> None:
        """Hand back the jobs that were not started, and see the verdicts through."""
        for consumer in list(self.consumers):
            await consumer.close()
        try:
            for member in self._all_members():
                if member.leases:
                    await self.keeper.run(member.leave)
            await self.flush()
        except StationError as error:
            log.warning("some verdicts on jobs had no effect: %s", error.message)

    async def abort(self, error: BaseException) -> None:
        """Like `close`, but it waits only a moment for the station."""
        self.give_back(error)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.close(), ANSWER_SECONDS)
        await self.keeper.close()

    def _all_members(self) -> list[Member]:
        with self._lock:
            return list(self._members.values())

    async def _settled(self) -> None:
        for member in self._all_members() if self._members else ():
            if member.touched or member.busy:
                await self.keeper.run(member.settled)


class Stream:
    """Appends, reads and verdicts are sent again after a lost link, and still take effect once.

    Cancelling a call may or may not stop it.
    """

    def __init__(self, streams: Streams, name: str, op: type[ops.Append] = ops.Append) -> None:
        ops.check_name(name, "stream")
        self.name = name
        self._streams = streams
        self._connection = streams.connection
        self._call = streams.call
        self._prepare = streams.connection.outbox.prepare
        self._appender = streams.appender(name, op)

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
        return (await self._append(topic, payload, headers, idempotency_key, delay, expect_seq)).seq

    def _append(
        self, topic: str, payload: object, headers: Any, key: Any, delay: Any, expect: Any = None
    ) -> Awaitable[ops.Appended]:
        packed = self._prepare(topic, payload)
        if headers is key is delay is expect is None:
            return self._appender.append_one(topic, packed)
        return self._appender.append(self._batch(topic, [packed], headers, key, delay, expect))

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
        pieces = await self._append_many(
            topic, payloads, headers, idempotency_key, delay, expect_seq
        )
        stored = [range(each.seq, each.seq + each.count) for each in pieces]
        whole = range(stored[0].start, stored[-1].stop) if stored else range(0)
        return whole if len(whole) == sum(map(len, stored)) else list(chain(*stored))

    async def _append_many(
        self, topic: str, payloads: Iterable[object], *options: Any
    ) -> list[ops.Appended]:
        if isinstance(payloads, str | bytes | Mapping) or not isinstance(payloads, Iterable):
            raise InvalidRequest("payloads must be a list; for one payload, call append()")
        stored: list[ops.Appended] = []
        for piece in _pieces(self._connection.outbox.prepare_many(topic, payloads)):
            batch = self._batch(topic, piece, *options)
            if stored and batch.idempotency_key:
                batch.idempotency_key = _key_of(batch.idempotency_key, len(stored))
            if stored and batch.expect_seq is not None:
                batch.expect_seq = stored[-1].seq + stored[-1].count - 1
            try:
                stored.append(await self._appender.append(batch, len(piece)))
            except StationError as error:
                details = error.details | {"stored": sum(each.count for each in stored)}
                raise type(error)(error.message, **details) from None
        return stored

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
        `type` raises `InvalidPayload`, and the reader can go on after it.
        """
        op = ops.ReadRecords(self.name, after_seq or 0, _unix_ms(since), pattern, epoch=epoch)
        op.check(self._connection.welcome.limits)
        return Reader(self._connection, op, type, follow=follow)

    async def last(self, topic: str, *, type: Any = None) -> Record | None:
        """The topic's newest record. Raises `InvalidPayload` if it does not fit `type`."""
        check_topic(topic)
        return next(iter(await self.latest(topic, type=type)), None)

    async def latest(self, pattern: str | None = None, *, type: Any = None) -> list[Record]:
        """The newest record of each topic that matches, in order of topic.

        One that does not fit `type` raises `InvalidPayload`.
        """
        typed = None if type is None else Typed[Record](type)
        found: list[Record] = []
        after = None
        while True:
            page = await self._call(ops.ReadLatest(self.name, pattern, after))
            found += (record for run in page.runs for record in unpack_run(Record, run))
            if (after := page.next_after_topic) is None:
                return [convert(typed, each) for each in found] if typed else found

    def consume(
        self,
        group: str,
        *,
        ack_wait: float | None = None,
        max_deliveries: int | None = None,
        prefetch: int = 1024,
        pattern: str | None = None,
        type: Any = None,
    ) -> Consumer:
        """Jobs for this member of `group`. A new group starts at the oldest record.

        A job is this worker's for as long as it lives, or else for `ack_wait` seconds. The worker
        takes up to `prefetch` jobs at a time, and fewer if it is slow. One that does not fit `type`
        becomes a dead letter. `max_deliveries` sets the group's, which is 5 at first.
        """
        if prefetch is None:
            raise InvalidRequest("prefetch cannot be None; give a number of jobs, or leave it out")
        check_whole(prefetch, "prefetch", 1)
        take = groups.Take(self.name, group, 1, ack_wait, max_deliveries, pattern)
        take.check(self._connection.welcome.limits)
        member = self._streams.member(self.name, group)
        consumer = Consumer(self._connection, take, member, type, prefetch)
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

    async def update(
        self,
        *,
        patterns: Sequence[str] | None = None,
        max_age: float | UnsetType | None = UNSET,
        max_bytes: int | UnsetType | None = UNSET,
        forward: bool | None = None,
    ) -> ops.StreamInfo:
        """Change only what is named. `None` lifts a limit, and a lower one removes records."""
        return await self._call(
            ops.UpdateStream(self.name, as_tuple(patterns), max_age, max_bytes, forward)
        )

    async def remove(self, topic: str) -> int:
        """Remove a topic's records, and return how many. With `keep_last`, readers see it go."""
        return await self._call(ops.RemoveTopic(self.name, topic))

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
