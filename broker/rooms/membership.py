"""The life of a room: opening, joining and inviting."""

import hashlib
import secrets

from broker.rooms import admission, bounds
from broker.rooms.desk import Turn
from broker.rooms.log import Log, one_line
from broker.store import participants
from broker.store.rooms import entries, members, rooms, tallies
from broker.store.rooms.members import INVITED, MEMBER, NO_SEAT, Seat
from station_protocol.arguments import room_name
from station_protocol.envelope import PREVIEW_CHARS, STATION
from station_protocol.errors import Conflict, Forbidden, NotFound
from station_protocol.operations import rooms as ops
from station_protocol.participants import Author
from station_protocol.topics import LOBBY

_LOBBY_PURPOSE = "Ask for help and offer it. New public rooms are announced here."


def derived_id(*parts: object) -> str:
    """32 hex digits that each try of a call arrives at again."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def ensure_lobby(turn: Turn) -> None:
    if Log.find(turn, LOBBY) is None:
        _new_log(turn, LOBBY, STATION, _LOBBY_PURPOSE, private=False, listed=True)


def open_room(turn: Turn, topic: str, op: ops.OpenRoom) -> ops.RoomInfo:
    log = Log.find(turn, topic)
    if log is None:
        check_may_open(turn, turn.me)
        listed = op.name is not None and not op.private
        log = create(turn, topic, turn.me, op.purpose, private=op.private, listed=listed)
        return info(turn, log.room, Seat(MEMBER, 0))
    if bool(log.room.private) != op.private:
        raise Conflict(
            f"the name {room_name(topic)!r} is taken by a room that is not "
            f"{'private' if op.private else 'public'}; choose another name"
        )
    if op.private and members.seat(turn.tx, log.room.id, turn.me.id).standing not in (
        MEMBER,
        INVITED,
    ):
        raise Forbidden(
            f"the name {room_name(topic)!r} is taken; choose another, or ask for an invitation"
        )
    log.require_open()
    return join(turn, ops.Join(topic))


def check_may_open(turn: Turn, opener: Author) -> None:
    opened = rooms.count_opened_by(turn.tx, opener.id)
    bounds.check(opened, bounds.OPEN_ROOMS_PER_OPENER, "open rooms for one opener", "close one")
    admission.check_has_space(turn, None, opener)


def create(
    turn: Turn, topic: str, opener: Author, purpose: str, *, private: bool, listed: bool
) -> Log:
    log = _new_log(turn, topic, opener, purpose, private=private, listed=listed)
    log.seat(opener, MEMBER, turn.now)
    log.record("note", "room_opened", opener, _opening(opener, "the room", purpose), turn.now)
    return log


def announce(turn: Turn, room: ops.RoomInfo) -> None:
    """Tell the lobby of a listed room, unless it has been told."""
    lobby = admission.existing(turn, LOBBY)
    note_id = derived_id("announcement", admission.existing(turn, room.topic).room.id)
    if entries.by_id(turn.tx, lobby.room.id, note_id) is None:
        summary = _opening(turn.me, room.topic, room.purpose)
        lobby.record("note", "room_opened", turn.me, summary, turn.now, note_id, about=room.topic)


def join(turn: Turn, op: ops.Join) -> ops.RoomInfo:
    log, seat = admission.visit(turn, op.room)
    if seat.standing != MEMBER:
        admission.check_may_join(turn, log, seat.standing)
        admission.let_in(turn, log, turn.me)
    return info(turn, log.room, Seat(MEMBER, seat.read_seq))


def invite(turn: Turn, op: ops.Invite) -> None:
    log, _ = admission.enter(turn, op.room)
    log.require_open()
    guest = participant(turn, op.who)
    if members.seat(turn.tx, log.room.id, guest.id).standing not in (MEMBER, INVITED):
        bounds.check(
            members.count_rooms(turn.tx, guest.id, INVITED),
            bounds.INVITATIONS_PER_INVITEE,
            "invitations for one participant",
            f"{guest.name} must join or leave some of those rooms",
        )
        log.seat(guest, INVITED, turn.now)


def describe(turn: Turn, op: ops.DescribeRoom) -> ops.RoomInfo:
    log, seat = admission.visit(turn, op.room)
    return info(turn, log.room, seat)


def list_members(turn: Turn, op: ops.ListMembers) -> list[ops.Member]:
    log, _ = admission.enter(turn, op.room)
    return members.listing(turn.tx, log.room.id, bounds.MEMBERS_PER_ROOM)


def list_rooms(turn: Turn, op: ops.ListRooms) -> list[ops.RoomInfo]:
    seats: dict[str, tuple[rooms.Room, Seat]] = {}
    for standing in (MEMBER, INVITED):
        for room, read_seq in rooms.of_participant(turn.tx, turn.me.id, standing):
            seats[room.topic] = room, Seat(standing, read_seq)
    for room in rooms.listed(turn.tx, bounds.SHOWN_PUBLIC_ROOMS):
        seats.setdefault(room.topic, (room, NO_SEAT))
    if sum(len(room.purpose.encode()) for room, _ in seats.values()) > turn.limits.page_bytes // 2:
        for room, _ in seats.values():
            room.purpose = one_line(room.purpose, PREVIEW_CHARS // 4)
    return [info(turn, room, seat) for room, seat in seats.values()]


def info(turn: Turn, room: rooms.Room, seat: Seat) -> ops.RoomInfo:
    joined = seat.standing == MEMBER
    return ops.RoomInfo(
        topic=room.topic,
        name=room_name(room.topic),
        purpose=room.purpose,
        private=bool(room.private),
        listed=bool(room.listed),
        closed=bool(room.closed),
        opener=room.opener,
        opened_at=room.opened_at,
        head=room.head,
        member_count=room.member_count,
        last_seq=room.last_seq,
        last_at=room.last_at,
        joined=joined,
        invited=seat.standing == INVITED,
        read_seq=seat.read_seq if joined else 0,
        unread=tallies.count_unseen(turn.tx, room, turn.me.id, seat.read_seq) if joined else 0,
        epoch=turn.epoch,
    )


def participant(turn: Turn, who: str) -> Author:
    found = participants.find(turn.tx, who.removeprefix("@"))
    if found is None:
        raise NotFound(f"nobody is called {who!r}; agents() lists who has been here")
    return found


def _new_log(
    turn: Turn, topic: str, opener: Author, purpose: str, *, private: bool, listed: bool
) -> Log:
    room = rooms.Room(
        topic, secrets.randbits(63), purpose, int(private), int(listed), opener.id, turn.now
    )
    rooms.add(turn.tx, room)
    return Log(turn, room)


def _opening(opener: Author, what: str, purpose: str) -> str:
    return f"{opener.name} opened {what}" + (f": {one_line(purpose)}" if purpose.strip() else "")
