"""Gathers a node's appends to one stream into few calls.

One call is in flight, and what comes meanwhile shares the next. So the order holds across a lost
link, and the station need remember only one answer to tell a repeat.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from broker.client.streams.stream_writer import Writer
from station_protocol.errors import StationError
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


@dataclass(slots=True)
class _Queued:
    """A batch, or single records that will become one: each of those has its own future."""

    size: int
    batch: Batch | None
    answer: asyncio.Future[Appended] | None
    topics: list[str]
    payloads: list[Packed]
    seqs: list[asyncio.Future[int]]


class Appender:
    def __init__(self, writer: Writer, stream: str) -> None:
        self._writer, self._stream = writer, stream
        self._queued: deque[_Queued] = deque()
        self._open: _Queued | None = None
        """The last of the queue, while single records may join it."""
        self._sending: list[_Queued] = []
        self._busy = False
        self._accepted: set[str] = set()
        """A batch is refused whole, so only topics that the stream is known to take share one."""

    async def append_one(self, topic: str, payload: Packed) -> int:
        if not self._busy:
            return (await self.append(Batch(topic, join_payloads([payload])))).seq
        size, run = len(payload) + len(topic) + RECORD_COST, self._open
        if (
            run is None
            or run.size + size > CALL_BYTES
            or len(run.seqs) >= _JOINED_RECORDS
            or not (topic == run.topics[0] or self._accepted.issuperset((topic, run.topics[0])))
        ):
            run = self._open = _Queued(_BATCH_COST, None, None, [], [], [])
            self._queued.append(run)
        seq: asyncio.Future[int] = asyncio.Future()
        run.size += size
        run.topics.append(topic)
        run.payloads.append(payload)
        run.seqs.append(seq)
        return await seq

    async def append(self, batch: Batch, records: int = 1) -> Appended:
        if self._busy:
            size = len(batch.payloads) + records * RECORD_COST + _BATCH_COST
            size += len(str(batch.headers)) + len(batch.idempotency_key or "")
            answer: asyncio.Future[Appended] = asyncio.Future()
            self._queued.append(_Queued(size, batch, answer, [], [], []))
            self._open = None
            appended = await answer
        else:
            # With nothing to wait for, the caller's own task makes the call, which is quicker.
            self._busy = True
            try:
                (appended,) = await self._call([batch])
            finally:
                self._busy = bool(self._queued)
                if self._busy:
                    sending = self._writer.connection.spawn(self._send_queued())
                    sending.add_done_callback(self._abandon)
        if appended.refusal is not None:
            raise appended.refusal.error()
        return appended

    async def _call(self, batches: list[Batch]) -> list[Appended]:
        writer = self._writer
        answers = await writer.call(Append(self._stream, batches, writer.id, next(writer.numbers)))
        for batch, answer in zip(batches, answers, strict=True):
            if answer.refusal is not None or len(self._accepted) >= _KNOWN_TOPICS:
                self._accepted.clear()
            elif isinstance(batch.topics, str):
                self._accepted.add(batch.topics)
        return answers

    async def _send_queued(self) -> None:
        answered = 0
        while self._queued:
            self._sending = sending = self._next_call(answered)
            batches = [
                each.batch or Batch(shortest(each.topics), join_payloads(each.payloads))
                for each in sending
            ]
            try:
                answers = await self._call(batches)
            except StationError as error:
                _fail(sending, error)
            else:
                # On the next turn, so that the next call leaves before these callers run.
                asyncio.get_running_loop().call_soon(_answer, sending, answers)
            answered, self._sending = _callers(sending), []
            if not self._queued:
                answered = 0
                for _ in range(2):  # They may have more at once, which then shares a call.
                    await asyncio.sleep(0)
        self._busy = False

    def _abandon(self, sending: asyncio.Task[None]) -> None:
        """Closing the node cancels the task, perhaps before it has begun."""
        if sending.cancelled():
            _fail([*self._sending, *self._queued], self._writer.closed())
            self._queued.clear()
            self._busy, self._open, self._sending = False, None, []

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
                    seq.set_result(number)


def _fail(queued: list[_Queued], error: StationError) -> None:
    for each in queued:
        for future in (each.answer, *each.seqs):
            if future is not None and not future.done():
                future.set_exception(error)
