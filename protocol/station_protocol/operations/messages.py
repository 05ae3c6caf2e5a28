"""Saying, reading and waiting."""

import re
from collections.abc import Awaitable, Callable
from typing import Annotated

import msgspec
from msgspec.structs import replace

from station_protocol.arguments import (
    check_chars,
    check_id,
    check_seconds,
    check_text,
    check_whole,
    entry_ref,
    lane_path,
    require_str,
    room_topic,
)
from station_protocol.envelope import KINDS, NOTE_KINDS, Message, Rule
from station_protocol.errors import Closed, InvalidRequest, StationError, TooLarge
from station_protocol.hints import with_hint
from station_protocol.limits import Limits
from station_protocol.operations.artifacts import check_label
from station_protocol.operations.base import line, operation, whole
from station_protocol.operations.rooms import (
    ADDRESSEES,
    Brake,
    InRoom,
    OnEntry,
    RoomName,
    RoomsOperation,
    Who,
    check_names,
    check_seqs,
)
from station_protocol.participants import Author

TTL_SECONDS = 366 * 86_400
EMOJI_CHARS = 32
QUERY_CHARS = 500
FOUND_MESSAGES = 50
PASSED_MESSAGES = 1000
_LAST_MILLISECOND = 253_402_300_799_999  # of the year 9999, past which dates cannot be shown
_ARTIFACT_ID = re.compile(r"[0-9a-f]{64}")

Size = Annotated[int, whole(1)]
Kind = Annotated[str, msgspec.Meta(extra_json_schema={"enum": list(KINDS)})]


class Sent(msgspec.Struct, frozen=True, gc=False):
    """A stored message and, after a wait, what came of it.

    `unseen_before_send` is null without `after_seq`: unknown, not zero. `answered` says that
    `reply` names this message, and is not just the next one. `replies` has one from each member
    who answered a wait with a `count`. `deadlock` says who waits on whom, if the station ended
    the wait for that reason. `warning` says that the station was lost during it. `dropped` counts
    entries that an inbox discarded meanwhile, and is 0, as the wait uses none.
    """

    message: Message
    duplicate: bool
    unseen_before_send: int | None
    unresolved_mentions: list[str]
    epoch: str
    reply: Message | None = None
    timed_out: bool = False
    dropped: int = 0
    deadlock: str | None = None
    answered: bool = False
    replies: list[Message] = []
    warning: str | None = None
    brake: Brake | None = None

    def with_reply(self, reply: Message | None) -> "Sent":
        answered = reply is not None and reply.in_reply_to == self.message.message_id
        return replace(self, reply=reply, answered=answered)


def left_before_a_reply(sent: Message) -> Closed:
    return Closed(f"you left {sent.room_topic} before a reply came; your message is seq {sent.seq}")


class Page(msgspec.Struct, frozen=True, kw_only=True):
    """Entries in order of `seq`.

    `has_more` looks in the direction of the read. `pruned` says that the read reached into the
    part that retention removed, which is all before `first_seq`. `skipped` says that the read
    accounts for a mention that is pending before the read position, so that it is worth marking.
    """

    messages: list[Message]
    read_seq: int
    next_after_seq: int
    has_more: bool
    timed_out: bool = False
    first_seq: int
    last_seq: int
    pruned: bool
    closed: bool
    epoch: str
    skipped: bool = False
    brake: Brake | None = None


class Reaction(msgspec.Struct, frozen=True):
    """Who put one emoji on one entry."""

    message_id: str
    seq: int
    emoji: str
    authors: list[Author]


