"""Who is connected, and ending what a caller holds open once it loses its access."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace

from broker.server.access import audit
from broker.server.core.caller import Caller
from broker.server.core.janitor import Janitor
from broker.server.store.base import Store, Transaction
from station_protocol.errors import StationError, TooMany, Unauthorized

ACCESS = "access"
"""Both the scope of each write to keys and names, and the channel for the ids of those ended."""
RESCHEDULE = "reschedule"
"""Announced when a key or a secret gets an end."""

Evict = Callable[[Callable[[Caller], str | None]], None]
"""Gets a function that says why a caller is out, if it is."""

_LONGEST_SLEEP = 600
"""The wall clock may be set meanwhile."""
_LINKS_PER_NODE = 3
"""Its own, the one on which it holds jobs, and that of its standby."""
End = Callable[[StationError], None]

_REVOKED = "this key was revoked, or this name released; ask the owner"
_ENDED = {
    "this key was rotated, and the grace of this secret is over; use the new URL": """
        SELECT digest, ends_at FROM key_secrets UNION ALL
        SELECT s.digest, k.ends_at FROM sign_ins s JOIN key_secrets k ON k.digest = s.secret""",
    "this key has expired; ask the owner to renew it": "SELECT id, expires_at FROM access_keys",
    _REVOKED: """SELECT id, 0 FROM access_keys WHERE revoked_at IS NOT NULL
        UNION ALL SELECT id, 0 FROM participants WHERE folded IS NULL""",
}
"""For each reason, the keys, participants or secrets that it may end, and when. The last wins."""


class Withdrawals:
    def __init__(self, store: Store, evict: Evict, now: Callable[[], int]) -> None:
        self.count = 0
        self._store = store
        self._evict = evict
        self._now = now
        self._janitor = Janitor(self.sweep)
        store.listen(ACCESS, self._heard)

    async def start(self) -> None:
        self._janitor.start(self._until_next(await self._store.read(_ends), self._now()))

    async def close(self) -> None:
        await self._janitor.close()

    async def sweep(self) -> float:
        """End now all that the store says is out. Returns in how many seconds to look again."""
        now, ends = self._now(), await self._store.read(_ends)
        self._end({each: why for each, at, why in ends if at <= now})
        with suppress(StationError):
            for file in self._store.files:
                if await file.read(audit.overfull):
                    await file.write(ACCESS, audit.trim)
        return self._until_next(ends, now)

    def _heard(self, subject: str | None, local: object) -> None:
        if subject is None or subject == RESCHEDULE:
            self._janitor.expect()
        else:
            self._end(dict.fromkeys(subject.split(), _REVOKED))

    def _end(self, out: dict[str | None, str]) -> None:
        self.count += 1
        self._evict(lambda c: out.get(c.author.id) or out.get(c.key_id) or out.get(c.secret_id))

    def _until_next(self, ends: list[tuple[str, int, str]], after: int) -> float:
        now = self._now()
        return min([_LONGEST_SLEEP, *((at - now) / 1000 for _, at, _ in ends if at > after)])


def _ends(tx: Transaction) -> list[tuple[str, int, str]]:
    rows = ((each, at, why) for why, sql in _ENDED.items() for each, at in tx.all(sql))
    return [row for row in rows if row[1] is not None]


class CallerRegistry:
    def __init__(self) -> None:
        self._callers: dict[object, tuple[Caller, End]] = {}
        self._connections: defaultdict[str, Counter[object]] = defaultdict(Counter)
        """For each key, how many links or requests each of its connections has."""

    @contextmanager
    def admitted(self, caller: Caller, end: End) -> Iterator[None]:
        """For a connection or a request. Within this, `end(error)` is called if it loses access.

        It refuses one that would take the key past its bound on connections.
        """
        self.check_connections(caller)
        own, connection = self._connections[caller.key_id], self._connection_of(caller)
        own[connection] += 1
        try:
            with self._watched(caller, end):
                yield
        finally:
            own[connection] -= 1
            if not own[connection]:
                del own[connection]

    def outlasting(self, caller: Caller, end: End) -> AbstractContextManager[None]:
        """For a session, which is no connection itself, and outlasts a rotation of its key."""
        return self._watched(replace(caller, secret_id=None), end)

    def check_connections(self, caller: Caller, *, replacing: bool = False) -> None:
        most = caller.bounds and caller.bounds.connections
        own = self._connections[caller.key_id]
        if most and len(own) - replacing >= most and self._connection_of(caller) not in own:
            raise TooMany(
                f"this key is bound to {most} connections (--max-connections); close one",
                bound="connections",
                limit=most,
            )

    def evict(self, why: Callable[[Caller], str | None]) -> None:
        for ticket, (caller, end) in list(self._callers.items()):
            if ticket in self._callers and (reason := why(caller)):
                end(Unauthorized(reason))

    def _connection_of(self, caller: Caller) -> object:
        """The first few links of a node are one connection. Otherwise each login is one."""
        node = ("node", caller.node)
        has_room = caller.node and self._connections[caller.key_id][node] < _LINKS_PER_NODE
        return node if has_room else id(caller)

    @contextmanager
    def _watched(self, caller: Caller, end: End) -> Iterator[None]:
        ticket = object()
        self._callers[ticket] = (caller, end)
        try:
            yield
        finally:
            del self._callers[ticket]
