"""Holds each key that has bounds to them. A key with none has no meter, and pays nothing."""

import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from pathlib import Path
from typing import Any

from broker.rooms.artifacts import Artifacts
from broker.rooms.caller import Caller
from broker.rooms.dispatch import topic_of
from broker.station.access.allowances import Now, Rate, Space
from broker.store.base import Store
from station_protocol.errors import StationError
from station_protocol.frames import Topics
from station_protocol.framing import pack
from station_protocol.grants import Bounds
from station_protocol.limits import Limits
from station_protocol.operations.base import Operation, R
from station_protocol.operations.rooms import OpenRoom, RoomsOperation
from station_protocol.operations.streams import Append
from station_protocol.runs import Run, declared_count

_REPEATS = 4096
_ENVELOPE_BYTES = 400


class Meter:
    def __init__(self, meters: "Meters", key_id: str, bounds: Bounds) -> None:
        now = meters.now
        events, sends, size = bounds.events_per_second, bounds.sends_per_second, bounds.stored_bytes
        self.space = None if size is None else Space(size, key_id, meters.store, now)
        self._events = None if events is None else Rate(events, "events", now)
        self._sends = None if sends is None else Rate(sends, "sends", now)
        self._is_stored = meters.is_stored
        self._paid: OrderedDict[Hashable, None] = OrderedDict()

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
        cost = self._cost(op)
        if cost is None or cost[0] in self._paid:
            return await begin()
        repeat, rate, count, size = cost
        if rate is not None:
            rate.take(count)
        if self.space is not None:
            await self.space.reserve(size)
        if repeat is not None:
            self._paid[repeat] = None
            if len(self._paid) > _REPEATS:
                self._paid.popitem(last=False)
        try:
            return await begin()
        finally:
            if self.space is not None:
                self.space.settle(size)

    def _cost(self, op: Operation[Any]) -> tuple[Hashable, Rate | None, int, int] | None:
        """What tells its repeats, the rate that it counts against and how much, and its bytes."""
        repeat: Hashable
        if isinstance(op, Append):
            payloads = [batch.payloads for batch in op.batches]
            repeat = op.writer and (op.stream, op.writer, op.number)
            return repeat, self._events, sum(map(declared_count, payloads)), sum(map(len, payloads))
        if isinstance(op, RoomsOperation) and op.id_field and not isinstance(op, OpenRoom):
            repeat = (own_id := getattr(op, op.id_field)) and (topic_of(op), own_id)
            return repeat, self._sends, 1, len(pack(op)) + _ENVELOPE_BYTES
        return None

    def _charge_space(self, run: Run) -> None:
        if self.space is not None and run.reply_to is None and self._is_stored(run.topics):
            self.space.reserve_now(len(run.payloads))
            self.space.settle(len(run.payloads))


class Meters:
    """`is_stored(topics)` says whether a stream keeps what is published there."""

    def __init__(
        self, store: Store, is_stored: Callable[[Topics], bool], now: Now = time.monotonic
    ) -> None:
        self.store, self.is_stored, self.now = store, is_stored, now
        self._meters: dict[str, Meter] = {}

    def of(self, caller: Caller) -> Meter | None:
        if caller.bounds is None:
            return None
        if caller.key_id not in self._meters:
            self._meters[caller.key_id] = Meter(self, caller.key_id, caller.bounds)
        return self._meters[caller.key_id]


class MeteredArtifacts(Artifacts):
    def __init__(self, meters: Meters, limits: Limits, spool_dir: Path) -> None:
        super().__init__(meters.store, limits, spool_dir)
        self._meters = meters

    async def put(self, caller: Caller, chunks: AsyncIterator[bytes], **options: Any) -> str:
        meter = self._meters.of(caller)
        if meter is None or (space := meter.space) is None:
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
