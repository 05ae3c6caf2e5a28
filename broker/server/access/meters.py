"""Holds each key to its bounds, which may change while its clients are connected."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from pathlib import Path
from typing import Any

from broker.server.access import keys
from broker.server.access.allowances import Now, Rate, Space
from broker.server.core.caller import Caller
from broker.server.rooms.artifacts.artifacts import Artifacts
from broker.server.store.base import Store
from station_protocol.errors import StationError
from station_protocol.frames import Topics
from station_protocol.grants import Bounds
from station_protocol.limits import Limits
from station_protocol.operations.base import Operation, R
from station_protocol.runs import Run

_REPEATS = 4096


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

    async def call(self, op: Operation[R], begin: Callable[[], Awaitable[R]]) -> R:
        """A repeat is free: a client that lost an answer must not hear of a refusal."""
        cost = op.cost()
        if cost is None or cost.repeat in self._paid:
            return await begin()
        repeat, size = cost.repeat, cost.stored_bytes
        if rate := self._events if cost.rate == "events" else self._sends:
            rate.take(cost.units)
        if (space := self.space) is not None:
            await space.reserve(size)
        if repeat is not None:
            self._paid[repeat] = None
            if len(self._paid) > _REPEATS:
                self._paid.popitem(last=False)
        try:
            return await begin()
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
        store.listen(keys.BOUNDS, self._heard)

    def of(self, caller: Caller) -> Meter:
        if caller.key_id not in self._meters:
            self._set_bounds(caller.key_id, caller.bounds or Bounds())
        return self._meters[caller.key_id]

    def _heard(self, subject: str | None, _local: object) -> None:
        if subject is None:  # Announcements may have been missed.
            self._reload()
        else:
            key_id, _, stored = subject.partition(" ")
            self._set_bounds(key_id, keys.decode_bounds(stored))

    def _reload(self) -> None:
        def loaded(reading: asyncio.Future[dict[str, Bounds]]) -> None:
            if not (reading.cancelled() or reading.exception()):
                for key_id, bounds in reading.result().items():
                    self._set_bounds(key_id, bounds)

        asyncio.ensure_future(self.store.read(keys.all_bounds)).add_done_callback(loaded)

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