@operation("room.say", "POST /rooms/{room}/messages", "say", load="send")
class Say(InRoom[Sent], frozen=True):
    """Post a message, joining the room first if need be.

    The same `idempotency_key` or `message_id` returns the original. `require_read` refuses the send
    while anything after `after_seq` (or your read position) is unseen. `wait_reply_seconds` waits
    for the next message of another sender; with `direct`, for one that replies to this one; with
    `count`, for such replies from that many members. `to` names the members who are asked or given
    the task, and only their replies end the wait. `in_reply_to` is a `message_id` or a `seq`.
    `lane` goes with `lane_claimed` and `lane_released`. `ttl` (seconds) goes with a claim, and so
    does `renew`: if that is false, a lane that you hold already is refused like another's.
    `file_names` gives each of `refs` its name in this message.
    """

    joins_lobby = False
    id_field = "message_id"
    wait_field = "wait_reply_seconds"
    text: str
    kind: Kind = "remark_made"
    in_reply_to: str | int | None = None
    refs: tuple[str, ...] = ()
    idempotency_key: str | None = None
    after_seq: int | None = None
    require_read: bool = False
    wait_reply_seconds: float | None = None
    direct: bool = False
    lane: str | None = None
    ttl: float | None = None
    message_id: str | None = None
    sent_at: int | None = None
    epoch: str | None = None
    to: tuple[str, ...] = ()
    count: int | None = None
    renew: bool = True
    file_names: tuple[str, ...] = ()

    def check(self, limits: Limits) -> None:
        room_topic(self.room)
        check_text(self.text, "text", limits.text_bytes, blank=bool(self.refs or self.lane))
        check_id(self.message_id, "message_id")
        if self.in_reply_to is not None:
            entry_ref(self.in_reply_to, "in_reply_to")
        check_whole(self.sent_at, "sent_at", 0, _LAST_MILLISECOND)
        if self.after_seq is not None:
            check_whole(self.after_seq, "after_seq")
        if self.wait_reply_seconds is not None:
            check_seconds(self.wait_reply_seconds, "wait_reply_seconds", limits.wait_seconds)
        if self.kind != "remark_made":
            self._check_kind()
        if self.idempotency_key is not None:
            check_chars(self.idempotency_key, "idempotency_key", limits.idempotency_key_chars)
        if self.refs or self.file_names:
            self._check_refs(limits)
        if self.to or self.count is not None:
            check_names(self.to, "to")
            check_whole(self.count, "count", 1, len(self.to) or ADDRESSEES)
        if self.lane is not None or self.ttl is not None or not self.renew:
            self._check_lane()

    def _check_kind(self) -> None:
        rule = _rule_of(self.kind)
        by_name = self.kind == "lane_released" and self.lane is not None
        if rule.needs_reply_to and self.in_reply_to is None and not by_name:
            raise InvalidRequest(
                f"{self.kind} needs in_reply_to: the seq or message_id of the "
                f"{rule.names or 'message'} that it answers",
                argument="in_reply_to",
            )

    def _check_refs(self, limits: Limits) -> None:
        if len(self.refs) > limits.refs:
            raise TooLarge(f"there are {len(self.refs)} refs; the limit is {limits.refs} refs")
        if self.file_names and len(self.file_names) != len(self.refs):
            raise InvalidRequest("file_names needs one name for each of refs")
        for name in self.file_names:
            check_label(name, None)
        for ref in self.refs:
            if not (isinstance(ref, str) and _ARTIFACT_ID.fullmatch(ref)):
                refusal = InvalidRequest(f"ref {ref!r:.80} is no artifact id")
                raise with_hint(refusal, "artifact.put", "use the 64 hex digits that {} returned")

    def _check_lane(self) -> None:
        releases = self.kind == "lane_released" and self.ttl is None and self.renew
        if self.kind != "lane_claimed" and not releases:
            raise InvalidRequest(
                f"lane, ttl and renew go with kind lane_claimed, not with {self.kind}; "
                "lane_released takes a lane alone"
            )
        if self.lane is not None:
            lane_path(self.lane)
        check_seconds(self.ttl, "ttl", TTL_SECONDS)
        if self.ttl == 0:
            raise InvalidRequest("ttl must be above 0; leave it out for a lane that never lapses")


@operation("room.read", "GET /rooms/{room}/messages", "read", right="read room")
class Read(InRoom[Page], frozen=True):
    """Entries after `after_seq` or your read position, or the last ones before `before_seq`.

    Without `before_seq`, and unless `mark` is false, your read position moves to the last one
    returned. A page holds at least one entry, whatever `max_bytes` says.
    """

    after_seq: int | None = None
    before_seq: int | None = None
    limit: int = 50
    mark: bool = True
    max_bytes: Size | None = None
    epoch: str | None = None

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_whole(self.limit, "limit", 1, limits.page_messages)


@operation("room.wait", "GET /rooms/{room}/messages", "wait")
class Wait(Read, frozen=True):
    """Read, once there is something unseen. After `timeout_seconds` the page is empty.

    With `mentions_only` that must be for you, or from a human. With `skip_joins` it must be more
    than who came and went. A paused room ends no agent's wait.
    """

    wait_field = "timeout_seconds"
    timeout_seconds: float = 60
    mentions_only: bool = False
    skip_joins: bool = False

    def check(self, limits: Limits) -> None:
        super().check(limits)
        if self.before_seq is not None:
            raise InvalidRequest("a wait looks forward; leave out before_seq, or read instead")


@operation("room.mark_read", "PUT /rooms/{room}/read-position", "mark-read", right="read room")
class MarkRead(InRoom[int], frozen=True):
    """Move your read position forward to `seq`, and return where it then stands.

    With `after_seq`, you were shown only the entries after that one. Earlier mentions, and
    messages of people, then stay pending. With `unconfirmed`, so do those that were shown, until
    you go on from `seq`, reply to them or read them again.
    """

    seq: int
    epoch: str | None = None
    after_seq: int | None = None
    unconfirmed: bool = False


