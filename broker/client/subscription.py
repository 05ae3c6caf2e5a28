"""A subscription, as its reader sees it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Self

from broker.client.event import Event
from broker.client.inbox import TICK_SECONDS, Inbox
from station_protocol.arguments import check_timeout
from station_protocol.errors import Closed, StationError


class Subscription:
    """Read it with `async for` or `get`. While the link holds, each event that was published to it
    has been read, is `pending`, or is counted in `dropped`.
    """

    def __init__(
        self,
        pattern: str,
        group: str | None,
        capacity: int,
        unsubscribe: Callable[[], Awaitable[None]],
    ) -> None:
        self.pattern = pattern
        self.group = group
        self.interruptions = 0
        """How often events may have been missed that nobody could count."""
        self._unsubscribe = unsubscribe
        self._inbox = Inbox(capacity)
        self._events = self._inbox.events
        self._dropped_by_station = self._dropped_on_link = 0
        self._ended: StationError | None = None
        self._loop = asyncio.get_running_loop()
        self._waiters: list[asyncio.Future[None]] = []
        self._grace: asyncio.TimerHandle | None = None

    @property
    def capacity(self) -> int:
        return self._inbox.capacity

    @property
    def pending(self) -> int:
        """Events that wait in the inbox."""
        return min(len(self._events), self._inbox.capacity)

    @property
    def dropped(self) -> int:
        """Events discarded here or at the station: for want of room, or to keep their order."""
        return self._inbox.dropped + self._dropped_by_station

    async def get(self, timeout: float | None = None) -> Event:
        """The next event, or `TimeoutError`. Cancelling loses nothing."""
        if not self._events:
            await self._fill(timeout)
        return self._events.popleft()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if isinstance(self._ended, Closed):
                raise StopAsyncIteration
            await self._changed()
        return self._events.popleft()

    async def close(self) -> None:
        """Receive no more; what is pending can still be read. Cancelling closes it all the same."""
        if self._ended is None:
            await self._unsubscribe()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<Subscription {self.pattern!r} pending={self.pending} dropped={self.dropped}>"

    # The rest is for this package alone.

    async def _fill(self, timeout: float | None) -> None:
        check_timeout(timeout)
        try:
            async with asyncio.timeout(timeout):
                while not self._events:
                    await self._changed()
        except TimeoutError:
            if not self._events:
                raise TimeoutError(f"no event on {self.pattern!r} in {timeout:g} s") from None

    async def _changed(self) -> None:
        """Wait for an event, a loss, a tick of the grace, or the end."""
        if self._ended is not None:
            raise self._ended.with_traceback(None)
        waiter = self._loop.create_future()
        self._waiters.append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            raise

    async def _settled(self) -> None:
        """Wait until each event that has arrived so far is within the inbox, or dropped."""
        inbox, mark = self._inbox, self._inbox.admitted
        while inbox.overfull and mark - inbox.taken > inbox.capacity:
            await self._changed()

    def _wake(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
        if self._grace is None and self._inbox.overfull:
            self._grace = self._loop.call_later(TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._grace = None
        self._inbox.tick()
        self._wake()

    def _note_dropped(self, total_on_link: int) -> None:
        if total_on_link > self._dropped_on_link:
            self._dropped_by_station += total_on_link - self._dropped_on_link
            self._dropped_on_link = total_on_link
            self._wake()

    def _interrupt(self) -> None:
        self.interruptions += 1
        self._wake()

    def _end(self, error: StationError) -> None:
        self._ended = error
        if self._grace is not None:
            self._grace.cancel()
        self._inbox.trim()
        self._wake()
