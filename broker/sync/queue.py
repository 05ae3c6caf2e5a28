"""A queue whose calls block."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any, Self

from broker.client.queues import queue, ticket, worker
from broker.sync import twins
from broker.sync.portal import Blocking, Portal, wrapping
from station_protocol.errors import Closed, InvalidRequest


class Ticket(twins.Ticket, Blocking[ticket.Ticket]):
    def __init__(self, inner: ticket.Ticket, portal: Portal) -> None:
        super().__init__(inner, portal)
        self.id = inner.id

    def updates(self) -> Iterator[ticket.Status]:
        """Its status now, and then the latest whenever that has changed, until it is finished."""

        async def following() -> ticket.Status | None:
            return await anext(updates, None)

        updates = self._inner.updates()
        return iter(lambda: self._run(following()), None)


class Worker(twins.Worker, Blocking[worker.Worker]):
    def wait(self) -> None:
        """Until it is closed. Raises the error that ends it, such as its queue being deleted."""
        with suppress(Closed):
            self._run(self._inner.wait())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(Closed):
            self._run(self._inner.close())


class Queue(twins.Queue, Blocking[queue.Queue]):
    def __init__(self, inner: queue.Queue, portal: Portal) -> None:
        super().__init__(inner, portal)
        self.name = inner.name

    submit = wrapping(queue.Queue.submit, Ticket)
    ticket = wrapping(queue.Queue.ticket, Ticket)

    def submit_many(self, topic: str, payloads: Iterable[object], **options: Any) -> list[Ticket]:
        """Like `submit` for each. Up to about 1 MiB is added whole or not at all."""
        if isinstance(payloads, Iterator):  # A generator must run on this thread.
            payloads = list(payloads)
        tickets = self._run(self._inner.submit_many(topic, payloads, **options))
        return [Ticket(each, self._portal) for each in tickets]

    def work(self, handler: worker.Handler, pattern: str | None = None, **options: Any) -> Worker:
        """Like `broker.Queue.work`, for a plain function."""
        if iscoroutinefunction(handler):
            raise InvalidRequest(
                "a blocking node takes a plain function; for this, use broker.connect"
            )
        return Worker(self._run(self._inner.work(handler, pattern, **options)), self._portal)
