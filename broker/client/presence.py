"""Watching who comes and goes."""

import asyncio
from collections import deque
from typing import Self

from broker.client.connection import Connection
from broker.client.records import outlast, poll_seconds
from station_protocol.arguments import check_timeout
from station_protocol.errors import Closed
from station_protocol.operations.online import PresenceChange, Roll, WatchSessions


class PresenceWatch:
    """Read it with `async for` or `get`. Once `async with` has entered it, it misses nobody.

    It asks for more only when all that it has was read, so one that is left alone costs nothing.
    """

    def __init__(self, connection: Connection) -> None:
        connection.share.check_loop()
        self._connection = connection
        self._roll = Roll(connection.welcome.author.id)
        self._changes: deque[PresenceChange] = deque()
        self._closed = False
        self._fetching = self._start_fetch()

    async def get(self, timeout: float | None = None) -> PresenceChange:
        """The next change, or `TimeoutError`. Cancelling loses nothing."""
        check_timeout(timeout)
        await self._connection.share.share()
        try:
            async with asyncio.timeout(timeout):
                while not self._changes:
                    await self._fetched()
        except TimeoutError:
            raise TimeoutError(f"nobody came or went in {timeout:g} s") from None
        return self._changes.popleft()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> PresenceChange:
        try:
            return await self.get()
        except Closed:
            raise StopAsyncIteration from None

    async def close(self) -> None:
        """End every loop over it. It never waits."""
        self._closed = True
        self._changes.clear()
        self._fetching.cancel()

    aclose = close

    async def __aenter__(self) -> Self:
        while not self._roll.known:
            await self._fetched()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _fetched(self) -> None:
        if self._closed:
            raise Closed("the watch is closed")
        if self._connection.error is not None:
            raise self._connection.error.with_traceback(None)
        if self._fetching.done():
            self._fetching = self._start_fetch()
        task = self._fetching
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    def _start_fetch(self) -> asyncio.Task[None]:
        task = self._connection.spawn(self._fetch())
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    async def _fetch(self) -> None:
        op = WatchSessions(self._roll.cursor, poll_seconds(self._connection))
        self._changes += self._roll.take(await outlast(self._connection, op))
