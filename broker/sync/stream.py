"""A stream whose calls block."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar

from msgspec.structs import astuple

from broker.client import consumer, records
from broker.client.stream import Stream as AsyncStream
from broker.sync.portal import Blocking, Portal, blocking
from broker.sync.reading import Reading
from station_protocol.errors import Closed

X = TypeVar("X", bound=records.Record)


class Job(records.Record, frozen=True):
    """A job whose verdicts block, though only until the node has them."""

    deliveries: int
    _source: consumer.Job
    _portal: Portal

    def ack(self) -> None:
        self._portal.run(self._source.ack())

    def retry(self, delay: float = 0, reason: str = "") -> None:
        self._portal.run(self._source.retry(delay, reason))

    def reject(self, reason: str = "") -> None:
        self._portal.run(self._source.reject(reason))

    def extend(self, seconds: float | None = None) -> None:
        self._portal.run(self._source.extend(seconds))

    def __repr__(self) -> str:
        return repr(self._source)


class _Source(Reading[records.Source[Any], X]):
    """Read it with `for`, `get` or `get_many`. Threads that share one each get some."""

    @property
    def missed(self) -> int:
        return self._inner.missed

    @property
    def invalid(self) -> int:
        return self._inner.invalid

    def get(self, timeout: float | None = None) -> X:
        """The next one, or `TimeoutError`. An interrupt loses nothing."""
        while True:
            with suppress(IndexError):
                return self._own(self._inner._ready.popleft())
            self._run(self._inner._fill(timeout))

    def get_many(self, limit: int = 1024, timeout: float | None = None) -> list[X]:
        return list(map(self._own, self._run(self._inner.get_many(limit, timeout))))

    def __iter__(self) -> Iterator[X]:
        try:
            while True:
                yield self.get()
        except Closed:
            return
        finally:
            # Not waited for: the garbage collector may close a generator on the loop's own thread.
            self._portal.start(self._leave_loop)

    async def _leave_loop(self) -> None:
        self._inner._leave_loop()

    def _own(self, record: Any) -> X:
        return record  # type: ignore[no-any-return]


class Reader(_Source[records.Record]):
    """A stream's history and then its live records, each once and in order."""


class Consumer(_Source[Job]):
    """A member of a consumer group."""

    def _own(self, record: consumer.Job) -> Job:
        return Job(*astuple(record)[:-1], record, self._portal)  # type: ignore[call-arg]


class Stream(Blocking[AsyncStream]):
    def __init__(self, inner: AsyncStream, portal: Portal) -> None:
        super().__init__(inner, portal)
        self.name = inner.name

    append = blocking(AsyncStream.append)
    append_many = blocking(AsyncStream.append_many)
    last = blocking(AsyncStream.last)
    latest = blocking(AsyncStream.latest)
    dead_letters = blocking(AsyncStream.dead_letters)
    redrive = blocking(AsyncStream.redrive)
    discard_dead_letters = blocking(AsyncStream.discard_dead_letters)
    delete_group = blocking(AsyncStream.delete_group)
    info = blocking(AsyncStream.info)
    purge = blocking(AsyncStream.purge)
    delete = blocking(AsyncStream.delete)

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
        inner = self._inner.records(
            after_seq, pattern, since=since, epoch=epoch, follow=follow, type=type
        )
        return Reader(inner, self._portal)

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
        inner = self._inner.consume(
            group,
            ack_wait=ack_wait,
            max_deliveries=max_deliveries,
            prefetch=prefetch,
            pattern=pattern,
            type=type,
        )
        return Consumer(inner, self._portal)
