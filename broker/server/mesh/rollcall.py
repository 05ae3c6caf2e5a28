"""Stations that have routed events say so through the store, which reaches where NATS may not.

Without this, a subscription would never learn of a station that is cut off until its end.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from broker.server.store.base import Store
from station_protocol.errors import StationError

_CHANNEL = "roll call"


class RollCall:
    def __init__(
        self, station: str, store: Store, published: Callable[[], int], heard: Callable[[str], None]
    ) -> None:
        self._station = station
        self._store = store
        self._published = published
        self._told = 0
        self._task: asyncio.Task[None] | None = None
        store.listen(_CHANNEL, lambda other, _: heard(other) if other else None)

    def start(self, seconds: float) -> None:
        self._task = asyncio.create_task(self._keep_telling(seconds))

    async def close(self) -> None:
        task, self._task = self._task, None
        if task is not None:
            task.cancel()
            await asyncio.wait([task])
            await self._tell()

    async def _keep_telling(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            await self._tell()

    async def _tell(self) -> None:
        if (published := self._published()) != self._told:
            with suppress(StationError):  # The store reports its own trouble, and we try again.
                station = self._station
                await self._store.write(station, lambda tx: tx.announce(_CHANNEL, station))
                self._told = published
