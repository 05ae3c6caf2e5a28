"""The life of a room: opening, joining and inviting."""

import hashlib
import secrets
from dataclasses import asdict

from msgspec.structs import replace

from broker.server.rooms import bounds
from broker.server.rooms.log import addressing, entries, mentions, tallies
from broker.server.rooms.log.log import Log, one_line
from broker.server.rooms.membership import admission, brakes, members, rooms
from broker.server.rooms.membership.members import INVITED, MEMBER, NO_SEAT, REMOVED, Seat
from broker.server.rooms.runner import Context, reads, writes
from broker.server.store.base import marks
from broker.server.store.schema import get_meta
from station_protocol.arguments import room_name
from station_protocol.envelope import PREVIEW_CHARS, STATION
from station_protocol.errors import Conflict, Forbidden, NotFound
from station_protocol.hints import with_hint
from station_protocol.operations import rooms as ops
from station_protocol.participants import Author
from station_protocol.topics import LOBBY

ANY_DELETED = "room_deleted"
"""In `meta`, once any room has been."""
_LOBBY_PURPOSE = "Ask for help and offer it. New public rooms are announced here."


def derived_id(*parts: object) -> str:
    """32 hex digits that each try of a call arrives at again."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def ensure_lobby(ctx: Context) -> None:
    if Log.find(ctx, LOBBY) is None:
        _new_log(ctx, LOBBY, STATION, _LOBBY_PURPOSE, private=False, listed=True)


def open_room(ctx: Context, topic: str, op: ops.OpenRoom) -> ops.RoomInfo:
    log = Log.find(ctx, topic)
    standing = log and members.seat(ctx.tx, log.room.id, ctx.me.id).standing
    hidden = log is not None and log.room.private and standing not in (MEMBER, INVITED)
    # Only a key that could have opened it learns that a hidden room has the name.
    known = log is not None and not hidden and ctx.caller.grants.may_read_room(topic)
    ctx.caller.grants.check_room(topic, write=not known)
    if hidden:
        raise (Forbidden if op.private else Conflict)(
            f"the name {room_name(topic)!r} is not available; choose another"
        )
    if log is None:
        check_may_open(ctx, ctx.me)
        brakes.check_may_open(ctx)
        listed = op.name is not None and not op.private
        log = create(ctx, topic, ctx.me, op.purpose, private=op.private, listed=listed)
        return info(ctx, log.room, Seat(MEMBER, 0))
    if bool(log.room.private) != op.private:
        raise Conflict(
            f"the name {room_name(topic)!r} is taken by a room that is not "
            f"{'private' if op.private else 'public'}; choose another name"
        )
    log.require_open()
    joined = join(ctx, ops.Join(topic))
    if op.purpose.strip() in ("", joined.purpose.strip()):
        return joined
    kept = f"the purpose {one_line(joined.purpose)!r}" if joined.purpose else "no purpose"
    return replace(joined, warning=f"{joined.name} exists with {kept}; you joined it as it is")


def check_may_open(ctx: Context, opener: Author) -> None:
    opened = ctx.tx.value("SELECT COUNT(*) FROM rooms WHERE opener = ? AND closed = 0", opener.id)
    bounds.check(opened, bounds.OPEN_ROOMS_PER_OPENER, "open rooms for one opener", "close one")
    admission.check_has_space(ctx, None, opener)


def create(
    ctx: Context, topic: str, opener: Author, purpose: str, *, private: bool, listed: bool
) -> Log:
    log = _new_log(ctx, topic, opener, purpose, private=private, listed=listed)
    log.room.budget = ctx.settings.budget
    log.room.budget_by_person = int(log.room.budget is not None)
    log.seat(opener, MEMBER, ctx.now)
    log.record("room_opened", opener, _opening(opener, "the room", purpose), ctx.now)
    return log


def announcement_id(room: rooms.Room) -> str:
    return derived_id("announcement", room.id)


def announce(ctx: Context, room: ops.RoomInfo) -> None:
    """Tell the lobby of a listed room, unless it has been told."""
    lobby = admission.existing(ctx, LOBBY)
    note_id = announcement_id(admission.existing(ctx, room.topic).room)
    if entries.find(ctx.tx, lobby.room.id, note_id) is None:
        summary = _opening(ctx.me, room.topic, room.purpose)
        lobby.record("room_opened", ctx.me, summary, ctx.now, message_id=note_id, about=room.topic)


@writes
def join(ctx: Context, op: ops.Join) -> ops.RoomInfo:
    log, seat = admission.visible(ctx, op.room)
    if seat.standing != MEMBER:
        admission.check_may_join(ctx, log, seat.standing)
        admission.let_in(ctx, log, ctx.me)
    return info(ctx, log.room, Seat(MEMBER, seat.read_seq))


@writes
def invite(ctx: Context, op: ops.Invite) -> None:
    log = admission.open_to_me(ctx, op.room)
    guest = participant(ctx, op.who)
    if members.seat(ctx.tx, log.room.id, guest.id).standing not in (MEMBER, INVITED):
        bounds.check(
            members.count_open_rooms(ctx.tx, guest.id, INVITED),
            bounds.INVITATIONS_PER_INVITEE,
            "invitations for one participant",
            f"{guest.name} must join or leave some of those rooms",
        )
        log.seat(guest, INVITED, ctx.now)


@reads
def describe(ctx: Context, op: ops.DescribeRoom) -> ops.RoomInfo:
    log, seat = admission.visible(ctx, op.room)
    return info(ctx, log.room, seat)


@reads
def list_members(ctx: Context, op: ops.ListMembers) -> list[ops.Member]:
    log, _ = admission.as_member(ctx, op.room)
    return members.listing(ctx.tx, log.room.id)


@reads
def list_rooms(ctx: Context, op: ops.ListRooms) -> list[ops.RoomInfo]:
    seats: dict[str, tuple[rooms.Room, Seat]] = {}
    for standing in (MEMBER, INVITED):
        for room, read_seq in rooms.of_participant(ctx.tx, ctx.me.id, standing):
            seats[room.topic] = room, Seat(standing, read_seq)
    if op.all and not ctx.caller.owner:
        raise Forbidden("only the owner may list all rooms; `station url --owner` prints its URL")
    most = bounds.SHOWN_TO_OWNER if op.all else bounds.SHOWN_PUBLIC_ROOMS
    barred = {room.id for room, _ in rooms.of_participant(ctx.tx, ctx.me.id, REMOVED)}
    for room in rooms.listed(ctx.tx, most, unlisted_too=op.all):
        if room.private:
            room.purpose, room.head = "", None
        seats.setdefault(room.topic, (room, Seat(REMOVED, 0) if room.id in barred else NO_SEAT))
    seats = {topic: each for topic, each in seats.items() if ctx.caller.grants.may_read_room(topic)}
    if sum(len(room.purpose.encode()) for room, _ in seats.values()) > ctx.limits.page_bytes // 2:
        for room, _ in seats.values():
            room.purpose = one_line(room.purpose, PREVIEW_CHARS // 4)
    return [info(ctx, room, seat) for room, seat in seats.values()]


def info(ctx: Context, room: rooms.Room, seat: Seat) -> ops.RoomInfo:
    joined, me, calling = seat.standing == MEMBER, ctx.me.id, []
    if joined and seat.read_seq < room.last_seq:
        calling = mentions.newest(ctx.tx, room.id, me, me, seat.read_seq, bounds.COUNTED_PER_ROOM)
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
        unread=tallies.count_unseen(ctx.tx, room, ctx.me.id, seat.read_seq) if joined else 0,
        epoch=ctx.epoch_of(room),
        brake=brakes.brake(ctx, room),
        removed=seat.standing == REMOVED,
        mentions=len(calling),
        retention=room.retention_ms and room.retention_ms / 1000,
        read_only=not ctx.caller.grants.may_write_room(room.topic),
    )


def participant(ctx: Context, who: str) -> Author:
    found = addressing.find(ctx, who.removeprefix("@"))
    if found is None:
        refusal = NotFound(f"nobody is called {who!r}")
        raise with_hint(refusal, "presence.list", "{} lists who has been here")
    return found


def _new_log(
    ctx: Context, topic: str, opener: Author, purpose: str, *, private: bool, listed: bool
) -> Log:
    room = rooms.Room(
        topic, secrets.randbits(63), purpose, int(private), int(listed), opener.id, ctx.now
    )
    room.own_epoch = int(get_meta(ctx.tx, ANY_DELETED) is not None)
    row = asdict(room)
    ctx.tx.change(f"INSERT INTO rooms ({', '.join(row)}) VALUES {marks(row)}", *row.values())
    return Log(ctx, room)


def _opening(opener: Author, what: str, purpose: str) -> str:
    return f"{opener.name} opened {what}" + (f": {one_line(purpose)}" if purpose.strip() else "")
