"""What a stream yields, and the reader that replays one."""

import asyncio
import logging
from collections import deque
from collections.abc import Coroutine, Iterable
from itertools import chain, repeat
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from broker.client.connection.connection import PATIENCE_SECONDS, Connection
from broker.client.streams.polling import (
    Poller,
    call_until_answered,
    call_with_retries,
    start,
)
from broker.client.topics.typed import Typed
from station_protocol.errors import Closed, InvalidPayload
from station_protocol.operations.streams import ReadRecords, RecordPage, StoredRun
from station_protocol.participants import Origin
from station_protocol.runs import unpack_payloads

log = logging.getLogger(__name__)

X = TypeVar("X", bound="Record")


class Record(msgspec.Struct, frozen=True, gc=False):
    """`stored_at` is in unix milliseconds.

    `missed` counts the records that retention or a purge removed before this reader or group came
    to them, since it was last told. One that is `removed` has no payload, and says that its topic
    was removed. `origin` is set if it came over an uplink.
    """

    seq: int
    topic: str
    payload: Any
    sender: str
    headers: dict[str, str]
    stored_at: int
    missed: int
    removed: bool
    origin: Origin | None


class DeadLetter(Record, frozen=True):
    """A job that its group gave up on."""

    deliveries: int
    reason: str


def unpack_run(kind: type[X], run: StoredRun, *more: object) -> Iterable[X]:
    """`more` are the fields that `kind` has beyond those of a record."""
    shared = (run.sender, run.headers or {}, run.stored_at, 0, run.removed, run.origin, *more)
    payloads = unpack_payloads(run.payloads)
    if run.count == 1 and type(run.seqs) is int and type(run.topics) is str:
        fields: Any = (run.seqs, run.topics, *payloads, *shared)
        return (kind(*fields),)
    return map(kind, run.numbers(), run.each_topic(), payloads, *map(repeat, shared))


def convert(typed: Typed[X], record: X) -> X:
    try:
        return record if record.removed else typed.one(record)
    except InvalidPayload as error:
        invalid = InvalidPayload.of(f"at seq {record.seq}, {error.message}", error.payload)
        invalid.details["seq"] = record.seq
        raise invalid from None


class Source(Poller[X]):
    """What a reader and a consumer share: `type=`, and the count of missed records."""

    def __init__(self, connection: Connection, name: str, kind: Any) -> None:
        super().__init__(connection, name)
        self.missed = 0
        """How many records were removed before it came to them, in all."""
        self._typed: Typed[X] | None = None if kind is None else Typed(kind, self._on_invalid)
        self._untold = 0

    @property
    def invalid(self) -> int:
        """How many payloads did not fit its `type`."""
        return 0 if self._typed is None else self._typed.invalid

    def _told(self, runs: Iterable[Iterable[X]]) -> list[X]:
        """The records, of which the first says how many were missed."""
        records = list(chain.from_iterable(runs))
        if self._untold and records:
            records[0] = replace(records[0], missed=self._untold)
            self._untold = 0
        return records

    def _miss(self, count: int) -> None:
        self.missed += count
        self._untold += count

    def _on_invalid(self, record: X, error: InvalidPayload) -> None:
        """Its payload does not fit."""


class Reader(Source[Record]):
    """A stream's history and then its live records, each once and in order."""

    def __init__(
        self, connection: Connection, first: ReadRecords, kind: Any, *, follow: bool
    ) -> None:
        super().__init__(connection, f"the stream {first.stream!r}", kind)
        self._next = first
        self._follow = follow
        self._end: int | None = None
        self._known_from: int | None = None
        self._unchecked: deque[Record] = deque()
        self._invalid: InvalidPayload | None = None
        self._ahead: asyncio.Task[RecordPage] | None = None

    async def _fetch(self, wait: float) -> None:
        if self._typed is not None and (self._unchecked or self._invalid):
            self._check(self._typed)
            return
        op, ahead, self._ahead = self._next, self._ahead, None
        if op.after_seq == self._end:
            raise Closed(f"the history of {self._name} has been read")
        page = await (ahead or self._read(wait))
        if page.missed and (op.after_seq or op.epoch):
            log.warning("%d records of %s were removed unread", page.missed, self._name)
        self._miss(page.missed)
        after, since = page.next_after_seq, None if page.runs else op.since
        self._next = replace(op, after_seq=after, epoch=page.epoch, since=since, exact=True)
        if not self._follow:
            self._end = max(after, page.last_seq if self._end is None else self._end)
        if after < (self._end or page.last_seq):
            self._ahead = await start(self._connection, self._read(0))
        if self._known_from is None:  # It was never shown what was removed before it began.
            self._known_from = 0 if op.after_seq else page.last_seq
        runs = [run for run in page.runs if not run.removed or run.numbers()[0] > self._known_from]
        records = self._told(unpack_run(Record, run) for run in runs)
        if self._typed is None:
            self._add(records)
        else:
            self._unchecked += records
            self._check(self._typed)

    def _check(self, typed: Typed[Record]) -> None:
        """Make ready the records up to the next that does not fit, or raise if that is first."""
        fitting: list[Record] = []
        while self._unchecked and self._invalid is None:
            try:
                fitting.append(convert(typed, self._unchecked.popleft()))
            except InvalidPayload as error:
                self._invalid = error
        if self._invalid is not None and not fitting:
            invalid, self._invalid = self._invalid, None
            raise invalid
        self._add(fitting)

    def _read(self, wait: float) -> Coroutine[Any, Any, RecordPage]:
        if self._follow:
            return call_until_answered(self._connection, replace(self._next, wait=wait))
        return call_with_retries(self._connection, self._next, PATIENCE_SECONDS)
