"""What stands behind every front door: the services, and who is connected to them."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Any

from broker.server.access import Access
from broker.server.access.meters import Meters
from broker.server.access.registry import CallerRegistry
from broker.server.access.service import check_owner
from broker.server.core.caller import Caller
from broker.server.datadir import DataDir
from broker.server.rooms.artifacts.artifacts import Artifacts
from broker.server.rooms.service import Rooms
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.readers import Readers
from broker.server.store.base import Store
from broker.server.streams.service import Streams
from station_protocol.arguments import check_seconds
from station_protocol.limits import Limits
from station_protocol.operations.admin import AccessOperation, Backup
from station_protocol.operations.base import Operation, R
from station_protocol.operations.online import WatchSessions
from station_protocol.operations.rooms import RoomsOperation
from station_protocol.operations.stats import (
    About,
    DescribeStation,
    GetStats,
    Stats,
)
from station_protocol.operations.streams import StreamsOperation


@dataclass
class Backend:
    engine: str
    limits: Limits
    datadir: DataDir
    store: Store
    access: Access
    registry: CallerRegistry
    meters: Meters
    rooms: Rooms
    streams: Streams
    artifacts: Artifacts
    dispatcher: Dispatcher
    readers: Readers
    url: str = ""
    http_url: str | None = None
    checks: dict[str, Callable[[], Awaitable[bool]]] = field(default_factory=dict)
    """How to tell whether each part that can fail alone is up."""

    def call(
        self, caller: Caller, op: Operation[R], session: ExitStack | None = None
    ) -> Awaitable[R]:
        """Carry out any declared operation. Cancelling frees a wait.

        `session` is closed when the caller's session ends, at a door that has sessions.
        """
        if meter := self.meters.of(caller):
            return meter.call(op, partial(self._route, caller, op, session))
        return self._route(caller, op, session)

    def _route(self, caller: Caller, op: Operation[R], session: ExitStack | None) -> Awaitable[R]:
        if isinstance(op, RoomsOperation):
            return self.rooms.call(caller, op)
        if isinstance(op, StreamsOperation):
            return self.streams.call(caller, op, session)
        if isinstance(op, AccessOperation):
            return self.access.call(caller, op)
        return self._call_station(caller, op)

    async def health(self) -> dict[str, bool]:
        return {part: await check() for part, check in self.checks.items()}

    def stats(self) -> Stats:
        return self.readers.stats(self.engine)

    async def _call_station(self, caller: Caller, op: Operation[Any]) -> Any:
        if isinstance(op, DescribeStation):
            health = await self.health()
            return About(version("quic-station"), self.engine, self.url, self.http_url, health)
        if isinstance(op, WatchSessions):
            check_seconds(op.wait, "wait", self.limits.wait_seconds)
            return await self.dispatcher.online.watch(caller.grants, op.cursor, op.wait)
        check_owner(caller, op.op)
        match op:
            case GetStats():
                return self.stats()
            case Backup(path):
                return await self.datadir.backup(self.store, path)
        raise NotImplementedError(op.op)
