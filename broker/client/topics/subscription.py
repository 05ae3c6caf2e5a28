"""A subscription, as its reader sees it."""

import asyncio
from collections import deque
from collections.abc import Iterator
from itertools import repeat
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from broker.client.connection.sharing import BURST_EVENTS
from broker.client.topics.event import Event
from broker.client.topics.inbox import TICK_SECONDS, Inbox
from broker.client.topics.typed import Typed
from broker.transport.clock import Alarm
from station_protocol.arguments import check_timeout, check_whole
from station_protocol.errors import Closed, StationError

if TYPE_CHECKING:
    from broker.client.topics.subscriptions import Subscriptions


class Terms(NamedTuple):
    """What a reader asks for."""

    pattern: str
    group: str | None
    capacity: int
    type: Any
    answers: bool


class Subscription:
    """Read it with `async for`, `get` or `get_many`. While the session lasts, each event that was
    published to it has been read, is `pending`, or is counted in `dropped`.
    """

    def __init__(self, table: "Subscriptions", number: int, terms: Terms) -> None:
        self.pattern = terms.pattern
        self.group = terms.group
        self._answers = terms.answers
        self.interruptions = 0
        """How often events may have been missed that nobody could count."""
        self._table, self._number = table, number
        self._share = table.share
        self._inbox = Inbox(terms.capacity)
        self._events = self._inbox.events
        self._burst: deque[Event] | None = None
        """The same events, while they may be read without a look at the clock."""
        self._watched = terms.group is not None
        self._dropped_by_station = self._dropped_in_session = 0
        self._ended: StationError | None = None
        self._new_future = asyncio.get_running_loop().create_future
        self._waiters: list[asyncio.Future[None]] = []
        self._grace = Alarm(table.clock)

    @property
    def capacity(self) -> int:
        return self._inbox.capacity

    @property
    def pending(self) -> int:
        """Events that wait in the inbox."""
        return min(len(self._events), self._inbox.keeps)

    @property
    def dropped(self) -> int:
        """Events discarded here or at the station: for want of room, or to keep their order."""
        return self._inbox.dropped + self._dropped_by_station

    @property
    def invalid(self) -> int:
        """Of the events that were read, those whose payload did not fit its `type`."""
        return 0

    async def get(self, timeout: float | None = None) -> Event:
        """The next event, or `TimeoutError`. Cancelling loses nothing."""
        if self._burst:
            return self._events.popleft()
        if not self._may_read_on():
            await self._fill(timeout)
        return self._events.popleft()

    async def get_many(self, limit: int = 1024, timeout: float | None = None) -> list[Event]:
        """The events that have arrived: at least one, and at most `limit`. Otherwise like `get`."""
        check_whole(0 if limit is None else limit, "limit", 1)
        await self._fill(timeout)
        events = self._events
        if len(events) > limit:
            return [events.popleft() for _ in range(limit)]
        taken = list(events)
        events.clear()
        return taken

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._burst:
            return self._events.popleft()
        if self._events and not self._may_read_on():
            await self._share.take_turn()
        while not self._events:
            if isinstance(self._ended, Closed):
                self._share.check_loop()
                raise StopAsyncIteration
            await self._changed()
        return self._events.popleft()

    async def close(self) -> None:
        """Receive no more; what is pending can still be read. Cancelling closes it all the same."""
        if self._ended is None:
            await self._table.unsubscribe([self])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<Subscription {self.pattern!r} pending={self.pending} dropped={self.dropped}>"

    # The rest is for this package alone.

    def _may_read_on(self) -> bool:
        """Whether there is an event, and the loop can do without a turn."""
        if not self._events or self._share.overdue():
            return False
        if len(self._events) >= BURST_EVENTS:
            self._share.begin_burst(self._set_in_burst)
        return True

    def _set_in_burst(self, in_burst: bool) -> None:
        self._burst = self._events if in_burst else None

    async def _fill(self, timeout: float | None) -> None:
        if (self._events or self._share.due) and self._share.overdue():
            await self._share.take_turn()
        if self._events:
            return
        check_timeout(timeout)
        try:
            async with asyncio.timeout(timeout):
                while not self._events:
                    await self._changed()
        except TimeoutError:
            self._share.overdue()  # A program that polls may block next.
            if not self._events:
                raise self._no_event(timeout) from None

    def _no_event(self, timeout: float | None) -> TimeoutError:
        return TimeoutError(f"no event on {self.pattern!r} in {timeout:g} s")

    async def _changed(self) -> None:
        """Wait for an event, a loss, a tick of the grace, or the end."""
        self._share.check_loop()
        if self._ended is not None:
            raise self._ended.with_traceback(None)
        if self._watched and not self._events:
            self._table.reports.drained(self)
        waiter = self._new_future()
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
        while inbox.overfull and mark - inbox.taken > inbox.keeps:
            await self._changed()

    def _wake(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
        if len(self._events) > self._inbox.capacity and self._inbox.overfull:
            self._grace.set(TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._inbox.tick(forced=bool(self._share.yielding))
        self._wake()

    def _note_dropped(self, total_in_session: int) -> None:
        if total_in_session > self._dropped_in_session:
            self._dropped_by_station += total_in_session - self._dropped_in_session
            self._dropped_in_session = total_in_session
            self._wake()

    def _interrupt(self) -> None:
        self.interruptions += 1
        self._wake()

    def _end_grace(self) -> None:
        """A group's member keeps all that it was given, since no other member will get it."""
        self._grace.cancel()
        if self.group is not None:
            self._inbox.keep_all()
        self._inbox.trim()

    def _end(self, error: StationError) -> None:
        self._ended = self._ended or error
        self._end_grace()
        self._wake()


class TypedSubscription(Subscription):
    """A class of its own, so that reading without a type costs nothing for it."""

    def __init__(self, table: "Subscriptions", number: int, terms: Terms) -> None:
        super().__init__(table, number, terms)
        soon = asyncio.get_running_loop().call_soon_threadsafe

        def decline(event: Event, _: object) -> None:
            if event.is_request and self._ended is None:
                soon(event._decline, "unfit")

        self._typed = Typed(terms.type, decline)

    @property
    def invalid(self) -> int:
        return self._typed.invalid

    async def get(self, timeout: float | None = None) -> Event:
        return self._typed.one(await super().get(timeout))

    async def get_many(self, limit: int = 1024, timeout: float | None = None) -> list[Event]:
        for left in countdown(timeout):
            if events := self._typed.valid(await super().get_many(limit, left)):
                return events
        raise self._no_event(timeout)

    async def __anext__(self) -> Event:
        while not (events := self._typed.valid([await super().__anext__()])):
            pass
        return events[0]


def countdown(timeout: float | None) -> Iterator[float | None]:
    """What is left of a time-out for each attempt, of which there is at least one."""
    check_timeout(timeout)
    if timeout is None:
        yield from repeat(None)
    else:
        deadline = monotonic() + timeout
        yield timeout
        while (left := deadline - monotonic()) > 0:
            yield left
