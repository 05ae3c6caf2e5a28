"""All the uplinks of one station: those of its leaves, and its own."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from broker.server.access.meters import Meters
from broker.server.core.caller import KEEPER, Caller
from broker.server.core.janitor import Janitor
from broker.server.core.peers import Peers
from broker.server.core.table import Table, rule
from broker.server.routing.dispatcher import Dispatcher, End, Then
from broker.server.routing.subscription import Subscription
from broker.server.store.base import Store
from broker.server.streams.context import CLAIMED
from broker.server.streams.service import Streams
from broker.server.streams.sql import catalog
from broker.server.uplink import copying
from broker.server.uplink.backlogs import Backlogs
from broker.server.uplink.bridge import Bridge, Terms
from broker.server.uplink.interest import Interests
from broker.server.uplink.leaf import Leaf
from broker.server.uplink.standing import Standing
from station_protocol.errors import Conflict
from station_protocol.frames import Topics
from station_protocol.operations.admin import ListKeys
from station_protocol.operations.uplinks import Forward, ListUplinks, TraceUplinks, UplinkInfo
from station_protocol.topics import is_room
from station_protocol.urls import Url

_SETTLE_SECONDS = 0.5
"""The longest that a new subscription waits to be known across the uplinks."""
_QUESTION = "uplinks"
_decode = msgspec.msgpack.Decoder(list[UplinkInfo]).decode


class Uplinks:
    """With a `url`, the station is a leaf of the one there. `store` is that of the streams."""

    _call: Callable[[Any], Awaitable[Any]]

    def __init__(
        self,
        dispatcher: Dispatcher,
        store: Store,
        streams: Streams,
        meters: Meters,
        peers: Peers,
        url: Url | None,
        engine: str,
    ) -> None:
        self.dispatcher, self.interests = dispatcher, Interests()
        self.leaf = None if url is None else Leaf(self, url, engine, store.lineage)
        self._store, self._streams, self._meters, self._peers = store, streams, meters, peers
        self._backlogs = Backlogs(store, streams, dispatcher.limits, self.leaf)
        self._bridges: dict[Standing, Bridge] = {}
        self._leaves: dict[str, dict[str, Standing]] = {}
        """By key, and then by station, as many may share a key."""
        self._janitor = Janitor(self._look_at_streams)
        dispatcher.uplinks, dispatcher.router.on_change = self, self._routed
        store.listen(CLAIMED, lambda *_: self._janitor.expect())
        peers.answer(_QUESTION, lambda _: msgspec.msgpack.encode(self._below()))

    def enter(self, table: Table) -> None:
        table.add(self)
        self._call = self._backlogs.call = partial(table.call, KEEPER)

    async def start(self) -> None:
        """After cancelling it, call `close`."""
        self._janitor.start()
        self._backlogs.janitor.start()
        if self.leaf is not None:
            await self.leaf.start()

    async def close(self) -> None:
        try:
            await asyncio.gather(self._janitor.close(), self._backlogs.close())
        finally:
            if self.leaf is not None:
                await self.leaf.close()

    # For the sessions and the dispatcher

    def accept(self, caller: Caller, send: Callable[[bytes], None], refuse: End) -> Bridge:
        caller.grants.check_leaf()
        terms = Terms(caller.grants, caller, self._meters.of(caller))
        return Bridge(self, terms, send, refuse)

    def settle(self, then: Then, but: Bridge | None = None) -> None:
        """Call `then` once the other stations know all interest. A late one is not waited for."""
        above = [self.leaf.bridge] if self.leaf and self.leaf.bridge else []
        waiting = {
            each
            for each in (*above, *self._bridges.values())
            if each.lacks_interest and each is not but and not each.lane.is_late(_SETTLE_SECONDS)
        }
        if not waiting:
            then()
            return

        def heard(*settled: Bridge) -> None:
            if waiting:
                waiting.difference_update(settled)
                if not waiting:
                    timer.cancel()
                    then()

        timer = self.dispatcher.clock.call_later(_SETTLE_SECONDS, lambda: heard(*waiting))
        for bridge in waiting:
            bridge.lane.mark(partial(heard, bridge))

    # For the bridges

    def holds(self, topics: Topics) -> bool:
        return self._streams.holds(topics)

    def greeted(self, bridge: Bridge, leaf: Caller, station: str) -> Standing:
        known = self._leaves.get(leaf.key_id, {})
        standing = known.get(station) or Standing(leaf.author.name, "below")
        if older := self._bridges.get(standing):
            older.end(
                Conflict("a station with the same key and the same data took over its uplink")
            )
        self._bridges[standing] = bridge
        linked = {name: each for name, each in known.items() if each in self._bridges}
        self._leaves[leaf.key_id] = linked | {station: standing}
        return standing

    def parted(self, bridge: Bridge) -> None:
        self._bridges.pop(bridge.standing, None)

    # Operations

    @rule
    async def _list(self, caller: Caller, op: ListUplinks) -> list[UplinkInfo]:
        await self._backlogs.sweep()
        own = [self.leaf.standing.info()] if self.leaf else []
        if not caller.grants.may_read(">"):
            return [UplinkInfo(name="", side="above", state=each.state) for each in own]
        keys = await self._call(ListKeys())
        names = {key.name for key in keys if key.grants.leaf and key.revoked_at is None}
        found = self._below()
        for answer in await self._peers.ask(_QUESTION, b""):
            found += _decode(answer)
        # A leaf that is down here may have moved to another station of the mesh.
        found.sort(key=lambda each: (each.state == "up", each.since))
        down = {name: UplinkInfo(name=name, side="below", state="down") for name in names}
        down |= {each.name: each for each in found if each.name in names}
        shown = [each for each in found if each.state == "up"]
        shown += [each for each in down.values() if each.state != "up"]
        return own + sorted(shown, key=lambda each: each.name)

    @rule
    async def _trace(self, caller: Caller, op: TraceUplinks) -> None:
        if self.leaf is not None:
            await self.leaf.trace(op.path)

    @rule
    def _forward(self, caller: Caller, op: Forward) -> Awaitable[None]:
        size, limits = op.cost().stored_bytes, self.dispatcher.limits
        return self._streams.write(caller, op.stream, size, copying.forward, op, limits)

    def _below(self) -> list[UplinkInfo]:
        return [each.info() for known in self._leaves.values() for each in known.values()]

    def _routed(self, subscription: Subscription, added: bool) -> None:
        self.interests.note(subscription, added)
        leaf, pattern = self.leaf, subscription.pattern
        if added and leaf and leaf.is_cut_off(pattern) and not is_room(pattern):
            subscription.sink.interrupt(subscription.id)

    async def _look_at_streams(self) -> None:
        streams = await self._store.read(catalog.every)
        self.interests.store(pattern for stream in streams for pattern in stream.claimed)
