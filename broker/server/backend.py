"""What stands behind every front door: the services, and who is connected to them."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from broker.server.access.keys import caller_by_id
from broker.server.access.meters import MeteredArtifacts, Meters
from broker.server.access.service import Access
from broker.server.access.withdrawals import CallerRegistry
from broker.server.console.console import Console
from broker.server.core.caller import Caller
from broker.server.core.peers import Alone
from broker.server.core.table import Table, rule
from broker.server.datadir import DataDir
from broker.server.mesh.backplane import Backplane
from broker.server.queues.service import Queues
from broker.server.rooms.runner import Settings
from broker.server.rooms.service import Rooms
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.readers import Readers
from broker.server.store.base import Store
from broker.server.streams.service import Streams
from broker.server.uplink.service import Uplinks
from broker.server.verifying import Verifier
from broker.transport.clock import Clock
from station_protocol.limits import Limits
from station_protocol.operations.admin import Backup
from station_protocol.operations.base import Operation, R
from station_protocol.operations.stats import About, DescribeStation, GetStats, Stats

P = TypeVar("P")


class Backend:
    def __init__(self, datadir: DataDir, store: Store, limits: Limits, engine: str) -> None:
        self.datadir, self.store, self.limits, self.engine = datadir, store, limits, engine
        self.url = ""
        self.http_url: str | None = None
        self.checks: dict[str, Callable[[], Awaitable[bool]]] = {"store": store.healthy}
        """How to tell whether each part that can fail alone is up."""
        self.table, self.dispatcher = Table(limits), Dispatcher(limits, Clock.real())
        self.registry, self.readers = CallerRegistry(), Readers(self.dispatcher)
        self.access = Access(store, self.registry.evict)
        self.verifier = Verifier(store, datadir.path)
        self.backplane: Backplane | None = None

    async def open(self, parts: AsyncExitStack, backplane: str | None, settings: Settings) -> None:
        """Start the services, which `parts` closes. The mesh and the uplinks wait for the ports."""
        store, limits, table, dispatcher = self.store, self.limits, self.table, self.dispatcher
        await _closed_by(parts, self.access).start(self.datadir)
        peers = None
        if backplane is not None:
            self.backplane = _closed_by(parts, Backplane(backplane, store, dispatcher))
            self.checks["backplane"], peers = self.backplane.healthy, self.backplane.traffic
        self.rooms = Rooms(
            store,
            limits,
            deliver=dispatcher.show,
            online=dispatcher.online,
            peers=peers,
            subscribed=lambda topic: any(each.member for each in dispatcher.router.matches(topic)),
            settings=settings,
        )
        await _closed_by(parts, self.rooms).start()
        self.streams = Streams(store.streams, limits, deliver=dispatcher.forward, peers=peers)
        await _closed_by(parts, self.streams).start()
        dispatcher.record = self.streams.record
        self.queues = _closed_by(parts, Queues(table, store.streams, self.streams, self._key))
        self.meters = Meters(store, self.streams.holds)
        self.artifacts = MeteredArtifacts(self.meters, limits, self.datadir.path)
        await _closed_by(parts, self.artifacts).start()
        crossing = (store.streams, self.streams, self.meters, peers or Alone())
        self.uplinks = _closed_by(parts, Uplinks(table, dispatcher, *crossing))
        self.console = Console(dispatcher, self.readers, store, table.call)
        parts.callback(self.console.close)
        _closed_by(parts, self.verifier.janitor).start()
        table.add(self, self.verifier, self.access.managing, dispatcher.online)
        table.add(self.console, self.console.topics)
        self.rooms.enter(table)
        self.streams.enter(table)

    def call(self, caller: Caller, op: Operation[R]) -> Awaitable[R]:
        """Carry out any declared operation, within the bounds of the caller's key."""
        if (meter := self.meters.of(caller)).is_bounded:
            return meter.call(op, partial(self.table.call, caller))
        return self.table.call(caller, op)

    async def health(self) -> dict[str, bool]:
        return {part: await check() for part, check in self.checks.items()}

    async def backup(self, to: Path | str) -> None:
        await self.verifier.require_sound()
        await self.datadir.backup(self.store, to)

    def stats(self) -> Stats:
        return self.readers.stats(self.engine)

    def _key(self, key_id: str) -> Awaitable[Caller]:
        return self.store.read(lambda tx: caller_by_id(tx, key_id, self.streams.runner.now()))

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


def _closed_by(parts: AsyncExitStack, part: P) -> P:
    parts.push_async_callback(part.close)  # type: ignore[attr-defined]
    return part
