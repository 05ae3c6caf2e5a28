"""A service whose handler blocks, and so runs on threads."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from inspect import iscoroutinefunction
from queue import SimpleQueue
from typing import Any

from broker.client.tasks import fulfil
from broker.client.topics import event, service
from broker.sync import twins
from broker.sync.portal import Blocking, Closing, Portal
from broker.sync.reading import Event
from station_protocol.errors import Closed, InvalidRequest, TooMany

Handler = Callable[[Event], Any]


_thread = threading.local()


def current_service() -> service.Service | None:
    """The one whose handler this thread runs."""
    return getattr(_thread, "service", None)


def check_plain(handler: object) -> None:
    if iscoroutinefunction(handler):
        raise InvalidRequest("a blocking node takes a plain function; for this, use broker.connect")


class Threads:
    """`ThreadPoolExecutor` takes no work once the interpreter exits, which is when nodes drain."""

    def __init__(self, handler: Handler, portal: Portal) -> None:
        service.check_handler(handler)
        check_plain(handler)
        self._handler, self._portal = handler, portal
        self._work: SimpleQueue[tuple[Event, Future[Any]] | None] = SimpleQueue()

    async def run(self, serving: Awaitable[service.Service]) -> service.Service:
        """The threads last as long as the service, or until their handlers return."""
        inner = await serving
        inner.task.add_done_callback(lambda _: self._work.put(None))
        try:
            for _ in range(inner.concurrency):
                threading.Thread(
                    target=self._serve, args=[inner], name="quic-station-handler", daemon=True
                ).start()
        except RuntimeError as error:
            await inner.close(0)
            raise TooMany(
                f"cannot run {inner.concurrency} threads ({error}); lower concurrency"
            ) from None
        return inner

    def handle(self, source: event.Event) -> asyncio.Future[Any]:
        outcome: Future[Any] = Future()
        self._work.put((Event.of(source, self._portal), outcome))
        return asyncio.wrap_future(outcome)

    def _serve(self, inner: service.Service) -> None:
        _thread.service = inner
        for request, outcome in iter(self._work.get, None):
            fulfil(outcome, Context().run, self._handler, request)
        self._work.put(None)


class Service(twins.Service, Blocking[service.Service], Closing):
    pattern: str
    group: str | None
    concurrency: int
    active: int
    handled: int
    failed: int

    def wait(self) -> None:
        """Until it is closed. Raises the error that ends its node."""
        with suppress(Closed):
            self._run(self._inner.wait())

    def close(self, timeout: float | None = service.DRAIN_SECONDS) -> None:
        """Take no more, and finish what it has taken. At the time-out, the askers are told."""
        inner = self._inner
        with suppress(Closed):
            # A handler cannot wait for its own end.
            self._run(
                inner.subscription.close() if current_service() is inner else inner.close(timeout)
            )
