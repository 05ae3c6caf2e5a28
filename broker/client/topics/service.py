"""A handler that answers the requests on a topic."""

import asyncio
import logging
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import copy_context
from inspect import isawaitable
from typing import Any, Self

from msgspec.structs import replace

from broker.client.connection.connection import Connection
from broker.client.topics.event import Event, RequestEvent, decline
from broker.client.topics.subscription import Subscription
from broker.client.topics.subscription_table import Subscriptions
from station_protocol.arguments import check_timeout
from station_protocol.errors import Closed, InvalidPayload, InvalidRequest, StationError
from station_protocol.values import Convert

log = logging.getLogger(__name__)

Handler = Callable[[Event], Any]
Call = Coroutine[Any, Any, None]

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
        self._connection = connection
        self.subscription = subscription
        self._handler, self._convert = handler, convert
        self.active = 0
        """Calls of the handler that are running."""
        self._abandoned = 0
        self._workers = _Workers(subscription, self._call, concurrency)
        self.task = connection.spawn(self._take())

    @property
    def pending(self) -> int:
        """Requests and events that wait for their turn."""
        return self.subscription.pending

    @property
    def dropped(self) -> int:
        """Requests and events for which there was no room."""
        return self.subscription.dropped

    async def wait(self) -> None:
        """Until it is closed. Raises the error that ends its node. Cancelling undoes nothing."""
        await asyncio.wait([self.task])
        error = self.subscription.inbox.ended
        if error is not None and not isinstance(error, Closed):
            raise error.with_traceback(None)

    async def close(self, timeout: float | None = DRAIN_SECONDS) -> None:
        """Take no more, and finish what it has taken.

        At the time-out, or if this is cancelled, the handlers are cancelled and the askers told.
        """
        check_timeout(timeout)
        if asyncio.current_task() in self._workers.tasks:  # A handler cannot wait for its own end.
            await self.subscription.close()
            return
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self.subscription.close()
                    await asyncio.wait([self.task])
        finally:
            self.task.cancel()
        await asyncio.wait([self.task])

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
            Subscriptions.of(self._connection).forget(self.subscription.inbox)
            waiting = self.subscription.inbox.events
            if unfinished := len(waiting) + self._abandoned:
                log.warning("the service on %r ends with %d unfinished", self.pattern, unfinished)
            decline(waiting, "gone")
            waiting.clear()

    async def _call(self, event: Event) -> None:
        if self._connection.error is not None:  # No answer could get out.
            self._abandoned += 1
            return
        # A handler may reply itself, as it must to send headers.
        asker = event.asker if type(event) is RequestEvent else None
        self.active += 1
        try:
            try:
                if self._convert is not None:
                    event = replace(event, payload=self._convert(event.payload))
                result = self._handler(event)
                if type(result) is types.CoroutineType or isawaitable(result):
                    result = await result
                if asker is not None and not asker.is_answered:
                    await event.reply(result)
            except Exception as error:
                self._note_failure(event, error)
                if asker is not None and not asker.is_answered:
                    with suppress(StationError):
                        await event.fail(error)
        except BaseException:
            self._abandoned += 1
            decline([event], "gone")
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


class _Workers:
    """Runs a call for each event of a subscription, a bounded number at a time.

    A task for each call would cost more than all the rest of a small request. So a worker goes on
    to the next event for as long as its calls never wait. Once one does, other workers take over.
    """

    def __init__(
        self, subscription: Subscription, call: Callable[[Event], Call], most: int
    ) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        self._takers: set[asyncio.Task[Any] | None] = set()
        """Those that are not waiting within a call."""
        self._subscription, self._call, self._most = subscription, call, most
        self._context = copy_context()
        self._is_over = False
        self._all_ended = asyncio.Event()

    async def run(self) -> None:
        """Until the subscription has ended and each call has. Cancelling cancels the calls."""
        self._hire()
        try:
            await self._all_ended.wait()
        except asyncio.CancelledError:
            self._is_over = True
            for task in self.tasks:
                task.cancel()
            await self._all_ended.wait()
            raise

    def _hire(self) -> None:
        if not self._is_over:
            wanted = max(1, len(self._subscription.inbox.events)) - len(self._takers)
            for _ in range(min(wanted, self._most - len(self.tasks))):
                task = asyncio.create_task(self._work())
                task.add_done_callback(self._ended)
                self.tasks.add(task)
                self._takers.add(task)
        elif not self.tasks:
            self._all_ended.set()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self.tasks.discard(task)
        self._takers.discard(task)
        self._hire()

    async def _work(self) -> None:
        me, subscription = asyncio.current_task(), self._subscription
        with suppress(StationError, StopAsyncIteration):
            while subscription.inbox.events or len(self._takers) == 1:
                if await self._drive(self._call(await anext(subscription))) or self._is_over:
                    return
            self._takers.discard(me)
            return
        self._is_over = True

    @types.coroutine
    def _drive(self, call: Call) -> Generator[Any, Any, bool]:
        """Await a call in a context of its own, as a task would. True if it had to wait."""
        run, has_waited = self._context.copy().run, False
        step: Callable[[Any], Any] = call.send
        given = None
        while True:
            try:
                awaited = run(step, given)
            except StopIteration:
                return has_waited
            if not has_waited:
                has_waited = True
                self._takers.discard(asyncio.current_task())
                self._hire()
            try:
                step, given = call.send, (yield awaited)
            except BaseException as error:
                step, given = call.throw, error
