"""Gathers a node's writes to one stream or group into few calls.

One call is in flight, and what comes meanwhile shares the next. So the order holds across a lost
link, and the station need remember only one answer to tell a repeat.
"""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Coroutine, Iterable
from dataclasses import dataclass
from itertools import count
from secrets import token_hex
from typing import Any

from broker.client.connection.connection import Connection
from broker.client.streams.polling import call_with_retries
from station_protocol.errors import Closed, StationError
from station_protocol.operations.base import Operation, R
from station_protocol.operations.streams import (
    CALL_BATCHES,
    CALL_BYTES,
    CALL_RECORDS,
    Append,
    Appended,
    Batch,
)
from station_protocol.runs import Packed, join_payloads, shortest

RECORD_COST = CALL_BYTES // CALL_RECORDS
"""Counted for each record beside its payload, so that a call of tiny ones is bounded as well."""
_BATCH_COST = CALL_BYTES // CALL_BATCHES
_JOINED_RECORDS = 256
_KNOWN_TOPICS = 65_536


class Writer:
    """Numbers the writes of one connection, so that the station can tell a repeat."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.id, self.numbers = token_hex(16), count(1)

    def call(self, op: Operation[R]) -> Coroutine[Any, Any, R]:
        return call_with_retries(self.connection, op, self.connection.timeout)


class Batcher(ABC):
    busy = False

    def _start_sending(self, connection: Connection) -> None:
        async def send_all() -> None:
            while await self._send_next():
                pass
            self.busy = False

        def ended(sending: asyncio.Task[None]) -> None:
            if sending.cancelled():  # Closing the node does that, perhaps before it has begun.
                self.busy = False
                self._abandon(connection.error or Closed("the node is closed"))

        if not self.busy:
            self.busy = True
            connection.spawn(send_all()).add_done_callback(ended)

    @abstractmethod
    async def _send_next(self) -> bool:
        """Make one call, and say whether more is waiting."""

    @abstractmethod
    def _abandon(self, error: StationError) -> None: ...


@dataclass(slots=True)
class _Queued:
    """A batch, or single records that will become one: each of those has its own future."""

    size: int
    batch: Batch | None
    answer: asyncio.Future[Appended] | None
    topics: list[str]
    payloads: list[Packed]
    seqs: list[asyncio.Future[Appended]]


class Appender(Batcher):
    def __init__(self, writer: Writer, stream: str, op: type[Append]) -> None:
        self._writer, self._stream, self._op = writer, stream, op
        self._queued: deque[_Queued] = deque()
        self._open: _Queued | None = None
        """The last of the queue, while single records may join it."""
        self._sending: list[_Queued] = []
        self._answered = 0
        self._accepted: set[str] = set()
        """A batch is refused whole, so only topics that the stream is known to take share one."""

    def append_one(self, topic: str, payload: Packed) -> Awaitable[Appended]:
        if not self.busy:
            return self.append(Batch(topic, join_payloads([payload])))
        size, run = len(payload) + len(topic) + RECORD_COST, self._open
        if (
            run is None
            or run.size + size > CALL_BYTES
            or len(run.seqs) >= _JOINED_RECORDS
            or not (topic == run.topics[0] or self._accepted.issuperset((topic, run.topics[0])))
        ):
            run = self._open = _Queued(_BATCH_COST, None, None, [], [], [])
            self._queued.append(run)
        seq: asyncio.Future[Appended] = asyncio.Future()
        run.size += size
        run.topics.append(topic)
        run.payloads.append(payload)
        run.seqs.append(seq)
        return seq

    async def append(self, batch: Batch, records: int = 1) -> Appended:
        if self.busy:
            size = len(batch.payloads) + records * RECORD_COST + _BATCH_COST
            size += len(str(batch.headers)) + len(batch.idempotency_key or "")
            answer: asyncio.Future[Appended] = asyncio.Future()
            self._queued.append(_Queued(size, batch, answer, [], [], []))
            self._open = None
            appended = await answer
        else:
            # With nothing to wait for, the caller's own task makes the call, which is quicker.
            self.busy = True
            try:
                (appended,) = await self._call([batch])
                self._learn(batch, appended)
            finally:
                self.busy = False
                if self._queued:
                    self._start_sending(self._writer.connection)
        if appended.refusal is not None:
            raise appended.refusal.error()
        return appended

    def _call(self, batches: list[Batch]) -> Awaitable[list[Appended]]:
        writer = self._writer
        return writer.call(self._op(self._stream, batches, writer.id, next(writer.numbers)))

    def _learn(self, batch: Batch, answer: Appended) -> None:
        if answer.refusal is not None or len(self._accepted) >= _KNOWN_TOPICS:
            self._accepted.clear()
        elif isinstance(batch.topics, str):
            self._accepted.add(batch.topics)

    async def _send_next(self) -> bool:
        self._sending = sending = self._next_call(self._answered)
        batches = [
            each.batch or Batch(shortest(each.topics), join_payloads(each.payloads))
            for each in sending
        ]
        loop = asyncio.get_running_loop()
        try:
            answers = await self._call(batches)
        except StationError as error:
            _fail(sending, error)
        else:
            for batch, answer in zip(batches, answers, strict=True):
                self._learn(batch, answer)
            # On the next turn, so that the next call leaves before these callers run.
            loop.call_soon(_answer, sending, answers)
        self._answered, self._sending = _callers(sending), []
        if not self._queued:  # Queue up behind them: they may have more, which then shares a call.
            self._answered, woken = 0, asyncio.Event()
            loop.call_soon(woken.set)
            await woken.wait()
        return bool(self._queued)

    def _abandon(self, error: StationError) -> None:
        _fail([*self._sending, *self._queued], error)
        self._queued.clear()
        self._open, self._sending = None, []

    def _next_call(self, answered: int) -> list[_Queued]:
        """Of very many callers it takes half, so that each half works while the other is stored."""
        half = max(_JOINED_RECORDS, (answered + _callers(self._queued)) // 2)
        sending = [self._queued.popleft()]
        size, callers = sending[0].size, _callers(sending)
        while self._queued and callers < half and size + self._queued[0].size <= CALL_BYTES:
            sending.append(queued := self._queued.popleft())
            size, callers = size + queued.size, callers + _callers([queued])
        if not self._queued:
            self._open = None
        return sending


def _callers(queued: Iterable[_Queued]) -> int:
    return sum([len(each.seqs) or 1 for each in queued])


def _answer(sent: list[_Queued], answers: list[Appended]) -> None:
    for queued, appended in zip(sent, answers, strict=True):
        if queued.answer is not None:
            if not queued.answer.done():
                queued.answer.set_result(appended)
        elif appended.refusal is not None:
            _fail([queued], appended.refusal.error())
        else:
            for number, seq in enumerate(queued.seqs, appended.seq):
                if not seq.done():
                    seq.set_result(Appended(number, 1, False, None, appended.stored_at))


def _fail(queued: list[_Queued], error: StationError) -> None:
    for each in queued:
        for future in (each.answer, *each.seqs):
            if future is not None and not future.done():
                future.set_exception(error)
