"""What happens because time passes: lanes and rings lapse, and old entries are pruned.

Every station of a mesh does this. Each job looks again within its scope, so it is done once.
"""

import asyncio
import contextlib
import logging

from broker.rooms import admission, lanes, rings
from broker.rooms.runner import THE_STATION, Context, RuleRunner
from broker.store import schema
from broker.store.rooms import entries, rooms
from broker.store.rooms import lanes as lane_table
from broker.store.rooms import rings as ring_table
from station_protocol.errors import StationError

log = logging.getLogger("broker.rooms")

_AT_ONCE = 1000
_RETRY_MS = 1000
_LONGEST_SLEEP_MS = 60_000
_STEPPED = "clock_stepped"


class Janitor:
    def __init__(self, runner: RuleRunner, retention_seconds: float | None) -> None:
        self._runner = runner
        self._retention_ms = None if retention_seconds is None else int(retention_seconds * 1000)
        self._due: int | None = 0
        self._prune_at = 0
        self._sooner = asyncio.Event()
        self._saved_steps = 0

    async def start(self) -> None:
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
        if self._due is None or int(due or 0) < self._due:
            self._due = int(due or 0)
            self._sooner.set()

    async def run(self) -> None:
        """Until cancelled."""
        while True:
            self._sooner.clear()
            self.save_steps()
            left = None if self._due is None else self._due - self._runner.clock.steady()
            if left is None or left > 0:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(left and min(left, _LONGEST_SLEEP_MS) / 1000):
                        await self._sooner.wait()
                continue
            self._due = None
            try:
                await self.sweep()
            except Exception as error:
                if not isinstance(error, StationError):
                    log.exception("a sweep of rooms failed")
                self.expect(self._runner.clock.steady() + _RETRY_MS)

    async def sweep(self) -> None:
        """Do what is due. Cancelling leaves the rest for the next sweep."""
        runner = self._runner
        topics, due_rings = await runner.read(THE_STATION, _due)
        jobs = [runner.write(topic, THE_STATION, _lapse_lanes, topic) for topic in topics]
        jobs += [runner.write(ring.topic, THE_STATION, rings.expire, ring.id) for ring in due_rings]
        await asyncio.gather(*jobs)
        if self._retention_ms is not None:
            await self._prune(self._retention_ms)
        for due in await runner.read(THE_STATION, _next_deadlines):
            if due is not None:
                self.expect(due)

    async def _prune(self, retention_ms: int) -> None:
        runner, now = self._runner, self._runner.clock.steady()
        if now >= self._prune_at:
            since = runner.clock.now() - retention_ms
            topics = await runner.store.read(lambda tx: rooms.with_entries_before(tx, since))
            more = [
                await runner.write(topic, THE_STATION, _prune, topic, since) for topic in topics
            ]
            # A long backlog goes in steps, between which lanes still lapse on time.
            pause = min(max(retention_ms // 10, 100), _LONGEST_SLEEP_MS)
            self._prune_at = now if any(more) else now + pause
        self.expect(self._prune_at)


def _due(ctx: Context) -> tuple[set[str], list[rings.Record]]:
    tx, now = ctx.tx, ctx.clock.steady()
    return lane_table.topics_due(tx, now, _AT_ONCE), ring_table.due(tx, now, _AT_ONCE)


def _next_deadlines(ctx: Context) -> list[int | None]:
    return [lane_table.next_expiry(ctx.tx), ring_table.next_due(ctx.tx)]


def _lapse_lanes(ctx: Context, topic: str) -> None:
    lanes.lapse(ctx, admission.existing(ctx, topic))


def _prune(ctx: Context, topic: str, stored_since: int) -> bool:
    """Whether there may be more to prune."""
    room_log = admission.existing(ctx, topic)
    room = room_log.room
    first = entries.first_to_keep(ctx.tx, room, stored_since, _AT_ONCE)
    dropped = first - room.first_seq
    entries.prune(ctx.tx, room.id, first)
    room.first_seq = first
    room_log.changed()
    return dropped == _AT_ONCE