async def read_then_mark(
    op: Read,
    fetch: Callable[[Read], Awaitable[Page]],
    mark: Callable[[MarkRead], Awaitable[object]],
) -> Page:
    """Every door reads by this rule. `fetch` gives the page as its reader gets it.

    Only that much is marked, in a call of its own, which a read that is cancelled or fails never
    reaches.
    """
    page = await fetch(replace(op, mark=False))
    moves = bool(page.messages) and op.before_seq is None and page.next_after_seq > page.read_seq
    if not (op.mark and (moves or page.skipped)):
        return page
    read_seq = page.next_after_seq if moves else page.read_seq
    shown_after = page.messages[0].seq - 1 if page.messages else page.next_after_seq
    try:
        await mark(MarkRead(op.room, min(page.next_after_seq, read_seq), page.epoch, shown_after))
    except (StationError, TimeoutError):
        return page  # A position that could not be stored shows the same again, and loses nothing.
    return replace(page, read_seq=read_seq)


@operation("room.mark_unread", "POST /rooms/{room}/unread", "room unread", right="read room")
class MarkUnread(InRoom[int], frozen=True):
    """Move your read position back to just before `seq`, and return where it then stands."""

    seq: Annotated[int, whole(1)]


@operation("room.redact", "DELETE /rooms/{room}/messages/{message_id}", "redact")
class Redact(OnEntry[None], frozen=True):
    """Remove an entry's text and files for good. For its author, a human member or the owner."""


@operation("room.mark_shown", "POST /rooms/{room}/shown", right="read room")
class MarkShown(InRoom[None], frozen=True):
    """Take single mentions out of what is pending, or put them back. It moves no read position."""

    seqs: tuple[int, ...]
    shown: bool = True

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_seqs(self.seqs, limits.page_messages)


@operation("room.search", "GET /search", "search", right="read room")
class Search(RoomsOperation[list[Message]], frozen=True):
    """The newest messages that hold every word of `text`, in one `room` or in all of yours.

    Words in double quotes must stand together, and nothing else is syntax. The text may be empty if
    an `author` (a name or an id) or a `kind` is given. `offset` passes over that many newer ones.
    """

    text: str = ""
    room: RoomName | None = None
    author: Who | None = None
    kind: Kind | None = None
    limit: Annotated[int, whole(1, FOUND_MESSAGES)] = 20
    offset: Annotated[int, whole(0, PASSED_MESSAGES)] = 0

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_chars(self.text, "text", QUERY_CHARS, blank=bool(self.author or self.kind))
        if self.kind is not None:
            _rule_of(self.kind)


@operation("room.pin", "POST /rooms/{room}/messages/{message_id}/pin", "pin")
class Pin(OnEntry[None], frozen=True):
    """Keep an entry at the top of the room's state, or with `remove` no longer."""

    remove: bool = False


@operation("room.pins", "GET /rooms/{room}/pins", "pins", right="read room")
class ListPins(InRoom[list[Message]], frozen=True):
    """The pinned entries, in the order of the log."""


@operation("room.message", "GET /rooms/{room}/messages/{message_id}", "message", right="read room")
class GetMessage(OnEntry[Message], frozen=True):
    """One entry, by its `message_id` or its `seq`. It moves no read position."""


@operation("room.transcript", "GET /rooms/{room}/transcript", "room transcript", right="read room")
class Transcript(InRoom[str], frozen=True):
    """The last 200 entries as markdown. With `max_bytes`, as many of them as fit."""

    max_bytes: Size | None = None


@operation("room.react", "POST /rooms/{room}/messages/{message_id}/reactions", "react")
class React(OnEntry[None], frozen=True):
    """Put an emoji on an entry, or take yours off. It is never unseen and ends no wait."""

    emoji: Annotated[str, line(EMOJI_CHARS)]
    remove: bool = False


@operation("room.reactions", "GET /rooms/{room}/reactions", right="read room")
class ListReactions(InRoom[list[Reaction]], frozen=True):
    """The reactions now on the entries between two `seq`s; of very many, the newest entries'."""

    after_seq: int = 0
    before_seq: int | None = None


def _rule_of(kind: str) -> Rule:
    require_str(kind, "kind")
    rule = KINDS.get(kind)
    if rule is None:
        why = "is written by room operations only" if kind in NOTE_KINDS else "is unknown"
        raise InvalidRequest(f"kind {kind!r:.80} {why}; use one of {', '.join(KINDS)}")
    return rule
