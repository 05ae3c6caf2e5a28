"""A station's forwarded streams and mirrors: how far each has come, and a pump for each."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from broker.server.core.caller import KEEPER
from broker.server.core.janitor import Janitor
from broker.server.store.base import Store, Transaction
from broker.server.streams.context import CHANGED, CLAIMED
from broker.server.streams.service import Streams
from broker.server.streams.sql import catalog
from broker.server.streams.sql.catalog import Stream
from broker.server.uplink import copying
from broker.server.uplink.copying import Position
from broker.server.uplink.leaf import Leaf
from broker.server.uplink.pumps import Backlog, Pump
from station_protocol.errors import StationError
from station_protocol.limits import Limits
from station_protocol.uplinks import StreamUplink

log = logging.getLogger("broker.uplink")

_REPORT_SECONDS = 0.5
_MEET_SECONDS = 2.0
_ERROR_CHARS = 400
"""So that the errors of all streams fit one frame."""


class Backlogs:
    call: Callable[[Any], Awaitable[Any]]
    """Carries out an operation at this station."""

    def __init__(self, store: Store, streams: Streams, limits: Limits, leaf: Leaf | None) -> None:
        self._store, self._streams, self._limits, self._leaf = store, streams, limits, leaf
        self._backlogs: dict[str, Backlog] = {}
        self._pumps: dict[Backlog, tuple[object, asyncio.Task[None]]] = {}
        """Each with what it was started for."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._changes_above = 0
        self._sweeping = asyncio.Lock()
        self.janitor = Janitor(self.sweep)
        streams.show_progress(self._progress)
        streams.on_mirror = self._meet
        store.listen(CLAIMED, self._claimed)
        store.listen(CHANGED, self._changed)
        if leaf is not None:
            leaf.on_link, leaf.on_streams = self.janitor.expect, self._streams_changed

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(self.janitor.close(), *self._tasks, return_exceptions=True)
        await self._save()

    async def sweep(self) -> None:
        """Look at the streams, start the pumps that they need, and say how far they are."""
        if self._leaf is None:
            return
        async with self._sweeping:
            before, self._backlogs = self._backlogs, await self._load()
            for name, backlog in before.items():
                if (new := self._backlogs.get(name)) and new is not backlog:
                    new.note = backlog.note if new.stream.uplink == "mirror" else None
            self._pump_all(self._leaf)
            self._leaf.show(
                {name: self._shown(each, each.stream) for name, each in self._backlogs.items()}
            )
        await self._save()

    async def _load(self) -> dict[str, Backlog]:
        def read(tx: Transaction) -> list[tuple[Stream, Position]]:
            return [(each, copying.position(tx, each)) for each in catalog.every(tx) if each.uplink]

        found = {}
        for stream, position in await self._store.read(read):
            known = self._known(stream)
            found[stream.name] = known or Backlog(stream, position, position)
            found[stream.name].stream = stream
        return found

    def _pump_all(self, leaf: Leaf) -> None:
        wanted: dict[Backlog, object] = {}
        for each in self._backlogs.values() if leaf.above else ():
            forwards = each.stream.uplink == "forward"
            wanted[each] = (leaf.above, forwards and (each.stream.patterns, self._changes_above))
        for backlog, (purpose, task) in list(self._pumps.items()):
            if wanted.get(backlog) != purpose:
                task.cancel()
                del self._pumps[backlog]
        for backlog in wanted.keys() - self._pumps.keys():
            assert leaf.above is not None
            parts = (self._store, self._streams, self._limits, self.call, self._moved)
            task = asyncio.create_task(Pump(backlog, leaf.above, *parts).run())
            self._pumps[backlog] = (wanted[backlog], task)
            self._tasks.add(task)
            task.add_done_callback(self._ended)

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
        if self._leaf is None:
            error: str | None = "this station has no uplink; start it with --uplink URL"
        elif (standing := self._leaf.standing).state != "up":
            error = f"the uplink is {standing.state}: {standing.error or 'no answer yet'}"
        else:
            error = next(iter(list(backlog.errors.values())), backlog.note)
        assert stream.uplink is not None
        return StreamUplink(stream.uplink, max(0, lag), missed, error and error[:_ERROR_CHARS])

    def _known(self, stream: Stream) -> Backlog | None:
        known = self._backlogs.get(stream.name)
        return known if known and known.stream.id == stream.id else None

    async def _meet(self, name: str) -> None:
        await self.sweep()
        if self._leaf and self._leaf.above and (backlog := self._backlogs.get(name)):
            with suppress(TimeoutError):
                async with asyncio.timeout(_MEET_SECONDS):
                    await backlog.met.wait()

    def _claimed(self, _: str | None, deleted: object) -> None:
        self.janitor.expect()
        if self._leaf and isinstance(deleted, Stream) and deleted.uplink == "forward":
            backlog = self._known(deleted) or Backlog(deleted, Position(), Position())
            shown, standing = self._shown(backlog, deleted), self._leaf.standing
            standing.missed += shown.missed + shown.lag
            standing.fail(
                f"the stream {deleted.name!r} was deleted at seq {deleted.last_seq}, with "
                f"{shown.lag} records that were not known to have been forwarded"
            )

    def _changed(self, name: str | None, _: object) -> None:
        if name in self._backlogs:
            self._moved()

    def _moved(self) -> None:
        self.janitor.expect(_REPORT_SECONDS)

    def _streams_changed(self) -> None:
        self._changes_above += 1
        self.janitor.expect()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a stream's pump failed, and starts again", exc_info=error)
            self._pumps = {each: pump for each, pump in self._pumps.items() if pump[1] is not task}
            self._moved()
