"""Reading what the station hands out in batches, one waiting call after another."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any, Generic, Self, TypeVar

from broker.client.connection.connection import PATIENCE_SECONDS, Connection
from broker.client.connection.yielding import ProgramTurn
from station_protocol.arguments import check_timeout, check_whole
from station_protocol.errors import Closed, Unavailable, Unreachable
from station_protocol.operations.base import Operation, R

T = TypeVar("T")
X = TypeVar("X")

ANSWER_SECONDS = 2.0
"""However short its time-out, a `get` waits this long to hear what the station has already."""
_POLL_SECONDS = 60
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


async def let_tasks_send() -> None:
    """Turn the loop until a task that has just begun a call has sent it."""
    for _ in range(3):
        await asyncio.sleep(0)


async def take_turn(share: ProgramTurn) -> None:
    """For a program that never yields: let the loop serve its link, and send its verdicts."""
    await share.take_turn()
    await let_tasks_send()
    share.overdue()


class Poller(ABC, Generic[X]):
    """Read it with `async for`, `get` or `get_many`. It asks for more only when it has none."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        self._ready: deque[X] = deque()
        self._fetching: asyncio.Task[None] | None = None
        self._waiting = 0
        self._closed = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._name}>"

    async def get(self, timeout: float | None = None) -> X:
        """The next one, or `TimeoutError`. Cancelling loses nothing.

        A time-out of 0 gives what the station has now, and so may take a round trip.
        """
        await self._fill(timeout)
        return self._ready.popleft()

    async def get_many(self, limit: int = 1024, timeout: float | None = None) -> list[X]:
        """At least one, and up to `limit` if they are at hand. Otherwise like `get`."""
        check_whole(limit or 0, "limit", 1)
        await self._fill(timeout)
        return [self._ready.popleft() for _ in range(min(limit, len(self._ready)))]

    async def __aiter__(self) -> AsyncIterator[X]:
        ready, share = self._ready, self._connection.turn
        try:
            while True:
                if not ready or share.now() >= share.due:
                    await self._fill(None)
                yield ready.popleft()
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
        share = self._connection.turn
        self._waiting += 1
        try:
            self._check_open()
            if share.overdue() and self._ready:
                await take_turn(share)
            if not self._ready:
                await self._wait_for_one(timeout)
        except TimeoutError:
            raise TimeoutError(f"nothing came from {self._name} within {timeout:g} s") from None
        finally:
            self._waiting -= 1
        share.overdue()  # Its clock must run from now, as the program may block next.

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
        if self._fetching is task:
            self._fetching = None
        if not task.cancelled():
            task.result()

    def _start_fetch(self, *, waits: bool) -> asyncio.Task[None]:
        longest = min(_POLL_SECONDS, self._connection.welcome.limits.wait_seconds)
        self._fetching = self._spawn(self._fetch(longest if waits else 0))
        return self._fetching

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

    def _add(self, batch: list[X]) -> None:
        self._ready += batch
        self._fetching = None

    @abstractmethod
    async def _fetch(self, wait: float) -> None:
        """`_add` the next batch. If there is none, the station waits up to `wait` seconds."""

    def _hand_back(self) -> None:
        """Called when it is left unread, for one that holds what others could use."""
