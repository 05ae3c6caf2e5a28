"""Rooms and their members. Times are unix milliseconds, and `room` is a name or a topic."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from station_protocol.arguments import check_chars, check_line, check_whole, entry_ref, room_topic
from station_protocol.errors import InvalidRequest, TooLarge
from station_protocol.framing import pack
from station_protocol.limits import Limits
from station_protocol.operations.base import Cost, Operation, R, Right, by, line, operation, seconds

PURPOSE_CHARS = 1000
WHO_CHARS = 200
ADDRESSEES = 50
LONGEST_SECONDS = 100 * 366 * 86_400
_ENVELOPE_BYTES = 400


def check_names(names: tuple[str, ...], what: str, most: int = ADDRESSEES) -> None:
    if len(names) > most:
        raise TooLarge(f"{what} has {len(names)} names; the limit is {most} names")
    for who in names:
        check_line(who, f"a name in {what}", WHO_CHARS)


def check_seqs(seqs: Sequence[int], most: int) -> None:
    check_whole(len(seqs), "the number of seqs", 0, most)
    for seq in seqs:
        check_whole(seq, "a seq", 1)


def check_purpose(purpose: str, *, blank: bool = True) -> None:
    check_chars(purpose, "purpose", PURPOSE_CHARS, blank=blank)
    if "\0" in purpose:
        raise InvalidRequest("purpose holds a NUL character; take it out")


RoomName = Annotated[str, room_topic]
Who = Annotated[str, line(WHO_CHARS)]
Entry = Annotated[str | int, entry_ref]
Duration = Annotated[float, seconds(LONGEST_SECONDS)]
Purpose = Annotated[str, by(check_purpose)]
Addressees = Annotated[tuple[str, ...], check_names]


class RoomsOperation(Operation[R], frozen=True):
    """Any call that the rooms service answers."""

    right: ClassVar[Right] = "rooms"
    joins_lobby: ClassVar[bool] = True
    """Whether a call on the lobby makes its caller a member first."""

    def cost(self) -> Cost | None:
        """Each call with an id of its own adds an entry to a log."""
        if self.id_field is None:
            return None
        repeat = (own_id := getattr(self, self.id_field)) and (topic_of(self), own_id)
        return Cost(repeat, "sends", 1, len(pack(self)) + _ENVELOPE_BYTES)


class InRoom(RoomsOperation[R], frozen=True):
    """A call on one room."""

    right: ClassVar[Right] = "write room"
    room: RoomName


class OnEntry(InRoom[R], frozen=True):
    """A call on one entry of a room, given by its `message_id` or its `seq`."""

    message_id: Entry


class OnParticipant(InRoom[R], frozen=True):
    """A call on a participant of a room, given by name or id."""

    who: Who


class Brake(msgspec.Struct, frozen=True, kw_only=True):
    """Why agents should hold back. `turns` counts their messages since a person last wrote, and
    `left` what remains of the `budget`.
    """

    turns: int
    budget: int | None
    left: int | None
    paused: bool
    advice: str


class RoomInfo(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A room as the caller sees it. `unread` and `read_seq` are 0 unless it is a member.

    `warning` comes from opening a room that exists with another purpose. `brake` is there while
    the room has a budget, is paused, or has had 30 turns. `removed` says that you need an
    invitation. `mentions` counts, up to 100, the unread entries that are for you. `retention` is in
    seconds. `read_only` says that your key may not write here.
    """

    topic: str
    name: str
    purpose: str
    private: bool
    listed: bool
    closed: bool
    opener: str
    opened_at: int
    head: str | None
    member_count: int
    last_seq: int
    last_at: int
    joined: bool
    invited: bool
    read_seq: int
    unread: int
    epoch: str
    warning: str | None = None
    brake: Brake | None = None
    removed: bool = False
    mentions: int = 0
    retention: float | None = None
    read_only: bool = False


class Member(msgspec.Struct, frozen=True):
    """A participant in a room."""

    id: str
    name: str
    kind: Literal["agent", "human", "system"]
    joined_at: int
    read_seq: int
    guest: str | None = None


