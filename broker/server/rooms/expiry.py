"""Lanes and rings lapse, and old entries and artifacts go."""

import asyncio

from broker.server.core.janitor import Janitor
from broker.server.rooms import erasing
from broker.server.rooms.artifacts import files
from broker.server.rooms.artifacts.sql import files as file_table
from broker.server.rooms.log.log import Log
from broker.server.rooms.log.sql import entries
from broker.server.rooms.membership.sql import rooms
from broker.server.rooms.presence import rings
from broker.server.rooms.presence.sql import rings as ring_table
from broker.server.rooms.runner import THE_STATION, Context, RuleRunner
from broker.server.rooms.work import lanes
from broker.server.store import schema

_AT_ONCE = 1000
_LONGEST_SLEEP_MS = 60_000
_SPARE_BYTES = 16 * 2**20
_STEPPED = "clock_stepped"


class Expiry:
    def __init__(self, runner: RuleRunner, eraser: erasing.Erasing) -> None:
        retention_seconds = runner.settings.retention_seconds
        self._runner = runner
        self._retention_ms = None if retention_seconds is None else int(retention_seconds * 1000)
        self.janitor = Janitor(self.sweep)
        self._erasing = eraser
        self._pruned_at: int | None = None
        self._saved_steps = 0

    async def load_steps(self) -> None:
        """The stations of a shared store have a clock each, so none saves its steps there."""
        store = self._runner.store
        if not store.shared:
            self._saved_steps = int(await store.read(lambda tx: schema.get_meta(tx, _STEPPED)) or 0)
            self._runner.clock.carry_on(self._saved_steps)

    def save_steps(self) -> None:
        """So that stored deadlines mean the same after a restart."""
        runner, stepped = self._runner, self._runner.clock.stepped()
        if stepped != self._saved_steps and not runner.store.shared:
            self._saved_steps = stepped
            runner.in_background(
                runner.store.write(_STEPPED, lambda tx: schema.set_meta(tx, _STEPPED, str(stepped)))
            )

    def expect(self, due: str | int | None, _local: object = None) -> None:
        """Something lapses at that time, or with None at an unknown one."""
        self.save_steps()
        left = int(due or 0) - self._runner.clock.steady()
        self.janitor.expect(min(left, _LONGEST_SLEEP_MS) / 1000)

    async def sweep(self) -> None:
        """Do what is due. Cancelling leaves the rest for the next sweep."""
        runner = self._runner
        topics, due_rings = await runner.read(THE_STATION, _due)
        jobs = [runner.write(topic, THE_STATION, _lapse_lanes, topic) for topic in topics]
        jobs += [runner.write(ring.topic, THE_STATION, rings.expire, ring.id) for ring in due_rings]
        await asyncio.gather(*jobs)
        await self._prune()
        unerased, collect_at = await runner.store.read(
            lambda tx: (erasing.has_work(tx), file_table.next_due(tx))
        )
        if collect_at is not None and collect_at <= runner.clock.steady():
            await self._erasing.collect_artifacts()
        if unerased:
            runner.in_background(self._erasing.finish())  # Lanes still lapse on time meanwhile.
        for due in await runner.read(THE_STATION, _next_deadlines):
            if due is not None:
                self.expect(due)

    async def _prune(self) -> None:
        runner, now, default = self._runner, self._runner.clock.steady(), self._retention_ms
        ages = [age for age in (default, await runner.store.read(rooms.shortest_retention)) if age]
        if not ages:
            return
        pause = min(max(min(ages) // 10, 100), _LONGEST_SLEEP_MS)
        if self._pruned_at is None or now >= self._pruned_at + pause:
            wall = runner.clock.now()
            topics = await runner.store.read(lambda tx: rooms.past_retention(tx, wall, default))
            more = [await runner.write(each, THE_STATION, _prune, each, default) for each in topics]
            # A long backlog goes in steps, between which lanes still lapse on time.
            self._pruned_at = None if any(more) else now
            if topics and not any(more):
                await runner.store.shrink(_SPARE_BYTES)
        self.expect(now if self._pruned_at is None else self._pruned_at + pause)


def _due(ctx: Context) -> tuple[set[str], list[rings.Record]]:
    tx, now = ctx.tx, ctx.clock.steady()
    return lanes.topics_due(tx, now, _AT_ONCE), ring_table.due(tx, now, _AT_ONCE)


def _next_deadlines(ctx: Context) -> list[int | None]:
    return [
        lanes.next_expiry(ctx.tx),
        ring_table.next_due(ctx.tx),
        file_table.next_due(ctx.tx),
    ]


def _lapse_lanes(ctx: Context, topic: str) -> None:
    if room_log := Log.find(ctx, topic):
        lanes.lapse(ctx, room_log)


def _prune(ctx: Context, topic: str, default_ms: int | None) -> bool:
    """Whether there may be more to prune."""
    room_log = Log.find(ctx, topic)
    if room_log is None or (age := room_log.room.retention_ms or default_ms) is None:
        return False
    room, stored_since = room_log.room, ctx.now - age
    first = entries.first_to_keep(ctx.tx, room, stored_since, _AT_ONCE)
    dropped = first - room.first_seq
    files.pruned(ctx, room.id, first - 1)
    entries.prune(ctx.tx, room.id, first)
    room.first_seq = first
    room_log.changed()
    return dropped == _AT_ONCE
