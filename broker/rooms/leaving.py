"""The ways out of a room: leaving, removal and closing."""

from broker.rooms import admission, lanes, rings
from broker.rooms.log import Log
from broker.rooms.membership import participant
from broker.rooms.runner import Context
from broker.store.rooms import members
from broker.store.rooms.members import INVITED, LEFT, MEMBER, REMOVED
from station_protocol.arguments import room_topic
from station_protocol.errors import Forbidden, InvalidRequest, NotFound
from station_protocol.names import fold
from station_protocol.operations import rooms as ops
from station_protocol.participants import Author
from station_protocol.topics import LOBBY


def leave(ctx: Context, op: ops.Leave) -> None:
    log = admission.existing(ctx, op.room)
    standing = members.seat(ctx.tx, log.room.id, ctx.me.id).standing
    if standing == MEMBER:
        _put_out(ctx, log, ctx.me, LEFT, f"{ctx.me.name} left")
    elif standing == INVITED:
        log.seat(ctx.me, LEFT, ctx.now)
    elif standing is None:
        admission.check_visible(log.room, standing)


def remove(ctx: Context, op: ops.Remove) -> None:
    log = _as_opener_or_human(ctx, op.room, "remove members of")
    # A member whose name was released since is still known by it here.
    namesakes = members.with_handles(ctx.tx, log.room.id, [fold(op.who)])
    who = namesakes[0][1] if len(namesakes) == 1 else participant(ctx, op.who)
    if who.id == ctx.me.id:
        raise InvalidRequest("you cannot remove yourself; leave the room instead")
    standing = members.seat(ctx.tx, log.room.id, who.id).standing
    was_rung = rings.void(ctx, log.room.topic, who)
    if standing == MEMBER:
        _put_out(ctx, log, who, REMOVED, f"{ctx.me.name} removed {who.name}")
    elif standing is None and not was_rung:
        raise NotFound(f"{who.name} is not in {log.room.topic}; members() lists who is")
    else:
        log.seat(who, REMOVED, ctx.now)


def close(ctx: Context, op: ops.CloseRoom) -> None:
    log = _as_opener_or_human(ctx, op.room, "close")
    if not log.room.closed:
        lanes.release_all(ctx, log)
        log.record("note", "room_closed", ctx.me, f"{ctx.me.name} closed the room", ctx.now)
        log.room.closed = 1


def _as_opener_or_human(ctx: Context, room: str, deed: str) -> Log:
    if room_topic(room) == LOBBY:
        raise Forbidden(f"nobody may {deed} the lobby")
    log, _ = admission.as_member(ctx, room)
    if ctx.me.id != log.room.opener and ctx.me.kind != "human":
        raise Forbidden(f"only its opener or a human member may {deed} {log.room.topic}")
    return log


def _put_out(ctx: Context, log: Log, who: Author, standing: str, summary: str) -> None:
    lanes.release_held(ctx, log, who)
    # The note comes first, so that it is the last entry which the leaver receives.
    if admission.keeps_notes(log):
        log.record("note", "participant_left", ctx.me, summary, ctx.now, about=who.id)
    log.seat(who, standing, ctx.now)
