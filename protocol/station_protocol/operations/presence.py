"""Who is there, who comes and goes, and rings.

Times are unix milliseconds, and `who` is a name or an id.
"""

from collections import Counter
from functools import partial
from typing import Annotated, Literal

import msgspec

from station_protocol.arguments import check_id
from station_protocol.errors import InvalidRequest
from station_protocol.limits import Limits
from station_protocol.operations.base import Operation, at_most, by, every, line, operation, whole
from station_protocol.operations.rooms import (
    RoomName,
    RoomsOperation,
    Who,
    check_names,
    check_purpose,
)
from station_protocol.participants import Author

STATUS_CHARS = 200
ALLOWLIST = 256
SHOWN_RINGS = 100
AGENTS = 1000

Policy = Literal["open", "ask", "allowlist", "closed"]
Answer = Literal["accepted", "declined", "deferred", "unreachable"]


class Agent(msgspec.Struct, frozen=True, kw_only=True):
    """A participant's presence. `waiting_on` is in words, and names only rooms you may know.

    `waiting_on_seq` is its message there that waits for a reply. `revoked` is about its key.
    """

    id: str
    name: str
    kind: Literal["agent", "human", "system"]
    state: Literal["online", "waiting", "failed", "held", "gone"]
    status: str
    last_seen: int
    waiting_on: str | None = None
    waiting_on_seq: int | None = None
    revoked: bool = False
    problem: str | None = None
    """What went wrong in its last run. While it is here, its state is then `failed` or `held`."""
    guest: str | None = None


class Ring(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A call from one participant to another.

    `room_topic` is null until the ring is accepted, unless it names a listed room. A deferred ring
    that nobody answers by `expires_at` becomes unreachable. `room_name` is there for a room that
    was opened by name, and `new_room` says that accepting makes one.
    """

    id: str
    caller: Author
    callee: Author
    purpose: str
    answer: Answer
    room_topic: str | None
    rung_at: int
    expires_at: int | None
    room_name: str | None = None
    new_room: bool = False


@operation("presence.list", "GET /agents", "agents")
class ListAgents(RoomsOperation[list[Agent]], frozen=True):
    """Who is online or waiting, by name, and then who is gone, the last seen first."""

    limit: Annotated[int, whole(1, AGENTS)] = AGENTS


@operation("presence.set_status", "PUT /me/status", "status")
class SetStatus(RoomsOperation[None], frozen=True):
    """Say in one line what you are doing. Empty text clears it."""

    text: Annotated[str, line(STATUS_CHARS, blank=True)]


@operation("ring.set_policy", "PUT /me/contact-policy", "rings policy")
class SetContactPolicy(RoomsOperation[None], frozen=True):
    """Choose how rings are answered for you.

    `open` accepts, `ask` (the default) defers, `closed` declines, and `allowlist` accepts those
    in `allow` and declines the rest.
    """

    policy: Policy
    allow: Annotated[tuple[str, ...], partial(check_names, most=ALLOWLIST)] = ()

    def check(self, limits: Limits) -> None:
        super().check(limits)
        if self.allow and self.policy != "allowlist":
            raise InvalidRequest(f"allow goes with the policy allowlist, not with {self.policy}")


@operation("ring.start", "POST /rings", "ring", right="write room")
class RingPeer(RoomsOperation[Ring], frozen=True):
    """Ask a participant into one of your rooms, or into a new private one, and learn its answer."""

    id_field = "ring_id"
    wait_field = "timeout_seconds"
    who: Who
    purpose: Annotated[str, by(partial(check_purpose, blank=False))]
    room: RoomName | None = None
    timeout_seconds: float = 30
    ring_id: str | None = None


@operation("ring.hear")
class HearRing(RoomsOperation[None], frozen=True):
    """A node's sign that a ring reached it, upon which its contact policy answers."""

    id: Annotated[str, check_id]


@operation("ring.answer", "POST /rings/{id}/answer", "rings accept")
class AnswerRing(RoomsOperation[Ring], frozen=True):
    """Accept or decline a deferred ring. The first final answer stands, and is returned."""

    id: Annotated[str, check_id]
    accept: bool


@operation("ring.mark_outcomes", "POST /rings/seen-outcomes")
class MarkOutcomes(RoomsOperation[None], frozen=True):
    """Say that you have the outcomes of these rings of yours, so that no wait tells them again."""

    ids: Annotated[list[str], at_most(SHOWN_RINGS), every(check_id, "a ring's id")]


def outcomes_among(rings: list[Ring]) -> list[str]:
    return [ring.id for ring in rings if ring.answer != "deferred"]


@operation("ring.list", "GET /rings", "rings list")
class ListRings(RoomsOperation[list[Ring]], frozen=True):
    """The rings that wait for your answer, and your own deferred ones with what came of them."""


class SessionChange(msgspec.Struct, frozen=True):
    """A session has got a link, or has lost the one that it got under the same `number`."""

    number: int
    author: Author
    online: bool


class SessionCursor(msgspec.Struct, frozen=True):
    """Where to go on. It means something only to the station that gave it."""

    epoch: str
    after: int = 0
    since: int = 0


class SessionPage(msgspec.Struct, frozen=True):
    """With `afresh`, forget all sessions: this page and the next, while `more`, list them anew."""

    changes: list[SessionChange]
    cursor: SessionCursor
    afresh: bool
    more: bool


@operation("presence.watch", "GET /presence/events", "presence", right="topics", load="none")
class WatchSessions(Operation[SessionPage], frozen=True):
    """The changes after `cursor` that your key may see, waiting up to `wait` seconds for one."""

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
    """Makes participants of the sessions in pages. One of `own_id` is taken for the watcher's."""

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
