"""What stands behind every front door: the services, and who is connected to them."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from heapq import nlargest
from importlib.metadata import version
from time import monotonic
from typing import Any

from broker.rooms.artifacts import Artifacts
from broker.rooms.caller import Caller
from broker.rooms.service import Rooms
from broker.station.access import Access
from broker.station.counters import Counters
from broker.station.datadir import DataDir
from broker.station.dispatcher import Dispatcher
from broker.station.outlet import Outlet
from broker.store.base import Store
from broker.streams.service import Streams
from station_protocol.errors import Forbidden, StationError, Unauthorized
from station_protocol.limits import Limits
from station_protocol.operations.admin import Backup
from station_protocol.operations.base import Operation, R
from station_protocol.operations.rooms import RoomsOperation
from station_protocol.operations.stats import (
    About,
    DescribeStation,
    GetStats,
    Stats,
    SubscriptionStats,
)
from station_protocol.operations.streams import StreamsOperation

LISTED_INBOXES = 200


class Guests:
    """The callers that hold something open, each with the way to end it."""

    def __init__(self) -> None:
        self._guests: dict[object, tuple[Caller, Callable[[StationError], None]]] = {}

    @contextmanager
    def admitted(self, caller: Caller, end: Callable[[StationError], None]) -> Iterator[None]:
        """Within this, `end(error)` is called if the caller's key is revoked."""
        ticket = object()
        self._guests[ticket] = (caller, end)
        try:
            yield
        finally:
            del self._guests[ticket]

    def evict(self, revoked: Callable[[Caller], bool]) -> None:
        for caller, end in list(self._guests.values()):
            if revoked(caller):
                end(Unauthorized("this key was revoked, or this name released; ask the owner"))


@dataclass
class Hub:
    engine: str
    limits: Limits
    datadir: DataDir
    store: Store
    access: Access
    guests: Guests
    rooms: Rooms
    streams: Streams
    artifacts: Artifacts
    dispatcher: Dispatcher
    counters: Counters
    outlets: dict[Outlet, Caller] = field(default_factory=dict)
    """One for each QUIC connection that has logged in."""
    started_at: float = field(default_factory=monotonic)
    url: str = ""
    http_url: str | None = None
    checks: dict[str, Callable[[], Awaitable[bool]]] = field(default_factory=dict)
    """How to tell whether each part that can fail alone is up."""

    def call(self, caller: Caller, op: Operation[R]) -> Awaitable[R]:
        """Carry out any declared operation. Cancelling frees a wait."""
        if isinstance(op, RoomsOperation):
            return self.rooms.call(caller, op)
        if isinstance(op, StreamsOperation):
            return self.streams.call(caller, op)
        if isinstance(op, Access.OPERATIONS):
            return self.access.call(caller, op)
        return self._call_station(caller, op)

    async def health(self) -> dict[str, bool]:
        return {part: await check() for part, check in self.checks.items()}

    def stats(self) -> Stats:
        inboxes = [
            (inbox, caller)
            for outlet, caller in self.outlets.items()
            for inbox in outlet.inboxes.values()
        ]
        worst = nlargest(LISTED_INBOXES, inboxes, key=lambda each: (each[0].depth, each[0].lost))
        counters = self.counters
        return Stats(
            engine=self.engine,
            uptime_seconds=monotonic() - self.started_at,
            connections=len(self.outlets),
            subscriptions=len(inboxes),
            published=counters.published,
            published_bytes=counters.published_bytes,
            delivered=counters.delivered,
            dropped=counters.dropped,
            room_entries=counters.room_entries,
            inbox_depth=sum(inbox.depth for inbox, _ in inboxes),
            inboxes=[
                SubscriptionStats(
                    node=caller.author.name,
                    pattern=inbox.subscription.pattern,
                    group=inbox.subscription.group,
                    capacity=inbox.capacity,
                    depth=inbox.depth,
                    dropped=inbox.lost,
                )
                for inbox, caller in worst
            ],
        )

    async def _call_station(self, caller: Caller, op: Operation[Any]) -> Any:
        if isinstance(op, DescribeStation):
            health = await self.health()
            return About(version("quic-station"), self.engine, self.url, self.http_url, health)
        if not caller.owner:
            raise Forbidden(f"{op.op} needs the owner's key; `station url --owner` prints its URL")
        match op:
            case GetStats():
                return self.stats()
            case Backup(path):
                return await self.datadir.backup(self.store, path)
        raise NotImplementedError(op.op)
