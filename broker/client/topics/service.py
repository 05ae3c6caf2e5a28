"""A handler that answers the requests on a topic."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import isawaitable
from types import CoroutineType
from typing import Any, Self

from msgspec.structs import replace

from broker.client.connection.connection import Connection
from broker.client.topics.event import Event, RequestEvent
from broker.client.topics.requests import Replies
from broker.client.topics.subscription import Subscription
from broker.client.topics.workers import Workers
from station_protocol.arguments import check_timeout
from station_protocol.errors import Closed, InvalidPayload, InvalidRequest, StationError
from station_protocol.values import Convert

log = logging.getLogger(__name__)

Handler = Callable[[Event], Any]

DRAIN_SECONDS = 30.0


def check_handler(handler: object) -> None:
    if not callable(handler):
        kind = type(handler).__name__
        raise InvalidRequest(f"a handler is a function that takes the event, not {kind}")


class Service:
    """What `serve` returns. Close it, or leave that to its node."""

    def __init__(
        self,
        connection: Connection,
        subscription: Subscription,
        handler: Handler,
        concurrency: int,
        convert: Convert | None,
    ) -> None:
        self.pattern, self.group = subscription.pattern, subscription.group
        self.concurrency = concurrency
        self.handled = 0
        """Calls of the handler that have ended, with a result or not."""
        self.failed = 0
        """Of those, the ones that raised, or whose payload did not fit."""
        self._connection, self._replies = connection, connection.replies
        self._subscription = subscription
        self._handler, self._convert = handler, convert
        self.active = 0
        """Calls of the handler that are running."""
        self._abandoned = 0
        self._workers = Workers(subscription, self._call, concurrency)
        self._taking = connection.spawn(self._take())

    @property
    def pending(self) -> int:
        """Requests and events that wait for their turn."""
        return self._subscription.pending

    @property
    def dropped(self) -> int:
        """Requests and events for which there was no room."""
        return self._subscription.dropped

    async def wait(self) -> None:
        """Until it is closed. Raises the error that ends its node. Cancelling undoes nothing."""
        await asyncio.wait([self._taking])
        error = self._subscription._ended
        if error is not None and not isinstance(error, Closed):
            raise error.with_traceback(None)

    async def close(self, timeout: float | None = DRAIN_SECONDS) -> None:
        """Take no more, and finish what it has taken.

        At the time-out, or if this is cancelled, the handlers are cancelled and the askers told.
        """
        check_timeout(timeout)
        if asyncio.current_task() in self._workers.tasks:  # A handler cannot wait for its own end.
            await self._subscription.close()
            return
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._subscription.close()
                    await asyncio.wait([self._taking])
        finally:
            self._taking.cancel()
        await asyncio.wait([self._taking])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<Service {self.pattern!r} active={self.active} handled={self.handled}>"

    async def _take(self) -> None:
        try:
            await self._workers.run()
        finally:
            self._connection.subscriptions.forget(self._subscription)
            waiting = self._subscription._events
            if unfinished := len(waiting) + self._abandoned:
                log.warning("the service on %r ends with %d unfinished", self.pattern, unfinished)
            while waiting:
                waiting.popleft()._decline("gone")

    async def _call(self, event: Event) -> None:
        if self._connection.error is not None:  # No answer could get out.
            self._abandoned += 1
            return
        answer = _Answer(self._replies)
        reply_to = event._reply_to if type(event) is RequestEvent else None
        self.active += 1
        try:
            try:
                payload = event.payload if self._convert is None else self._convert(event.payload)
                if reply_to is None:
                    result = self._handler(replace(event, payload=payload))
                else:
                    result = self._handler(replace(event, payload=payload, _replies=answer))
                if type(result) is CoroutineType or isawaitable(result):
                    result = await result
                if reply_to is not None and not answer.sent:
                    await self._replies.send(event.topic, reply_to, result, None)
            except Exception as error:
                self._note_failure(event, error)
                if reply_to is not None and not answer.sent:
                    with suppress(StationError):
                        await self._replies.fail(reply_to, error)
        except BaseException:
            self._abandoned += 1
            if not answer.sent:
                event._decline("gone")
            raise
        finally:
            self.active -= 1
            self.handled += 1

    def _note_failure(self, event: Event, error: Exception) -> None:
        self.failed += 1
        if isinstance(error, InvalidPayload) or error is self._connection.error:
            log.warning("the handler on %r failed: %r", event.topic, str(error))
        else:
            log.error("the handler on %r failed", event.topic, exc_info=error)


class _Answer:
    """Notes whether a handler has replied itself, as it must to send headers."""

    __slots__ = ("_replies", "sent")

    def __init__(self, replies: Replies) -> None:
        self._replies = replies
        self.sent = False

    async def send(
        self, topic: str, reply_to: bytes, payload: object, headers: Mapping[str, str] | None
    ) -> None:
        await self._replies.send(topic, reply_to, payload, headers)
        self.sent = True

    async def fail(self, reply_to: bytes, error: BaseException) -> None:
        await self._replies.fail(reply_to, error)
        self.sent = True
