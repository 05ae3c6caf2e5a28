"""A subscription, as its reader sees it."""

import asyncio
from collections import deque
from collections.abc import Iterator
from itertools import repeat
from time import monotonic
from typing import Any, Self, get_args

from broker.client.connection.connection import Connection
from broker.client.topics.event import Event, decline
from broker.client.topics.inbox import Inbox, Terms
from broker.client.topics.subscription_table import Subscriptions
from broker.client.topics.typed import Typed
from station_protocol.arguments import check_timeout, check_whole
from station_protocol.errors import Closed, InvalidRequest
from station_protocol.frames import Discard
from station_protocol.topics import check_group
from station_protocol.values import converter


class Subscription:
    """Read it with `async for`, `get` or `get_many`. While the session lasts, each event that was
    published to it has been read, is `pending`, or is counted in `dropped`.
    """

    def __init__(self, table: Subscriptions, inbox: Inbox) -> None:
        self.pattern, self.group = inbox.terms.pattern, inbox.terms.group
        self.inbox = inbox
        self._table, self._turn, self._now = table, table.turn, table.turn.now
        self._events, self._flood = inbox.events, table.turn.flood
        self._at_hand = deque() if inbox.discards_oldest else inbox.events
        """The events that may be read with no look for newer ones."""

    @property
    def capacity(self) -> int:
        return self.inbox.capacity

    @property
    def pending(self) -> int:
        """Events that wait in the inbox."""
        return min(len(self._events), self.inbox.keeps)

    @property
    def dropped(self) -> int:
        """Events discarded here or at the station: for want of room, or to keep their order."""
        return self.inbox.dropped + self.inbox.dropped_by_station

    @property
    def interruptions(self) -> int:
        """How often events may have been missed that nobody could count."""
        return self.inbox.interruptions

    @property
    def invalid(self) -> int:
        """Of the events that were read, those whose payload did not fit its `type`."""
        return 0

    async def get(self, timeout: float | None = None) -> Event:
        """The next event, or `TimeoutError`. Cancelling loses nothing."""
        if not (self._at_hand and (self._flood.is_on or self._now() < self._turn.due)):
            await self.inbox.fill(timeout)
        return self._events.popleft()

    async def get_many(self, limit: int = 1024, timeout: float | None = None) -> list[Event]:
        """The events that have arrived: at least one, and at most `limit`. Otherwise like `get`."""
        check_whole(0 if limit is None else limit, "limit", 1)
        await self.inbox.fill(timeout)
        events = self._events
        if len(events) > limit:
            return [events.popleft() for _ in range(limit)]
        taken = list(events)
        events.clear()
        return taken

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._at_hand and (self._flood.is_on or self._now() < self._turn.due):
            return self._events.popleft()
        try:
            if self._events or self.inbox.discards_oldest:
                await self.inbox.fill(None)
            while not self._events:
                await self.inbox.changed()
        except Closed:
            raise StopAsyncIteration from None
        return self._events.popleft()

    async def close(self) -> None:
        """Receive no more; what is pending can still be read. Cancelling closes it all the same."""
        if self.inbox.ended is None:
            await self._table.unsubscribe([self.inbox])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<Subscription {self.pattern!r} pending={self.pending} dropped={self.dropped}>"


class TypedSubscription(Subscription):
    """A class of its own, so that reading without a type costs nothing for it."""

    def __init__(self, table: Subscriptions, inbox: Inbox, kind: Any) -> None:
        super().__init__(table, inbox)
        soon = asyncio.get_running_loop().call_soon_threadsafe

        def unfit(event: Event, _: object) -> None:
            if event.is_request and inbox.ended is None:
                soon(decline, [event], "unfit")

        self.typed = Typed(kind, unfit)

    @property
    def invalid(self) -> int:
        return self.typed.invalid

    async def get(self, timeout: float | None = None) -> Event:
        return self.typed.one(await super().get(timeout))

    async def get_many(self, limit: int = 1024, timeout: float | None = None) -> list[Event]:
        for left in countdown(timeout):
            if events := self.typed.valid(await super().get_many(limit, left)):
                return events
        raise self.inbox.no_event(timeout)

    async def __anext__(self) -> Event:
        while not (events := self.typed.valid([await super().__anext__()])):
            pass
        return events[0]


async def subscribe(
    connection: Connection,
    pattern: str,
    group: str | None = None,
    capacity: int | None = None,
    kind: Any = None,
    answers: bool = True,
    discard: Discard = "newest",
) -> Subscription:
    limits, table = connection.welcome.limits, Subscriptions.of(connection)
    if group is not None:
        check_group(group)
    connection.welcome.grants.check_subscribe(pattern, group)
    check_whole(capacity, "capacity", 1, limits.max_inbox_events)
    if discard not in get_args(Discard):
        raise InvalidRequest(f'discard is "newest" or "oldest", not {discard!r:.80}')
    if kind is not None:
        converter(kind)  # A type that cannot be checked must leave no subscription behind.
    terms = Terms(pattern, group, capacity or limits.inbox_events, bool(answers), discard)
    inbox = await table.subscribe(terms)
    return Subscription(table, inbox) if kind is None else TypedSubscription(table, inbox, kind)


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