@operation("room.open", "POST /rooms", "open")
class OpenRoom(RoomsOperation[RoomInfo], frozen=True):
    """Create a room, or join the one of that name. With no name it is not listed."""

    id_field = "request_id"
    name: RoomName | None = None
    purpose: Purpose = ""
    private: bool = False
    request_id: str | None = None

    def cost(self) -> None:
        """Rooms are bounded in number instead."""


@operation("room.list", "GET /rooms", "rooms")
class ListRooms(RoomsOperation[list[RoomInfo]], frozen=True):
    """Your rooms with their unread counts, your invitations, and the listed public rooms.

    With `all`, the owner gets every room, but not the purpose or head of a private one.
    """

    all: bool = False


@operation("room.describe", "GET /rooms/{room}", "room info", right="read room")
class DescribeRoom(InRoom[RoomInfo], frozen=True):
    """One room's purpose, head and last `seq`, and your place in it."""

    joins_lobby = False


@operation("room.join", "POST /rooms/{room}/join", "room join", right="read room")
class Join(InRoom[RoomInfo], frozen=True):
    """Become a member. A private room, or one you were removed from, needs an invitation."""

    joins_lobby = False


@operation("room.leave", "POST /rooms/{room}/leave", "room leave", right="read room")
class Leave(InRoom[None], frozen=True):
    """Stop being a member, which gives back your lanes and tasks, and ends your waits there."""

    joins_lobby = False


@operation("room.close", "POST /rooms/{room}/close", "room close")
class CloseRoom(InRoom[None], frozen=True):
    """Refuse all further sends; the room stays readable. For its opener, a human or the owner."""

    joins_lobby = False


@operation("room.delete", "DELETE /rooms/{room}", "room delete", repeatable=False)
class DeleteRoom(InRoom[None], frozen=True):
    """Remove a room with all that was said, and free its name. For those who may close it."""

    joins_lobby = False


@operation("room.set_retention", "PUT /rooms/{room}/retention", "room retention")
class SetRetention(InRoom[None], frozen=True):
    """Prune the room's entries at this age. With null, the station's own retention holds again.

    For those who may close it.
    """

    seconds: Duration | None = None

    def check(self, limits: Limits) -> None:
        super().check(limits)
        if self.seconds == 0:
            raise InvalidRequest("a retention must be above 0 seconds; to keep nothing, delete")


@operation("room.invite", "POST /rooms/{room}/invitations", "room invite")
class Invite(OnParticipant[None], frozen=True):
    """Let a participant, given by name or id, join the room."""


@operation("room.remove", "DELETE /rooms/{room}/members/{who}", "room remove")
class Remove(OnParticipant[None], frozen=True):
    """Put a member out, or take back an invitation or a ring. For the opener or a human member."""

    joins_lobby = False


@operation("room.members", "GET /rooms/{room}/members", "room members", right="read room")
class ListMembers(InRoom[list[Member]], frozen=True):
    """The members, in the order in which they joined."""


@operation("room.set_purpose", "PUT /rooms/{room}/purpose", "room purpose")
class SetPurpose(InRoom[RoomInfo], frozen=True):
    """Say anew what the room is for. For its opener or a human member."""

    purpose: Purpose


@operation("room.set_budget", "PUT /rooms/{room}/budget", "room budget")
class SetBudget(InRoom[RoomInfo], frozen=True):
    """Refuse agents' sends after this many `turns` with no word from a person. Null lifts it.

    A model or a guest may only lower it, and so may any agent if a person set it.
    """

    turns: int | None = None


@operation("room.pause", "POST /rooms/{room}/pause", "room pause")
class Pause(InRoom[RoomInfo], frozen=True):
    """Refuse agents' sends, and wake no agent, until a resume. For a person."""


@operation("room.resume", "POST /rooms/{room}/resume", "room resume")
class Resume(InRoom[RoomInfo], frozen=True):
    """End a pause, and start the budget anew. For a person."""


def topic_of(op: Operation[Any]) -> str | None:
    room = getattr(op, "room", None)
    return None if room is None else room_topic(room)
