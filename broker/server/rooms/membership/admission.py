"""Who gets into a room, and what the others are told."""

from broker.server.rooms import bounds
from broker.server.rooms.log import addressing
from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import members, rooms
from broker.server.rooms.membership.members import INVITED, MEMBER, REMOVED, Seat
from broker.server.rooms.runner import Context
from station_protocol.arguments import room_topic
from station_protocol.errors import Forbidden, NotFound
from station_protocol.hints import with_hint
from station_protocol.participants import Author
from station_protocol.topics import LOBBY


def no_such_room(topic: str) -> NotFound:
    """The one answer for a room that does not exist, and for a private one to an outsider."""
    return NotFound(f"there is no room {topic}; check the name, open it, or ask for an invitation")


def existing(ctx: Context, room: str) -> Log:
    topic = room_topic(room)
    log = Log.find(ctx, topic)
    if log is None:
        raise no_such_room(topic)
    return log


def check_visible(room: rooms.Room, standing: str | None) -> None:
    if room.private and standing not in (MEMBER, INVITED):
        raise no_such_room(room.topic)


def visible(ctx: Context, room: str) -> tuple[Log, Seat]:
    """A room that the caller may know of, member or not."""
    log = existing(ctx, room)
    seat = members.seat(ctx.tx, log.room.id, ctx.me.id)
    check_visible(log.room, seat.standing)
    return log, seat


def as_member(ctx: Context, room: str) -> tuple[Log, Seat]:
    """A room that the caller is a member of."""
    log, seat = visible(ctx, room)
    if seat.standing == REMOVED:
        raise _removed(log)
    if seat.standing != MEMBER:
        refusal = Forbidden(f"you are not a member of {log.room.topic}")
        raise with_hint(refusal, "room.join", "join first, with {}")
    return log, seat


def open_to_me(ctx: Context, room: str) -> Log:
    """A room that the caller is a member of, and that is not closed."""
    log, _ = as_member(ctx, room)
    log.require_open()
    return log


def overseen(ctx: Context, room: str | None) -> list[rooms.Room]:
    """That room, or all the caller's. Whoever runs the station need not join a public one."""
    if room is not None:
        log = existing(ctx, room)
        is_mine_to_see = ctx.caller.operator and not log.room.private
        return [log.room if is_mine_to_see else as_member(ctx, room)[0].room]
    found = [each for each, _ in rooms.of_participant(ctx.tx, ctx.me.id, MEMBER)]
    found += rooms.listed(ctx.tx, bounds.SHOWN_PUBLIC_ROOMS) if ctx.caller.operator else []
    allowed = {each.id: each for each in found if ctx.caller.grants.may_read_room(each.topic)}
    return [*allowed.values()]


def as_opener_or_human(ctx: Context, room: str, deed: str) -> Log:
    if room_topic(room) == LOBBY:
        raise Forbidden(f"nobody may {deed} the lobby")
    log, _ = as_member(ctx, room)
    if ctx.me.id != log.room.opener and ctx.me.kind != "human":
        raise Forbidden(f"only its opener or a human member may {deed} {log.room.topic}")
    return log


def as_administrator(ctx: Context, room: str, deed: str) -> Log:
    """Like `as_opener_or_human`, but the station's owner need not be in the room, or know of it."""
    if ctx.caller.owner and room_topic(room) != LOBBY:
        return existing(ctx, room)
    return as_opener_or_human(ctx, room, deed)


def check_may_join(ctx: Context, log: Log, standing: str | None) -> None:
    check_visible(log.room, standing)
    if standing == REMOVED or (standing != INVITED and _is_barred_guest(ctx, log)):
        raise _removed(log)
    check_has_space(ctx, log, ctx.me)


def _is_barred_guest(ctx: Context, log: Log) -> bool:
    """A guest makes names at will, so its removal holds for its whole key."""
    if ctx.me.guest is None or not members.sharing_a_key(ctx.tx, log.room.id, ctx.me.id, REMOVED):
        return False
    return not members.sharing_a_key(ctx.tx, log.room.id, ctx.me.id, MEMBER)


def check_has_space(ctx: Context, log: Log | None, who: Author) -> None:
    if log is not None:
        most = bounds.MEMBERS_OF_LOBBY if log.room.topic == LOBBY else bounds.MEMBERS_PER_ROOM
        bounds.check(log.room.member_count, most, "members in this room", "use another room")
        if log.room.topic == LOBBY or log.room.closed:
            return
    joined = members.count_open_rooms(ctx.tx, who.id, MEMBER)
    bounds.check(
        joined, bounds.ROOMS_PER_MEMBER, "open rooms for one member", f"{who.name} must leave one"
    )


def let_in(ctx: Context, log: Log, who: Author) -> None:
    log.seat(who, MEMBER, ctx.now)
    addressing.hand_over_waiting(ctx, log, who)
    if keeps_notes(log):
        log.record("participant_joined", who, f"{who.name} joined", ctx.now, about=who.id)


def keeps_notes(log: Log) -> bool:
    """The lobby would be all comings and goings, and a closed room's log has ended."""
    return log.room.topic != LOBBY and not log.room.closed


def may_name(ctx: Context, topic: str) -> bool:
    """Whether the room may be named to the caller. An unlisted room's name is its key."""
    log = Log.find(ctx, topic)
    if log is None or not ctx.caller.grants.may_read_room(topic):
        return False
    return bool(log.room.listed or ctx.me.id in log.roster())


def companions(ctx: Context) -> frozenset[str] | None:
    """The only participants that a key with some rooms is shown. For any other key, None."""
    if not ctx.caller.grants.some_rooms:
        return None
    sql = (
        "SELECT DISTINCT participant FROM members WHERE standing = 'member' AND room IN"
        " (SELECT room FROM members WHERE participant = ? AND standing = 'member')"
    )
    return frozenset([*ctx.tx.column(sql, ctx.me.id), ctx.me.id])


def _removed(log: Log) -> Forbidden:
    return Forbidden(f"you were removed from {log.room.topic}; ask a member for an invitation")
