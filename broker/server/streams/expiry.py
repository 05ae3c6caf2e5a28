"""Records expire, and the disk gets its space back."""

from collections.abc import Callable
from functools import partial

from broker.server.store.base import Store, Transaction
from broker.server.streams import managing
from broker.server.streams.context import scope_of
from broker.server.streams.sql import catalog, repeats
from station_protocol.limits import MIB

SWEEP_SECONDS = 1
RECEIPT_MS = 3_600_000
"""Far longer than a client goes on repeating a call."""
_RECEIPT_SWEEP_MS = 60_000
SPARE_BYTES = 16 * MIB
"""A stream at its limit fills what it frees, so this much free space stays in the store's file."""


class Expiry:
    def __init__(self, store: Store, now: Callable[[], int]) -> None:
        self._store, self._now = store, now
        self._receipts_due = now() + _RECEIPT_SWEEP_MS

    async def sweep(self) -> float:
        """Do what is due. Cancelling leaves the rest for the next sweep."""
        store, now = self._store, self._now()

        def due(tx: Transaction) -> tuple[list[str], list[int]]:
            return catalog.past_retention(tx, now), catalog.marked_deleted(tx)

        overdue, deleted = await store.read(due)
        for name in overdue:
            step = partial(managing.apply_retention, name=name, now=now)
            while await store.write(scope_of(name), step):
                pass
        for stream in deleted:
            await self.clear(stream)
        if overdue or deleted:
            await store.shrink(SPARE_BYTES)
        if now >= self._receipts_due:
            self._receipts_due = now + _RECEIPT_SWEEP_MS
            forget = partial(repeats.remove_receipts_before, time=now - RECEIPT_MS)
            await store.write("stream receipts", forget)
        return SWEEP_SECONDS

    async def clear(self, stream: int) -> None:
        """Remove what a deleted stream held."""
        step = partial(managing.clear_deleted, stream=stream)
        while await self._store.write(f"deleted stream {stream}", step):
            pass
