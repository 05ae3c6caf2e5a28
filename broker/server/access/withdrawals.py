"""Ends what a caller holds open once it loses its access, at every station of a mesh."""

from collections.abc import Callable, Collection
from contextlib import suppress

from broker.server.access import audit, keys, names, rotation
from broker.server.core.caller import Caller
from broker.server.core.janitor import Janitor
from broker.server.store.base import Store, Transaction
from station_protocol.errors import StationError

ACCESS = "access"
"""Both the scope of each write to keys and names, and the channel for the ids of those ended."""
RESCHEDULE = "reschedule"
"""Announced when a key or a secret gets an end."""

Evict = Callable[[Callable[[Caller], str | None]], None]
"""Gets a function that says why a caller is out, if it is."""

_LONGEST_SLEEP = 600
"""The wall clock may be set meanwhile."""


class Withdrawals:
    def __init__(self, store: Store, evict: Evict, now: Callable[[], int]) -> None:
        self.count = 0
        self._store = store
        self._evict = evict
        self._now = now
        self._janitor = Janitor(self.sweep)
        store.listen(ACCESS, self._heard)

    async def start(self) -> None:
        now = self._now()
        due = await self._store.read(lambda tx: rotation.next_end(tx, now))
        self._janitor.start(_seconds_until(due, now))

    async def close(self) -> None:
        await self._janitor.close()

    async def sweep(self) -> float:
        """End now all that the store says is out. Returns in how many seconds to look again."""
        now = self._now()

        def look(tx: Transaction) -> tuple[set[str], tuple[set[str], set[str]], int | None]:
            revoked = keys.revoked_ids(tx) | names.released_ids(tx)
            return revoked, rotation.ended(tx, now), rotation.next_end(tx, now)

        revoked, ended, due = await self._store.read(look)
        self._end(revoked, *ended)
        with suppress(StationError):
            for file in self._store.files:
                if await file.read(audit.is_overfull):
                    await file.write(ACCESS, audit.trim)
        return _seconds_until(due, self._now())

    def _heard(self, subject: str | None, local: object) -> None:
        if subject is None or subject == RESCHEDULE:
            self._janitor.expect()
        else:
            self._end(subject.split())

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


def _seconds_until(due: int | None, now: int) -> float:
    return _LONGEST_SLEEP if due is None else min((due - now) / 1000, _LONGEST_SLEEP)
