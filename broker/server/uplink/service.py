"""The uplinks of one station: their state, and a pump for each stream that crosses its own."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

import msgspec

from broker.server.access.meters import Meters
from broker.server.core.caller import KEEPER, Caller
from broker.server.core.janitor import Background, Janitor
from broker.server.core.peers import Peers
from broker.server.core.table import Table, rule
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.subscription import Subscription
from broker.server.store.base import Store, Transaction
from broker.server.streams.context import CHANGED, NEW_PATTERNS
from broker.server.streams.service import Streams
from broker.server.streams.sql import catalog
from broker.server.streams.sql.catalog import Stream
from broker.server.uplink import copying
from broker.server.uplink.bridge import Bridges
from broker.server.uplink.copying import Position
from broker.server.uplink.leaf import Above, Leaf
from broker.server.uplink.pumps import Backlog, Forwarder, Mirror
from station_protocol.errors import StationError
from station_protocol.operations.admin import ListKeys
from station_protocol.operations.uplinks import Forward, ListUplinks, TraceUplinks, UplinkInfo
from station_protocol.topics import is_room
from station_protocol.uplinks import StreamUplink
from station_protocol.urls import Url

_REPORT_SECONDS = 0.5
_MEET_SECONDS = 2.0
_ERROR_CHARS = 400
"""So that the errors of all streams fit one frame."""
_QUESTION = "uplinks"
_decode = msgspec.msgpack.Decoder(list[UplinkInfo]).decode


class Uplinks:
    """`store` is that of the streams."""

    def __init__(
        self,
        table: Table,
        dispatcher: Dispatcher,
        store: Store,
        streams: Streams,
        meters: Meters,
        peers: Peers,
    ) -> None:
        self.bridges = dispatcher.uplinks = Bridges(dispatcher, meters, streams.holds)
        self.leaf: Leaf | None = None
        self._store, self._streams, self._peers = store, streams, peers
        self._limits, self._call = table.limits, partial(table.call, KEEPER)
        self._backlogs: dict[str, Backlog] = {}
        self._pumps: dict[Backlog, tuple[object, asyncio.Future[None]]] = {}
        """Each with what it was started for."""
        self._background = Background()
        self._changes_above = 0
        self._sweeping, self._janitor = asyncio.Lock(), Janitor(self._sweep)
        dispatcher.router.on_change, streams.on_mirror = self._routed, self._meet
        streams.show_progress(self._progress)
        store.listen(NEW_PATTERNS, self._patterns_changed)
        store.listen(CHANGED, self._changed)
        peers.answer(_QUESTION, lambda _: msgspec.msgpack.encode(self._below()))
        table.add(self)

    async def start(self, url: Url | None, engine: str) -> None:
        """With a `url`, as a leaf of the station there. After cancelling it, call `close`."""
        self._janitor.start()
        if url is not None:
            self.leaf = leaf = Leaf(self.bridges, url, engine, self._store.lineage)
            leaf.on_link, leaf.on_streams = self._janitor.expect, self._streams_changed
            await leaf.start()

    async def close(self) -> None:
        try:
            await asyncio.gather(self._janitor.close(), self._background.close())
            await self._save()
        finally:
            if self.leaf is not None:
                await self.leaf.close()

    @rule
    async def _list(self, caller: Caller, op: ListUplinks) -> list[UplinkInfo]:
        if self.leaf is not None:
            await self._sweep()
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
        size, limits = op.cost().stored_bytes, self._limits
        return self._streams.write(caller, op.stream, size, copying.forward, op, limits)

    def _below(self) -> list[UplinkInfo]:
        return [each.info() for known in self.bridges.leaves.values() for each in known.values()]

    def _routed(self, subscription: Subscription, added: bool) -> None:
        self.bridges.interests.note(subscription, added)
        leaf, pattern = self.leaf, subscription.pattern
        if added and leaf and leaf.is_cut_off(pattern) and not is_room(pattern):
            subscription.sink.interrupt(subscription.id)

    # Streams that are forwarded, and mirrors

    async def _sweep(self) -> None:
        """Look at the streams, start the pumps that they need, and say how far they are."""

        def read(tx: Transaction) -> tuple[list[Stream], list[tuple[Stream, Position]]]:
            every = catalog.every(tx)
            return every, [(each, copying.position(tx, each)) for each in every if each.uplink]

        async with self._sweeping:
            every, crossing = await self._store.read(read)
            self.bridges.interests.store(pattern for each in every for pattern in each.own_patterns)
            if self.leaf is None:
                return
            self._backlogs = {each.name: self._backlog(each, at) for each, at in crossing}
            self._pump_all(self.leaf.above)
            self.leaf.show({s.name: self._shown(self._backlogs[s.name], s) for s, _ in crossing})
        await self._save()

    def _backlog(self, stream: Stream, position: Position) -> Backlog:
        if known := self._known(stream):
            known.stream = stream
            return known
        former = self._backlogs.get(stream.name) if stream.uplink == "mirror" else None
        return Backlog(stream, position, position, note=former.note if former else None)

    def _pump_all(self, above: Above | None) -> None:
        wanted: dict[Backlog, object] = {}
        for each in self._backlogs.values() if above else ():
            forwards = each.stream.uplink == "forward"
            wanted[each] = (above, forwards and (each.stream.patterns, self._changes_above))
        for backlog, (purpose, task) in list(self._pumps.items()):
            if wanted.get(backlog) != purpose:
                task.cancel()
                del self._pumps[backlog]
        for backlog in wanted.keys() - self._pumps.keys():
            assert above is not None
            pump = Mirror if backlog.stream.uplink == "mirror" else Forwarder
            parts = (self._store, self._streams, self._limits, self._call, self._moved)
            task = self._background.start(pump(backlog, above, *parts).run())
            self._pumps[backlog] = (wanted[backlog], task)

    async def _save(self) -> None:
        """So that a forwarded stream knows its lag after a restart, before the link is up."""
        for each in list(self._backlogs.values()):
            if each.stream.uplink == "forward" and (position := each.position) != each.saved:
                with suppress(StationError):
                    rule = (copying.save_position, each.stream, position)
                    await self._streams.write(KEEPER, each.stream.name, 0, *rule)
                    each.saved = position

    def _progress(self, tx: Transaction, stream: Stream) -> StreamUplink:
        """On one of the store's threads."""
        known = self._known(stream)
        if known is None or stream.uplink == "mirror":  # Its position is stored with its records.
            position = copying.position(tx, stream)
            errors, note = (known.errors, known.note) if known else ({}, None)
            known = Backlog(stream, position, position, errors, note)
        return self._shown(known, stream)

    def _shown(self, backlog: Backlog, stream: Stream) -> StreamUplink:
        seq, missed = backlog.position.seq, backlog.position.missed
        if stream.uplink == "mirror":
            lag = seq - stream.last_seq
        else:
            lag = min(stream.last_seq - seq, stream.records)
            missed += max(0, stream.first_seq - 1 - seq)
        if self.leaf is None:
            error: str | None = "this station has no uplink; start it with --uplink URL"
        elif (standing := self.leaf.standing).state != "up":
            error = f"the uplink is {standing.state}: {standing.error or 'no answer yet'}"
        else:
            error = next(iter(list(backlog.errors.values())), backlog.note)
        assert stream.uplink is not None
        return StreamUplink(stream.uplink, max(0, lag), missed, error and error[:_ERROR_CHARS])

    def _known(self, stream: Stream) -> Backlog | None:
        known = self._backlogs.get(stream.name)
        return known if known and known.stream.id == stream.id else None

    async def _meet(self, name: str) -> None:
        await self._sweep()
        if self.leaf and self.leaf.above and (backlog := self._backlogs.get(name)):
            with suppress(TimeoutError):
                async with asyncio.timeout(_MEET_SECONDS):
                    await backlog.met.wait()

    def _patterns_changed(self, _: str | None, deleted: object) -> None:
        self._janitor.expect()
        if self.leaf and isinstance(deleted, Stream) and deleted.uplink == "forward":
            backlog = self._known(deleted) or Backlog(deleted, Position(), Position())
            shown, standing = self._shown(backlog, deleted), self.leaf.standing
            standing.missed += shown.missed + shown.lag
            standing.fail(
                f"the stream {deleted.name!r} was deleted at seq {deleted.last_seq}, with "
                f"{shown.lag} records that were not known to have been forwarded"
            )

    def _changed(self, name: str | None, _: object) -> None:
        if name in self._backlogs:
            self._moved()

    def _moved(self) -> None:
        self._janitor.expect(_REPORT_SECONDS)

    def _streams_changed(self) -> None:
        self._changes_above += 1
        self._janitor.expect()
