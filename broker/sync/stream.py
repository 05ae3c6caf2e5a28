"""A stream whose calls block."""

from collections.abc import Iterator
from typing import Any, TypeVar

from msgspec.structs import astuple

from broker.client.streams import consumer, records
from broker.client.streams.stream import Stream as AsyncStream
from broker.sync import twins
from broker.sync.portal import Blocking, Portal, wrapping
from broker.sync.reading import Poller

X = TypeVar("X", bound=records.Record)


class Job(records.Record, frozen=True):
    """Like `broker.Job`, with no `await`."""

    deliveries: int
    _source: consumer.Job
    _portal: Portal

    @property
    def cancelled(self) -> bool:
        return self._source.cancelled

    def ack(self) -> None:
        self._source._lease.ack(self.seq)

    def retry(self, delay: float | None = None, reason: str = "") -> None:
        consumer.settle(self._source._lease, self.seq, "retry", delay, reason)

    def reject(self, reason: str = "") -> None:
        consumer.settle(self._source._lease, self.seq, "reject", None, reason)

    def extend(self, seconds: float | None = None) -> None:
        self._portal.run(self._source.extend(seconds))

    def __repr__(self) -> str:
        return repr(self._source)


class _Source(Poller[records.Source[Any], X]):
    @property
    def missed(self) -> int:
        return self._inner.missed

    @property
    def invalid(self) -> int:
        return self._inner.invalid


class Reader(_Source[records.Record]):
    """A stream's history and then its live records, each once and in order."""


class Consumer(_Source[Job]):
    """A member of a consumer group."""

    def __iter__(self) -> Iterator[Job]:
        loop = consumer.Loop()
        loop.follow(jobs := self._jobs(loop))
        return jobs

    def _jobs(self, loop: consumer.Loop) -> Iterator[Job]:
        for job in super().__iter__():
            loop.job = job._source
            yield job
            loop.job = None

    def _own(self, item: consumer.Job) -> Job:
        return Job(*astuple(item)[:-1], item, self._portal)  # type: ignore[call-arg]


class Stream(twins.Stream, Blocking[AsyncStream]):
    def __init__(self, inner: AsyncStream, portal: Portal) -> None:
        super().__init__(inner, portal)
        self.name = inner.name

    records = wrapping(AsyncStream.records, Reader)
    consume = wrapping(AsyncStream.consume, Consumer)
