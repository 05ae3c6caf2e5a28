"""Runs a call for each event of a subscription, a bounded number at a time.

A task for each call would cost more than all the rest of a small request. So a worker goes on to
the next event for as long as its calls never wait. Once one does, other workers take over.
"""

import asyncio
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from broker.client.topics.event import Event
from broker.client.topics.subscription import Subscription
from station_protocol.errors import StationError

Call = Coroutine[Any, Any, None]


class Workers:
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
            wanted = max(1, len(self._subscription._events)) - len(self._takers)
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
            while subscription._events or len(self._takers) == 1:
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
