"""Who is connected, here or at another station: one table, and a log of it for watchers."""

import os
import secrets
import struct
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from broker.server.core.caller import Caller
from broker.server.core.table import rule
from broker.server.core.waits import Waits, Watch, deadline_in
from station_protocol.errors import Forbidden
from station_protocol.grants import Grants
from station_protocol.operations.presence import (
    SessionChange,
    SessionCursor,
    SessionPage,
    WatchSessions,
)
from station_protocol.participants import Author

HERE = ""
PAGE_CHANGES = 1000
REMEMBERED_DEPARTURES = 4096
"""A watcher that is further behind than this gets the list anew, and misses short visits."""
_LOOK_SECONDS = 1
"""How soon the watch of a key with some rooms follows a change of their members."""
_NONCE_BYTES = 12
_POSITIONS = struct.Struct("!QQ")


@dataclass(slots=True, eq=False)
class Stay:
    """One link, stream, wait or call. `came` and `left` are positions in the log."""

    author: Author
    grants: Grants
    watched: bool
    """Whether watchers are told of it. They are not of each wait and call."""
    in_rooms: bool
    """Whether rooms list it, and can ring it."""
    number: int = field(default_factory=partial(secrets.randbits, 62))
    caller: Caller | None = None
    """None at another station."""
    on_ring: Callable[[str], None] | None = None
    """Gets the id of each ring, for a node to answer with `HearRing`. Without it, being here is
    hearing, and an automated caller can still be rung for a while after."""
    close: Callable[[], None] = lambda: None
    came: int = 0
    left: int = 0


class Online:
    def __init__(self) -> None:
        self.companions: Callable[[Caller], Awaitable[frozenset[str] | None]] | None = None
        """The only participants that rooms show to a caller, or None for all."""
        self.listeners: list[Callable[[Stay, bool], None]] = []
        """Each is told of the stays at this station, as they begin (True) and end."""
        self._present: dict[str, dict[int, Stay]] = {HERE: {}}
        self._in_rooms: dict[tuple[str, str], set[Stay]] = {}
        """Those among them, by station and participant."""
        self._log: dict[int, Stay] = {}
        self._head = self._forgotten = 0
        self._departed: deque[Stay] = deque()
        self._waits = Waits[Watch]()
        self._seal = AESGCM(AESGCM.generate_key(128))
        """Positions count everyone, so a cursor holds them encrypted."""

    def enter(
        self,
        caller: Caller,
        on_ring: Callable[[str], None] | None = None,
        *,
        watched: bool = False,
        in_rooms: bool = True,
    ) -> Stay:
        """Count the caller as online until the result is closed."""
        stay = Stay(caller.author, caller.grants, watched, in_rooms and caller.grants.rooms)
        stay.caller, stay.on_ring = caller, on_ring
        stay.close = partial(self.leave, HERE, stay.number)
        self.come(HERE, stay)
        return stay

    def here(self) -> Collection[Stay]:
        return self._present[HERE].values()

    def stays_of(self, participant: str) -> Collection[Stay]:
        """Those at this station that are in rooms."""
        return self._in_rooms.get((HERE, participant), ())

    def in_rooms(self) -> list[Author]:
        """At any station."""
        return [next(iter(stays)).author for stays in self._in_rooms.values()]

    def come(self, station: str, stay: Stay) -> None:
        if self._present.setdefault(station, {}).setdefault(stay.number, stay) is stay:
            if stay.in_rooms:
                self._in_rooms.setdefault((station, stay.author.id), set()).add(stay)
            if stay.watched:
                stay.came = self._append(stay)
            for listener in self.listeners if station == HERE else ():
                listener(stay, True)

    def leave(self, station: str, number: int) -> None:
        if (stay := self._present.get(station, {}).pop(number, None)) is None:
            return
        if stay.in_rooms:
            (own := self._in_rooms[station, stay.author.id]).remove(stay)
            if not own:
                del self._in_rooms[station, stay.author.id]
        if stay.watched:
            stay.left = self._append(stay)
            self._departed.append(stay)
            if len(self._departed) > REMEMBERED_DEPARTURES:
                oldest = self._departed.popleft()
                del self._log[oldest.came], self._log[oldest.left]
                self._forgotten = oldest.left
        for listener in self.listeners if station == HERE else ():
            listener(stay, False)
        stay.caller = stay.on_ring = None  # The log must not keep its link alive.

    def lose(self, station: str) -> None:
        for number in list(self._present.get(station, ())):
            self.leave(station, number)
        self._present.pop(station, None)

    @rule
    async def watch(self, caller: Caller, op: WatchSessions) -> SessionPage:
        """Safe to cancel."""
        grants, cursor, deadline = caller.grants, op.cursor, deadline_in(op.wait)
        if not (grants.subscribe or grants.rooms):
            raise Forbidden("this key may not watch who is online; it needs --subscribe or --rooms")
        with self._waits.watching(Watch(), HERE) as watch:
            while True:
                known = await self.companions(caller) if self.companions else None
                page = self.read(grants, cursor, known)
                # The last page of a list may be empty.
                after, since = self._positions(cursor, known) or (0, 1)
                listing = page.afresh or after < since
                look = deadline if known is None else min(deadline, deadline_in(_LOOK_SECONDS))
                if page.changes or listing or not (await watch.sleep(look) or look < deadline):
                    return page
                cursor = page.cursor

    def read(
        self, grants: Grants, cursor: SessionCursor | None, known: frozenset[str] | None = None
    ) -> SessionPage:
        held = self._positions(cursor, known)
        after, since = held or (0, self._head)
        changes: list[SessionChange] = []
        reached = self._head
        for position in reversed(list(takewhile(after.__lt__, reversed(self._log)))):
            stay = self._log[position]
            if 0 < stay.left <= since or not _may_see(grants, stay, known):
                continue
            if len(changes) == PAGE_CHANGES:
                reached = position - 1
                break
            changes.append(SessionChange(stay.number, stay.author, position == stay.came))
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._seal.encrypt(nonce, _POSITIONS.pack(reached, since), _tag(known))
        return SessionPage(changes, SessionCursor(sealed.hex()), not held, more=reached < since)

    def _positions(
        self, cursor: SessionCursor | None, known: frozenset[str] | None
    ) -> tuple[int, int] | None:
        """How far its watcher has read, and where its list ends. None if it must start anew."""
        try:
            sealed = bytes.fromhex(cursor.epoch if cursor else "")
            plain = self._seal.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], _tag(known))
        except (InvalidTag, ValueError):
            return None
        after, since = _POSITIONS.unpack(plain)
        return (after, since) if max(after, since) >= self._forgotten else None

    def _append(self, stay: Stay) -> int:
        self._head += 1
        self._log[self._head] = stay
        self._waits.wake(HERE)
        return self._head


def _tag(known: frozenset[str] | None) -> bytes:
    """A cursor is good only while its watcher may see the same participants."""
    return b"%d" % hash(known)


def _may_see(watcher: Grants, stay: Stay, known: frozenset[str] | None) -> bool:
    """A key sees those whom rooms show it anyway, and those whom it could hear."""
    other = stay.grants
    if watcher.rooms and other.rooms and (known is None or stay.author.id in known):
        return True
    return watcher.may_read(">") or any(map(watcher.may_read, (*other.publish, *other.serve)))
