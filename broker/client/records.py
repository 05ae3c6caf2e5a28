"""What a stream yields, and the reader that replays one."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from itertools import chain, repeat
from time import monotonic
from typing import Any, Generic, Self, TypeVar

import msgspec
from msgspec.structs import replace

from broker.client.connection import PATIENCE_SECONDS, Connection
from broker.client.sharing import LoopShare
from broker.client.typed import Typed
from station_protocol.arguments import check_timeout, check_whole
from station_protocol.errors import Closed, InvalidPayload, Unavailable, Unreachable
from station_protocol.operations.base import Operation, R
from station_protocol.operations.streams import ReadRecords, RecordPage, StoredRun
from station_protocol.runs import unpack_payloads

log = logging.getLogger(__name__)

T = TypeVar("T")
X = TypeVar("X", bound="Record")

_POLL_SECONDS = 60
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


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


def poll_seconds(connection: Connection) -> float:
    return min(_POLL_SECONDS, connection.welcome.limits.wait_seconds)


async def insist(connection: Connection, op: Operation[R], patience: float) -> R:
    """Make a call that is safe to repeat, again and again while the store is unavailable."""
    give_up, pause = monotonic() + patience, _FIRST_PAUSE
    while True:
        try:
            return await connection.call(op)
        except Unavailable:
            if monotonic() + pause > give_up:
                raise
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


async def outlast(connection: Connection, op: Operation[R]) -> R:
    """Like `insist`, but it waits for a station that is away, as a subscription does."""
    while True:
        try:
            return await insist(connection, op, PATIENCE_SECONDS)
        except (TimeoutError, Unreachable):
            if connection.error is not None:
                raise connection.error.with_traceback(None) from None


async def let_out() -> None:
    """Turn the loop until a task that has just begun a call has sent it."""
    for _ in range(3):
        await asyncio.sleep(0)


async def take_turn(share: LoopShare) -> None:
    """For a program that keeps the loop: let its link breathe, and its verdicts out."""
    await share.take_turn()
    await let_out()
    share.overdue()


class Source(ABC, Generic[X]):
    """Records that arrive in batches. Read it with `async for`, `get` or `get_many`."""

    def __init__(self, connection: Connection, name: str, kind: Any) -> None:
        self.missed = 0
        """How many records were removed before it came to them, in all."""
        self._connection = connection
        self._name = name
        self._ready: deque[X] = deque()
        self._typed: Typed[X] | None = None if kind is None else Typed(kind, self._on_invalid)
        self._untold = 0
        self._fetching: asyncio.Task[None] | None = None
        self._waiting = 0
        self._closed = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._name}>"

    @property
    def invalid(self) -> int:
        """How many it has left out, because their payload did not fit its `type`."""
        return 0 if self._typed is None else self._typed.invalid

    async def get(self, timeout: float | None = None) -> X:
        """The next one, or `TimeoutError`. Cancelling loses nothing."""
        await self._fill(timeout)
        return self._ready.popleft()

    async def get_many(self, limit: int = 1024, timeout: float | None = None) -> list[X]:
        """At least one, and up to `limit` if they are at hand. Cancelling loses nothing."""
        check_whole(limit or 0, "limit", 1)
        await self._fill(timeout)
        return [self._ready.popleft() for _ in range(min(limit, len(self._ready)))]

    async def __aiter__(self) -> AsyncIterator[X]:
        ready, share = self._ready, self._connection.share
        try:
            while True:
                if not ready or share.now() >= share.due:
                    await self._fill(None)
                yield ready.popleft()
        except Closed:
            return
        finally:
            self._leave_loop()

    async def __anext__(self) -> X:
        try:
            return await self.get()
        except Closed:
            raise StopAsyncIteration from None

    async def close(self) -> None:
        """End every loop over it. It never waits."""
        self._closed = True
        self._leave_loop()
        self._ready.clear()
        if self._fetching is not None:
            self._fetching.cancel()

    async def aclose(self) -> None:
        await self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _fill(self, timeout: float | None) -> None:
        """Return with at least one ready."""
        check_timeout(timeout)
        share = self._connection.share
        self._waiting += 1
        try:
            self._check_open()
            if share.overdue() and self._ready:
                await take_turn(share)
            if not self._ready:
                async with asyncio.timeout(timeout):
                    while not self._ready:
                        await self._fetch_next()
        except TimeoutError:
            raise TimeoutError(f"nothing came from {self._name} within {timeout:g} s") from None
        finally:
            self._waiting -= 1
        share.overdue()  # Its clock must run from now, as the program may block next.

    async def _fetch_next(self) -> None:
        self._check_open()
        if self._fetching is None:
            self._fetching = self._spawn(self._fetch())
        task = self._fetching
        await asyncio.wait([task])
        if self._fetching is task:
            self._fetching = None
        if not task.cancelled():
            task.result()

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._connection.spawn(work)
        # Whoever was to wait for it may be gone for good.
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    def _check_open(self) -> None:
        if self._closed:
            raise Closed(f"this reader of {self._name} is closed")
        if self._connection.error is not None:
            raise self._connection.error.with_traceback(None)

    def _receive(self, runs: Iterable[Iterable[X]]) -> None:
        records = list(chain.from_iterable(runs))
        if self._typed is not None:
            records = self._typed.valid(records)
        if self._untold and records:
            records[0] = replace(records[0], missed=self._untold)
            self._untold = 0
        self._ready += records
        self._fetching = None

    def _miss(self, count: int) -> None:
        self.missed += count
        self._untold += count

    @abstractmethod
    async def _fetch(self) -> None:
        """Wait for the next batch, and `_receive` it."""

    def _on_invalid(self, record: X, error: InvalidPayload) -> None:
        """Its payload does not fit."""

    def _leave_loop(self) -> None:
        """Nobody may read on."""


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

    async def _fetch(self) -> None:
        op, ahead, self._ahead = self._next, self._ahead, None
        if op.after_seq == self._end:
            raise Closed(f"the history of {self._name} has been read")
        page = await (ahead or self._read())
        if page.missed and (op.after_seq or op.epoch):
            log.warning("%d records of %s were removed unread", page.missed, self._name)
        self._miss(page.missed)
        after, since = page.next_after_seq, None if page.runs else op.since
        self._next = replace(op, after_seq=after, epoch=page.epoch, since=since)
        if not self._follow:
            self._end = max(after, page.last_seq if self._end is None else self._end)
        if after < (self._end or page.last_seq):
            self._ahead = self._spawn(self._read())
            await let_out()
        self._receive(unpack_run(Record, run) for run in page.runs)

    def _read(self) -> Coroutine[Any, Any, RecordPage]:
        connection = self._connection
        if self._follow:
            return outlast(connection, replace(self._next, wait=poll_seconds(connection)))
        return insist(connection, self._next, PATIENCE_SECONDS)
