"""Reading what the station hands out in batches, one waiting call after another."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any, Generic, Self, TypeVar

from broker.client.connection.connection import PATIENCE_SECONDS, Connection
from station_protocol.arguments import check_timeout, check_whole
from station_protocol.errors import Closed, Unavailable, Unreachable
from station_protocol.operations.base import Operation, R

T = TypeVar("T")
X = TypeVar("X")

ANSWER_SECONDS = 2.0
"""However short its time-out, a `get` waits this long to hear what the station has already."""
_POLL_SECONDS = 60
_TURN_SECONDS = 0.005
"""How long a loop over what is at hand may keep the event loop to itself."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


async def call_with_retries(connection: Connection, op: Operation[R], patience: float) -> R:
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


async def call_until_answered(connection: Connection, op: Operation[R]) -> R:
    """Like `call_with_retries`, but it waits for a station that is away, as a subscription does."""
    while True:
        try:
            return await call_with_retries(connection, op, PATIENCE_SECONDS)
        except (TimeoutError, Unreachable):
            if connection.error is not None:
                raise connection.error.with_traceback(None) from None


def poll_seconds(connection: Connection) -> float:
    return min(_POLL_SECONDS, connection.welcome.limits.wait_seconds)


def spawn(connection: Connection, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """For a task whose result may never be asked for."""
    task = connection.spawn(work)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return task


async def start(connection: Connection, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Like `spawn`, but it returns once the task has begun, and so has made its call."""
    task, begun = spawn(connection, work), asyncio.Event()
    task.get_loop().call_soon(begun.set)
    try:
        await begun.wait()
    except asyncio.CancelledError:
        task.cancel()
        raise
    return task


class Poller(ABC, Generic[X]):
    """Read it with `async for`, `get` or `get_many`. It asks for more only when it has none."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        self._ready: deque[X] = deque()
        self._fetching: asyncio.Task[None] | None = None
        self._waiting = 0
        self._turn_due = 0.0
        self._fresh_until = inf
        """After that, what is ready must be handed back."""
        self._closed = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._name}>"

    async def get(self, timeout: float | None = None) -> X:
        """The next one, or `TimeoutError`. Cancelling loses nothing.

        A time-out of 0 gives what the station has now, and so may take a round trip.
        """
        return (await self.get_many(1, timeout))[0]

    async def get_many(self, limit: int = 1024, timeout: float | None = None) -> list[X]:
        """At least one, and up to `limit` if they are at hand. Otherwise like `get`."""
        check_whole(limit or 0, "limit", 1)
        found: list[X] = []
        while not found:
            await self._fill(timeout)
            with suppress(IndexError):  # Another thread may take the last, so never count first.
                while len(found) < limit:
                    found.append(self._ready.popleft())
        return found

    def _get_ready(self) -> X:
        """One that is at hand, or `IndexError`. Any thread may call it."""
        if monotonic() >= self._fresh_until:
            self._hand_back()
        return self._ready.popleft()

    async def __aiter__(self) -> AsyncIterator[X]:
        ready = self._ready
        try:
            while True:
                if not ready or monotonic() >= self._turn_due:
                    await self._fill(None)
                try:
                    item = ready.popleft()
                except IndexError:
                    continue
                yield item
        except Closed:
            return
        finally:
            self._hand_back()

    async def __anext__(self) -> X:
        try:
            return await self.get()
        except Closed:
            raise StopAsyncIteration from None

    async def close(self) -> None:
        """End every loop over it. It never waits."""
        self._closed = True
        self._hand_back()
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
        self._waiting += 1
        try:
            self._check_open()
            if self._ready and monotonic() >= self._turn_due:
                await asyncio.sleep(0)
                self._turn_due = monotonic() + _TURN_SECONDS
            if monotonic() >= self._fresh_until:
                self._hand_back()
            if not self._ready:
                await self._wait_for_one(timeout)
                self._turn_due = monotonic() + _TURN_SECONDS
        except TimeoutError:
            raise TimeoutError(f"nothing came from {self._name} within {timeout:g} s") from None
        finally:
            self._waiting -= 1

    async def _wait_for_one(self, timeout: float | None) -> None:
        now = asyncio.get_running_loop().time
        deadline = None if timeout is None else now() + timeout
        short = timeout is not None and timeout < ANSWER_SECONDS
        if short and self._connection.session and (not self._fetching or self._fetching.done()):
            # Or a worker whose time-out is below a round trip would be gone before every answer.
            with suppress(TimeoutError):
                async with asyncio.timeout(ANSWER_SECONDS):
                    await self._fetch_next(waits=False)
        if not self._ready and deadline is not None and now() >= deadline:
            raise TimeoutError
        async with asyncio.timeout_at(deadline):
            while not self._ready:
                await self._fetch_next()

    async def _fetch_next(self, *, waits: bool = True) -> None:
        self._check_open()
        task = self._fetching or self._start_fetch(waits=waits)
        await asyncio.wait([task])
        if monotonic() >= self._fresh_until:
            self._hand_back()
        if self._fetching is task:
            self._fetching = None
        if not task.cancelled():
            task.result()

    def _start_fetch(self, *, waits: bool) -> asyncio.Task[None]:
        longest = poll_seconds(self._connection)
        task = self._fetching = spawn(self._connection, self._fetch(longest if waits else 0))
        return task

    def _check_open(self) -> None:
        if self._closed:
            raise Closed(f"this reader of {self._name} is closed")
        if self._connection.error is not None:
            raise self._connection.error.with_traceback(None)

    def _add(self, batch: list[X]) -> None:
        self._ready += batch
        self._fetching = None

    @abstractmethod
    async def _fetch(self, wait: float) -> None:
        """`_add` the next batch. If there is none, the station waits up to `wait` seconds."""

    def _hand_back(self) -> None:
        """Called when it is left unread, for one that holds what others could use."""
