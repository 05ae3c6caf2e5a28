"""Ends what a caller holds open once it loses its access, at every station of a mesh."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

from broker.server.access import audit, keys, names, rotation
from broker.server.core.caller import Caller
from broker.server.store.base import Store, Transaction
from station_protocol.errors import StationError

ACCESS = "access"
"""Both the scope of each write to keys and names, and the channel for the ids of those ended."""
RESCHEDULE = "reschedule"
"""Announced when a key or a secret gets an end."""

Evict = Callable[[Callable[[Caller], str | None]], None]
"""Gets a function that says why a caller is out, if it is."""

_RETRY_SECONDS = 0.5
_LONGEST_SLEEP = 600
"""The wall clock may be set meanwhile."""


class Withdrawals:
    def __init__(self, store: Store, evict: Evict, now: Callable[[], int]) -> None:
        self.count = 0
        self._store = store
        self._evict = evict
        self._now = now
        self._wake = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        store.listen(ACCESS, self._heard)

    async def start(self) -> None:
        now = self._now()
        due = await self._store.read(lambda tx: rotation.next_end(tx, now))
        self._task = asyncio.create_task(self._run(due))

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def sweep(self) -> int | None:
        """End now all that the store says is out. Returns when the next end is due."""
        now = self._now()

        def look(tx: Transaction) -> tuple[set[str], tuple[set[str], set[str]], int | None]:
            revoked = keys.revoked_ids(tx) | names.released_ids(tx)
            return revoked, rotation.ended(tx, now), rotation.next_end(tx, now)

        revoked, ended, due = await self._store.read(look)
        self._end(revoked, *ended)
        return due

    def _heard(self, subject: str | None, local: object) -> None:
        if subject is None or subject == RESCHEDULE:
            self._wake.set()
        else:
            self._end(subject.split())

    async def _run(self, due: int | None) -> None:
        while True:
            left = _LONGEST_SLEEP if due is None else (due - self._now()) / 1000
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, _LONGEST_SLEEP)):
                    await self._wake.wait()
            self._wake.clear()
            try:
                due = await self.sweep()
            except StationError:
                due = keys.after(self._now(), _RETRY_SECONDS)
            else:
                with suppress(StationError):
                    await self._trim_audit()

    async def _trim_audit(self) -> None:
        if await self._store.read(audit.is_overfull):
            await self._store.write(ACCESS, audit.trim)

    def _end(
        self, revoked: Collection[str], expired: Collection[str] = (), rotated: Collection[str] = ()
    ) -> None:
        def why(caller: Caller) -> str | None:
            if caller.key_id in revoked or caller.author.id in revoked:
                return "this key was revoked, or this name released; ask the owner"
            if caller.key_id in expired:
                return "this key has expired; ask the owner to renew it"
            if caller.secret_id in rotated:
                return "this key was rotated, and the grace of this secret is over; use the new URL"
            return None

        self.count += 1
        self._evict(why)
