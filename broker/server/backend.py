"""What stands behind every front door: the services, and who is connected to them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path

from broker.server.access.meters import Meters
from broker.server.access.service import Access
from broker.server.access.withdrawals import CallerRegistry
from broker.server.console.console import Console
from broker.server.core.caller import Caller
from broker.server.core.table import Table, rule
from broker.server.datadir import DataDir
from broker.server.queues.service import Queues
from broker.server.rooms.artifacts.artifacts import Artifacts
from broker.server.rooms.service import Rooms
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.readers import Readers
from broker.server.store.base import Store
from broker.server.streams.service import Streams
from broker.server.uplink.service import Uplinks
from broker.server.verifying import Verifier
from station_protocol.limits import Limits
from station_protocol.operations.admin import Backup
from station_protocol.operations.base import Operation, R
from station_protocol.operations.stats import About, DescribeStation, GetStats, Stats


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
    queues: Queues
    artifacts: Artifacts
    dispatcher: Dispatcher
    readers: Readers
    uplinks: Uplinks
    url: str = ""
    http_url: str | None = None
    checks: dict[str, Callable[[], Awaitable[bool]]] = field(default_factory=dict)
    """How to tell whether each part that can fail alone is up."""

    def __post_init__(self) -> None:
        self.table = Table(self.limits)
        self.verifier = Verifier(self.store, self.datadir.path)
        self.table.add(self, self.verifier, self.access.managing, self.dispatcher.online)
        self.console = Console(self.dispatcher, self.readers, self.store, self.table.call)
        self.table.add(self.console, self.console.topics)
        self.rooms.enter(self.table)
        self.streams.enter(self.table)
        self.queues.enter(self.table)
        self.uplinks.enter(self.table)

    def call(self, caller: Caller, op: Operation[R]) -> Awaitable[R]:
        """Carry out any declared operation, within the bounds of the caller's key."""
        if meter := self.meters.of(caller):
            return meter.call(op, partial(self.table.call, caller))
        return self.table.call(caller, op)

    async def health(self) -> dict[str, bool]:
        return {part: await check() for part, check in self.checks.items()}

    async def backup(self, to: Path | str) -> None:
        await self.verifier.require_sound()
        await self.datadir.backup(self.store, to)

    def stats(self) -> Stats:
        return self.readers.stats(self.engine)

    @rule
    async def _describe(self, caller: Caller, op: DescribeStation) -> About:
        health = await self.health()
        where = (self.url, self.http_url)
        return About(version("quic-station"), self.engine, *where, health, self.store.problems)

    @rule
    async def _stats(self, caller: Caller, op: GetStats) -> Stats:
        return self.stats()

    @rule
    async def _backup(self, caller: Caller, op: Backup) -> None:
        await self.backup(op.path)
