"""Holds each key to its bounds, which may change while its clients are connected."""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from pathlib import Path
from typing import Any, cast

from broker.server.access import keys
from broker.server.core.caller import Caller
from broker.server.core.janitor import Background
from broker.server.rooms.artifacts.artifacts import Artifacts
from broker.server.rooms.log.tallies import sender_key
from broker.server.store.base import Store, Transaction
from station_protocol.errors import StationError, TooLarge, TooMany
from station_protocol.frames import Topics
from station_protocol.grants import Bounds
from station_protocol.limits import Limits
from station_protocol.operations.base import Operation, R
from station_protocol.operations.groups import Settle
from station_protocol.runs import Run

_OF_KEY = "SELECT id FROM participants WHERE key_id = ?"
_IN_STREAMS = """SELECT sender, SUM(size) FROM stream_runs GROUP BY sender
    UNION ALL SELECT sender, SUM(size) FROM stream_copies GROUP BY sender
    UNION ALL SELECT worker, SUM(COALESCE(LENGTH(result), 0) + COALESCE(LENGTH(progress), 0))
    FROM queue_tickets GROUP BY worker"""
Now = Callable[[], float]

_STALE_SECONDS = 60
_REST_FACTOR = 10
"""A key that keeps hitting its bound may have the store spend a tenth of its time measuring."""
_QUICK_SECONDS = 0.05
_REPEATS = 4096


async def stored_bytes(store: Store, key_id: str) -> int:
    """It scans, because an index or a running total would cost the keys that have no bound."""
    own, in_rooms = await store.read(lambda tx: _in_rooms(tx, key_id))
    by_sender = await store.streams.read(lambda tx: tx.all(_IN_STREAMS))
    return in_rooms + sum(int(size) for sender, size in by_sender if sender in own)


def _in_rooms(tx: Transaction, key_id: str) -> tuple[set[str], int]:
    """The key's participants, and the size of their artifacts and entries."""
    puts = f"SELECT artifact FROM artifact_puts WHERE participant IN ({_OF_KEY})"
    sizes = tx.column(f"SELECT SUM(size) FROM artifacts WHERE id IN ({puts})", key_id)
    senders: dict[int, list[int]] = defaultdict(list)
    sql = f"SELECT room, participant FROM members WHERE participant IN ({_OF_KEY})"
    for room, participant in tx.all(sql, key_id):
        senders[room].append(sender_key(room, participant))
    sql = "SELECT SUM(LENGTH(body)) FROM entries WHERE room = ? AND sender_key IN"
    for room, in_room in senders.items():
        sizes += [size for (size,) in tx.among(sql, room, values=in_room)]
    return set(tx.column(_OF_KEY, key_id)), sum(int(size or 0) for size in sizes)


class Rate:
    """A token bucket that holds one second's worth."""

    def __init__(self, per_second: int, noun: str, now: Now) -> None:
        self._per_second = per_second
        self._noun = noun
        self._now = now
        self._tokens, self._at = float(per_second), now()

    def take_up_to(self, count: int) -> int:
        taken = min(count, self._refill())
        self._tokens -= taken
        return taken

    def take(self, count: int) -> None:
        if count > self._refill():
            raise self.refusal(count)
        self._tokens -= count

    def refusal(self, count: int = 1) -> TooMany:
        cure = "slow down" if count <= self._per_second else f"{count} at once can never pass"
        return TooMany(
            f"this key is bound to {self._per_second} {self._noun} a second "
            f"(--max-{self._noun}); {cure}",
            bound=f"{self._noun}_per_second",
            limit=self._per_second,
        )

    def _refill(self) -> int:
        now = self._now()
        self._tokens = min(self._per_second, self._tokens + (now - self._at) * self._per_second)
        self._at = now
        return int(self._tokens)


class Space:
    """Adds each write to the last measurement, and measures again before it refuses one."""

    def __init__(self, limit: int, key_id: str, store: Store, now: Now) -> None:
        self._limit = limit
        self._key_id = key_id
        self._store = store
        self._now = now
        self._stored = self._reserved = 0
        self._measured_at = self._rested_at = -float("inf")
        self._turn = asyncio.Lock()
        self._measuring = Background()

    async def reserve(self, size: int) -> None:
        """Callers get through in the order in which they came. Follow it with `settle`."""
        async with self._turn:
            if self._wants_measuring(size):
                await self._measure()
            self._take(size)

    def reserve_now(self, size: int) -> None:
        """For a caller that cannot wait. It goes by the last measurement, and starts the next."""
        if self._wants_measuring(size) and not self._measuring:
            self._measuring.start(self.reserve(0))
        self._take(size)

    def settle(self, size: int) -> None:
        """The write has ended. If it stored nothing, the next measurement shows that."""
        self._reserved -= size
        self._stored += size

    def _fits(self, size: int) -> bool:
        return self._stored + self._reserved + size <= self._limit

    def _wants_measuring(self, size: int) -> bool:
        now = self._now()
        stale = now - self._measured_at > _STALE_SECONDS
        return now >= self._rested_at and (stale or not self._fits(max(size, 1)))

    def _take(self, size: int) -> None:
        if not self._fits(size):
            raise TooLarge(
                f"this key is bound to {self._limit} stored bytes (--max-stored), and has "
                f"{self._stored + self._reserved}; remove some of what it stored",
                bound="stored_bytes",
                limit=self._limit,
            )
        self._reserved += size

    async def _measure(self) -> None:
        began, before = self._now(), self._stored
        found = await stored_bytes(self._store, self._key_id)
        self._stored += found - before  # What was settled meanwhile may not be in the snapshot.
        self._measured_at = now = self._now()
        took = now - began
        self._rested_at = now + (_REST_FACTOR * took if took > _QUICK_SECONDS else 0)


