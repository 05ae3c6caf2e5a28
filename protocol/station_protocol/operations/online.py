"""Who comes and goes. The station tells of sessions, and `Roll` makes participants of them."""

from collections import Counter
from typing import Literal

import msgspec

from station_protocol.operations.base import Operation
from station_protocol.participants import Author


class SessionChange(msgspec.Struct, frozen=True):
    """A session has got a link, or has lost the one that it got under the same `number`."""

    number: int
    author: Author
    online: bool


class SessionCursor(msgspec.Struct, frozen=True):
    """Where to go on. It means something only to the station that gave it."""

    epoch: str
    after: int
    since: int


class SessionPage(msgspec.Struct, frozen=True):
    """With `afresh`, forget all sessions: this page and the next, while `more`, list them anew."""

    changes: list[SessionChange]
    cursor: SessionCursor
    afresh: bool
    more: bool


class WatchSessions(Operation[SessionPage], frozen=True):
    """The changes after `cursor` that your key may see, waiting up to `wait` seconds for one."""

    op = "presence.watch"
    right = "topics"
    load = "none"
    route = "GET /presence/events"
    command = "presence"
    wait_field = "wait"
    cursor: SessionCursor | None = None
    wait: float = 0


class PresenceChange(msgspec.Struct, frozen=True):
    """A participant's first session has come, or its last has gone.

    `initial` says that it was online already when the watch began.
    """

    id: str
    name: str
    kind: str
    state: Literal["online", "offline"]
    initial: bool = False


class Roll:
    """Follows the pages. One session of `own_id` is taken to be the watcher's, and not counted."""

    def __init__(self, own_id: str | None = None) -> None:
        self.cursor: SessionCursor | None = None
        self.known = False
        """Whether it has had a whole list."""
        self._own_id = own_id
        self._listing = False
        self._sessions: dict[int, Author] = {}
        self._counts: Counter[str] = Counter()
        self._online: dict[str, Author] = {}

    def take(self, page: SessionPage) -> list[PresenceChange]:
        self.cursor = page.cursor
        if page.afresh:
            self._listing, self._sessions, self._counts = True, {}, Counter()
        changes: list[PresenceChange] = []
        # The watcher's own link may have come and gone within the page.
        own: list[Author] = []
        for each in page.changes:
            self._note(each)
            if each.author.id == self._own_id:
                own = [each.author]
            elif not self._listing:
                changes += self._review(each.author)
        if not self._listing:
            return changes + [change for author in own for change in self._review(author)]
        if not page.more:
            for author in (*self._online.values(), *self._sessions.values()):
                changes += self._review(author)
            self._listing, self.known = False, True
        return changes

    def _note(self, change: SessionChange) -> None:
        who = change.author.id
        if change.online:
            self._sessions[change.number] = change.author
            self._counts[who] += 1
        elif self._sessions.pop(change.number, None):
            self._counts[who] -= 1
            if not self._counts[who]:
                del self._counts[who]

    def _review(self, author: Author) -> list[PresenceChange]:
        online = self._counts[author.id] > (author.id == self._own_id)
        if online == (author.id in self._online):
            return []
        if online:
            self._online[author.id] = author
        else:
            del self._online[author.id]
        state: Literal["online", "offline"] = "online" if online else "offline"
        return [PresenceChange(author.id, author.name, author.kind, state, not self.known)]
