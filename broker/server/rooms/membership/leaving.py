"""The ways out of a room: leaving, removal and closing."""

from broker.server.access import audit
from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import admission, members
from broker.server.rooms.membership.members import INVITED, LEFT, MEMBER, REMOVED
from broker.server.rooms.membership.membership import participant
from broker.server.rooms.presence import rings
from broker.server.rooms.runner import Context, writes
from broker.server.rooms.work import lanes, tasks
from broker.server.store import participants
from station_protocol.arguments import room_name
from station_protocol.errors import InvalidRequest, NotFound
from station_protocol.hints import with_hint
from station_protocol.names import fold
from station_protocol.operations import rooms as ops
from station_protocol.participants import Author


@writes
def leave(ctx: Context, op: ops.Leave) -> None:
    log = admission.existing(ctx, op.room)
    standing = members.seat(ctx.tx, log.room.id, ctx.me.id).standing
    if standing == MEMBER:
        _put_out(ctx, log, ctx.me, LEFT, f"{ctx.me.name} left")
    elif standing == INVITED:
        log.seat(ctx.me, LEFT, ctx.now)
    elif standing is None:
        admission.check_visible(log.room, standing)


@writes
def remove(ctx: Context, op: ops.Remove) -> None:
    log = admission.as_opener_or_human(ctx, op.room, "remove members of")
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
        refusal = NotFound(f"{who.name} is not in {log.room.topic}")
        raise with_hint(refusal, "room.members", "{} lists who is")
    else:
        log.seat(who, REMOVED, ctx.now)
    known = participants.get(ctx.tx, who.id)
    if known is not None and known.guest not in (None, ctx.me.guest):
        for other in members.sharing_a_key(ctx.tx, log.room.id, who.id, MEMBER):
            _put_out(ctx, log, other, REMOVED, f"{ctx.me.name} removed {other.name}")


@writes
def close(ctx: Context, op: ops.CloseRoom) -> None:
    log = admission.as_administrator(ctx, op.room, "close")
    if not log.room.closed:
        lanes.release_all(ctx, log)
        log.record("room_closed", ctx.me, f"{ctx.me.name} closed the room", ctx.now)
        log.room.closed, log.room.paused = 1, 0
        if ctx.caller.owner:
            audit.record(ctx.tx, ctx.me, "room.close", room_name(log.room.topic), ctx.now)


def _put_out(ctx: Context, log: Log, who: Author, standing: str, summary: str) -> None:
    lanes.release_held(ctx, log, who, "its holder left")
    tasks.give_back_all(ctx, log, who)
    # The note comes first, so that it is the last entry which the leaver receives.
    if admission.keeps_notes(log):
        log.record("participant_left", ctx.me, summary, ctx.now, about=who.id)
    log.seat(who, standing, ctx.now)