class Meter:
    """It is false while its key has no bound, so that such a key's calls can skip it."""

    def __init__(self, meters: "Meters", key_id: str, bounds: Bounds) -> None:
        self._meters, self._key_id = meters, key_id
        self._paid: OrderedDict[Hashable, None] = OrderedDict()
        self.set_bounds(bounds)

    def __bool__(self) -> bool:
        return self.is_bounded

    def set_bounds(self, bounds: Bounds) -> None:
        store, now = self._meters.store, self._meters.now
        self.bounds, self.is_bounded = bounds, bounds != Bounds()
        events, sends, size = bounds.events_per_second, bounds.sends_per_second, bounds.stored_bytes
        self.space = None if size is None else Space(size, self._key_id, store, now)
        self._events = None if events is None else Rate(events, "events", now)
        self._sends = None if sends is None else Rate(sends, "sends", now)

    def charge(self, run: Run) -> None:
        """For a publish or a request that passes whole or not at all."""
        if self._events is not None:
            self._events.take(run.count)
        self._charge_space(run)

    def cut(self, run: Run) -> tuple[Run | None, StationError | None]:
        """The first events of a run, as many as may pass, and why the rest may not."""
        passed: Run | None = run
        refusal: StationError | None = None
        if self._events is not None and (count := self._events.take_up_to(run.count)) < run.count:
            passed = run.parts([range(count)])[0] if count else None
            refusal = self._events.refusal()
        try:
            if passed is not None:
                self._charge_space(passed)
        except StationError as full:
            passed, refusal = None, full
        if refusal is not None:
            refusal.details["count"] = run.count - (passed.count if passed else 0)
        return passed, refusal

    async def call(self, op: Operation[R], begin: Callable[[Operation[R]], Awaitable[R]]) -> R:
        """A repeat is free: a client that lost an answer must not hear of a refusal."""
        cost = op.cost()
        if cost is None or cost.repeat in self._paid:
            return await begin(op)
        repeat, size = cost.repeat, cost.stored_bytes
        if rate := self._events if cost.rate == "events" else self._sends:
            rate.take(cost.units)
        if (space := self.space) is not None:
            try:
                await space.reserve(size)
            except TooLarge as full:
                if not isinstance(op, Settle):
                    raise
                return await begin(cast(Operation[R], op.without_values(full)))
        if repeat is not None:
            self._paid[repeat] = None
            if len(self._paid) > _REPEATS:
                self._paid.popitem(last=False)
        try:
            return await begin(op)
        finally:
            if space is not None:
                space.settle(size)

    def _charge_space(self, run: Run) -> None:
        if self.space is not None and run.reply_to is None and self._meters.is_stored(run.topics):
            self.space.reserve_now(len(run.payloads))
            self.space.settle(len(run.payloads))


class Meters:
    """`is_stored(topics)` says whether a stream keeps what is published there."""

    def __init__(
        self, store: Store, is_stored: Callable[[Topics], bool], now: Now = time.monotonic
    ) -> None:
        self.store, self.is_stored, self.now = store, is_stored, now
        self._meters: dict[str, Meter] = {}
        self._reloading = Background()
        store.listen(keys.BOUNDS, self._heard)

    def of(self, caller: Caller) -> Meter:
        if caller.key_id not in self._meters:
            self._set_bounds(caller.key_id, caller.bounds or Bounds())
        return self._meters[caller.key_id]

    def _heard(self, subject: str | None, _local: object) -> None:
        if subject is None:  # Announcements may have been missed.
            self._reloading.start(self._reload())
        else:
            key_id, _, stored = subject.partition(" ")
            self._set_bounds(key_id, keys.decode_bounds(stored))

    async def _reload(self) -> None:
        sql = "SELECT id, bounds FROM access_keys WHERE revoked_at IS NULL"
        for key_id, stored in await self.store.read(lambda tx: tx.all(sql)):
            self._set_bounds(key_id, keys.decode_bounds(stored))

    def _set_bounds(self, key_id: str, bounds: Bounds) -> None:
        if key_id not in self._meters:
            self._meters[key_id] = Meter(self, key_id, bounds)
        elif self._meters[key_id].bounds != bounds:
            self._meters[key_id].set_bounds(bounds)


class MeteredArtifacts(Artifacts):
    def __init__(self, meters: Meters, limits: Limits, spool_dir: Path) -> None:
        super().__init__(meters.store, limits, spool_dir)
        self._meters = meters

    async def put(self, caller: Caller, chunks: AsyncIterator[bytes], **options: Any) -> str:
        if (space := self._meters.of(caller).space) is None:
            return await super().put(caller, chunks, **options)
        reserved = 0

        async def reserve(total: int) -> None:
            nonlocal reserved
            if total > reserved:
                await space.reserve(total - reserved)
                reserved = total

        async def counted() -> AsyncIterator[bytes]:
            await reserve(options.get("size") or 0)
            total = 0
            async for chunk in chunks:
                await reserve(total := total + len(chunk))
                yield chunk

        try:
            return await super().put(caller, counted(), **options)
        finally:
            space.settle(reserved)
