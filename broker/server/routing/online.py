"""The sessions that have a link, here or at another station, as a log that watchers follow."""

from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from secrets import token_hex

from broker.server.core.caller import Caller
from broker.server.core.table import rule
from broker.server.core.waits import Waits, Watch, deadline_in
from station_protocol.errors import Forbidden
from station_protocol.grants import Grants
from station_protocol.operations.online import (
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


@dataclass(slots=True)
class Stay:
    """`came` and `left` are positions in the log."""

    author: Author
    grants: Grants
    came: int
    left: int = 0


class Online:
    def __init__(self) -> None:
        self.companions: Callable[[Caller], Awaitable[frozenset[str] | None]] | None = None
        """The only participants that rooms show to a caller, or None for all."""
        self._epoch = token_hex(8)
        self._log: dict[int, Stay] = {}
        self._head = self._forgotten = 0
        self._present: dict[str, dict[Hashable, Stay]] = {HERE: {}}
        self._departed: deque[Stay] = deque()
        self._waits = Waits[Watch]()

    def here(self) -> Iterator[tuple[Hashable, Stay]]:
        return iter(self._present[HERE].items())

    def come(self, station: str, session: Hashable, author: Author, grants: Grants) -> None:
        present = self._present.setdefault(station, {})
        if session not in present:
            stay = present[session] = Stay(author, grants, self._head + 1)
            self._append(stay)

    def leave(self, station: str, session: Hashable) -> None:
        if stay := self._present.get(station, {}).pop(session, None):
            stay.left = self._head + 1
            self._append(stay)
            self._departed.append(stay)
            if len(self._departed) > REMEMBERED_DEPARTURES:
                oldest = self._departed.popleft()
                del self._log[oldest.came], self._log[oldest.left]
                self._forgotten = oldest.left

    def lose(self, station: str) -> None:
        for session in list(self._present.get(station, ())):
            self.leave(station, session)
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
                listing = page.afresh or cursor is None or cursor.after < cursor.since
                look = deadline if known is None else min(deadline, deadline_in(_LOOK_SECONDS))
                if page.changes or listing or not (await watch.sleep(look) or look < deadline):
                    return page
                cursor = page.cursor

    def read(
        self, grants: Grants, cursor: SessionCursor | None, known: frozenset[str] | None = None
    ) -> SessionPage:
        after, since, afresh = 0, self._head, True
        epoch = self._epoch if known is None else f"{self._epoch}{hash(known):x}"
        if cursor and cursor.epoch == epoch and max(cursor.after, cursor.since) >= self._forgotten:
            after, since, afresh = cursor.after, cursor.since, False
        changes: list[SessionChange] = []
        reached = self._head
        for position in reversed(list(takewhile(after.__lt__, reversed(self._log)))):
            stay = self._log[position]
            if 0 < stay.left <= since or not _may_see(grants, stay, known):
                continue
            if len(changes) == PAGE_CHANGES:
                reached = position - 1
                break
            changes.append(SessionChange(stay.came, stay.author, position == stay.came))
        going_on = SessionCursor(epoch, reached, since)
        return SessionPage(changes, going_on, afresh, more=reached < since)

    def _append(self, stay: Stay) -> None:
        self._head += 1
        self._log[self._head] = stay
        self._waits.wake(HERE)


def _may_see(watcher: Grants, stay: Stay, known: frozenset[str] | None) -> bool:
    """A key sees those whom rooms show it anyway, and those whom it could hear."""
    other = stay.grants
    if watcher.rooms and other.rooms and (known is None or stay.author.id in known):
        return True
    return watcher.may_read(">") or any(map(watcher.may_read, (*other.publish, *other.serve)))
