"""Lanes and rings lapse, and old entries and artifacts go."""

import asyncio

from broker.server.core.janitor import Janitor
from broker.server.rooms import erasing
from broker.server.rooms.artifacts import files
from broker.server.rooms.log import entries
from broker.server.rooms.log.log import Log
from broker.server.rooms.presence import rings
from broker.server.rooms.runner import THE_STATION, Context, RuleRunner
from broker.server.rooms.work import lanes
from broker.server.store import schema
from station_protocol.operations.work import Lane

_AT_ONCE = 1000
_LONGEST_SLEEP_MS = 60_000
_SPARE_BYTES = 16 * 2**20
_STEPPED = "clock_stepped"

_DUE_LANES = "SELECT body FROM lanes WHERE expires_at <= ? LIMIT ?"
_DUE_RINGS = "due_at <= ? LIMIT ?"
_NEXT_ARTIFACT = "SELECT MIN(due_at) FROM artifact_puts WHERE due_at IS NOT NULL"
_NEXT_DEADLINES = f"""SELECT MIN(expires_at) FROM lanes WHERE expires_at IS NOT NULL
    UNION ALL SELECT MIN(due_at) FROM rings UNION ALL {_NEXT_ARTIFACT}"""
_SHORTEST_RETENTION = "SELECT MIN(retention_ms) FROM rooms WHERE retention_ms IS NOT NULL"
_PAST_RETENTION = """SELECT topic FROM rooms WHERE ? - COALESCE(retention_ms, CAST(? AS BIGINT)) >
    (SELECT stored_at FROM entries WHERE room = rooms.id AND seq = rooms.first_seq)"""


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
            runner.background.start(
                runner.store.write(_STEPPED, lambda tx: schema.set_meta(tx, _STEPPED, str(stepped)))
            )

    def expect(self, due: str | int | None, _local: object = None) -> None:
        """Something lapses at that time, or with None at an unknown one."""
        self.save_steps()
        left = int(due or 0) - self._runner.clock.steady()
        self.janitor.expect(min(left, _LONGEST_SLEEP_MS) / 1000)

    async def sweep(self) -> None:
        """Do what is due. Cancelling leaves the rest for the next sweep."""
        runner, store = self._runner, self._runner.store
        due = (runner.clock.steady(), _AT_ONCE)
        due_lanes, due_rings = await store.read(
            lambda tx: (tx.bodies(Lane, _DUE_LANES, *due), rings.where(tx, _DUE_RINGS, *due))
        )
        topics = {lane.room_topic for lane in due_lanes}
        jobs = [runner.write(topic, THE_STATION, _lapse_lanes, topic) for topic in topics]
        jobs += [runner.write(ring.topic, THE_STATION, rings.expire, ring.id) for ring in due_rings]
        await asyncio.gather(*jobs)
        await self._prune()
        unerased, collect_at = await store.read(
            lambda tx: (any(erasing.left_to_do(tx)), tx.value(_NEXT_ARTIFACT))
        )
        if collect_at is not None and collect_at <= runner.clock.steady():
            await self._erasing.collect_artifacts()
        if unerased:
            runner.background.start(self._erasing.finish())  # Lanes still lapse on time meanwhile.
        for deadline in await store.read(lambda tx: tx.column(_NEXT_DEADLINES)):
            if deadline is not None:
                self.expect(deadline)

    async def _prune(self) -> None:
        runner, now, default = self._runner, self._runner.clock.steady(), self._retention_ms
        shortest = await runner.store.read(lambda tx: tx.value(_SHORTEST_RETENTION))
        if not (ages := [age for age in (default, shortest) if age]):
            return
        pause = min(max(min(ages) // 10, 100), _LONGEST_SLEEP_MS)
        if self._pruned_at is None or now >= self._pruned_at + pause:
            wall = runner.clock.now()
            topics = await runner.store.read(lambda tx: tx.column(_PAST_RETENTION, wall, default))
            more = [await runner.write(each, THE_STATION, _prune, each, default) for each in topics]
            # A long backlog goes in steps, between which lanes still lapse on time.
            self._pruned_at = None if any(more) else now
            if topics and not any(more):
                await runner.store.shrink(_SPARE_BYTES)
        self.expect(now if self._pruned_at is None else self._pruned_at + pause)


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
