"""Streams and queues whose calls block."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar

from msgspec.structs import astuple

from broker.client.queues import queue, ticket, worker
from broker.client.streams import consumer, records
from broker.client.streams.stream import Stream as AsyncStream
from broker.sync import twins
from broker.sync.portal import Blocking, Closing, Portal, wrapping
from broker.sync.reading import Poller
from broker.sync.service import check_plain
from station_protocol.errors import Closed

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
    missed: int
    invalid: int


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
    name: str

    records = wrapping(AsyncStream.records, Reader)
    consume = wrapping(AsyncStream.consume, Consumer)


class Ticket(twins.Ticket, Blocking[ticket.Ticket]):
    id: str

    def updates(self) -> Iterator[ticket.Status]:
        """Its status now, and then the latest whenever that has changed, until it is finished."""
        return self._each(self._inner.updates())


class Worker(twins.Worker, Blocking[worker.Worker], Closing):
    def wait(self) -> None:
        """Until it is closed. Raises the error that ends it, such as its queue being deleted."""
        with suppress(Closed):
            self._run(self._inner.wait())


class Queue(twins.Queue, Blocking[queue.Queue]):
    name: str

    submit = wrapping(queue.Queue.submit, Ticket)
    ticket = wrapping(queue.Queue.ticket, Ticket)

    @wraps(queue.Queue.submit_many, assigned=["__doc__"])
    def submit_many(self, topic: str, payloads: Iterable[object], **options: Any) -> list[Ticket]:
        if isinstance(payloads, Iterator):  # A generator must run on this thread.
            payloads = list(payloads)
        tickets = self._run(self._inner.submit_many(topic, payloads, **options))
        return [Ticket(each, self._portal) for each in tickets]

    @wraps(queue.Queue.work, assigned=["__doc__"])
    def work(self, handler: worker.Handler, pattern: str | None = None, **options: Any) -> Worker:
        check_plain(handler)
        return Worker(self._run(self._inner.work(handler, pattern, **options)), self._portal)
