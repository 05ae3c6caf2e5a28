"""What a stream yields, and the reader that replays one."""

import asyncio
import logging
from collections.abc import Coroutine, Iterable, Iterator
from itertools import chain, repeat
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from broker.client.connection.connection import PATIENCE_SECONDS, Connection
from broker.client.streams.polling import (
    Poller,
    call_until_answered,
    call_with_retries,
    let_tasks_send,
)
from broker.client.topics.typed import Typed
from station_protocol.errors import Closed, InvalidPayload
from station_protocol.operations.streams import ReadRecords, RecordPage, StoredRun
from station_protocol.runs import unpack_payloads

log = logging.getLogger(__name__)

X = TypeVar("X", bound="Record")


class Record(msgspec.Struct, frozen=True, gc=False):
    """`stored_at` is in unix milliseconds.

    `missed` counts the records that retention or a purge removed before this reader or group came
    to them, since it was last told.
    """

    seq: int
    topic: str
    payload: Any
    sender: str
    headers: dict[str, str]
    stored_at: int
    missed: int


class DeadLetter(Record, frozen=True):
    """A job that its group gave up on."""

    deliveries: int
    reason: str


def unpack_run(kind: type[X], run: StoredRun, *more: object) -> Iterator[X]:
    """`more` are the fields that `kind` has beyond those of a record."""
    shared = (run.sender, run.headers or {}, run.stored_at, 0, *more)
    payloads = unpack_payloads(run.payloads)
    return map(kind, run.numbers(), run.each_topic(), payloads, *map(repeat, shared))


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
        """How many it has left out, because their payload did not fit its `type`."""
        return 0 if self._typed is None else self._typed.invalid

    def _receive(self, runs: Iterable[Iterable[X]]) -> None:
        records = list(chain.from_iterable(runs))
        if self._typed is not None:
            records = self._typed.valid(records)
        if self._untold and records:
            records[0] = replace(records[0], missed=self._untold)
            self._untold = 0
        self._add(records)

    def _miss(self, count: int) -> None:
        self.missed += count
        self._untold += count

    def _on_invalid(self, record: X, error: InvalidPayload) -> None:
        """Its payload does not fit."""


class Reader(Source[Record]):
    """A stream's history and then its live records, each once and in order."""

    def __init__(
        self, connection: Connection, start: ReadRecords, kind: Any, *, follow: bool
    ) -> None:
        super().__init__(connection, f"the stream {start.stream!r}", kind)
        self._next = start
        self._follow = follow
        self._end: int | None = None
        self._ahead: asyncio.Task[RecordPage] | None = None

    async def _fetch(self, wait: float) -> None:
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
            self._ahead = self._spawn(self._read(0))
            await let_tasks_send()
        self._receive(unpack_run(Record, run) for run in page.runs)

    def _read(self, wait: float) -> Coroutine[Any, Any, RecordPage]:
        if self._follow:
            return call_until_answered(self._connection, replace(self._next, wait=wait))
        return call_with_retries(self._connection, self._next, PATIENCE_SECONDS)
