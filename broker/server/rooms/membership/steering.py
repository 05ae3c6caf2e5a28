"""What sets a room's course: its purpose, its budget, its retention, and pausing it."""

from broker.server.access import audit
from broker.server.rooms.log.events import tell
from broker.server.rooms.log.log import Log, one_line
from broker.server.rooms.membership import admission, brakes, members, membership, rooms
from broker.server.rooms.runner import DEADLINES, Context, writes
from station_protocol.arguments import room_name
from station_protocol.errors import Forbidden
from station_protocol.operations import rooms as ops
from station_protocol.topics import LOBBY


@writes
def set_purpose(ctx: Context, op: ops.SetPurpose) -> ops.RoomInfo:
    log = admission.as_opener_or_human(ctx, op.room, "change the purpose of")
    log.require_open()
    if op.purpose != log.room.purpose:
        rooms.set_purpose(ctx.tx, log.room, op.purpose)
        deed = f"set the purpose: {one_line(op.purpose)}" if op.purpose else "cleared the purpose"
        tell(ctx, log, "purpose_changed", deed, data={"purpose": op.purpose})
    return _info(ctx, log)


@writes
def set_budget(ctx: Context, op: ops.SetBudget) -> ops.RoomInfo:
    log = _to_steer(ctx, op.room)
    room, by_person = log.room, _is_person(ctx)
    if not by_person and room.topic == LOBBY:
        raise Forbidden("only a human may set the lobby's budget")
    budget = brakes.DEFAULT_BUDGET if room.budget is None else room.budget
    lifts = op.turns != room.budget and (op.turns is None or op.turns > budget)
    if lifts and not by_person and (room.budget_by_person or ctx.caller.automated or ctx.me.guest):
        raise Forbidden(f"only a person may raise or lift the budget of {budget} in {room.topic}")
    if by_person:
        room.budget_by_person = int(op.turns is not None)
        log.changed()
    if op.turns != room.budget:
        deed = "lifted the budget" if op.turns is None else f"set the budget to {op.turns} messages"
        with brakes.easing(ctx, log):
            room.budget = op.turns
            tell(ctx, log, "budget_changed", deed, data={"budget": op.turns})
    return _info(ctx, log)


@writes
def set_retention(ctx: Context, op: ops.SetRetention) -> None:
    if ctx.caller.owner:  # The lobby's too.
        log = admission.existing(ctx, op.room)
    else:
        log = admission.as_opener_or_human(ctx, op.room, "set the retention of")
    retention = None if op.seconds is None else max(round(op.seconds * 1000), 1)
    if retention != log.room.retention_ms:
        log.room.retention_ms = retention
        log.changed()
        age = "the station's" if op.seconds is None else f"{op.seconds:g} s"
        if not log.room.closed:
            deed = f"set the retention to {age}"
            tell(ctx, log, "retention_changed", deed, data={"seconds": op.seconds})
        audit.record(ctx.tx, ctx.me, "room.retention", room_name(log.room.topic), ctx.now, age)
        ctx.tx.announce(DEADLINES, "0")


@writes
def pause(ctx: Context, op: ops.Pause) -> ops.RoomInfo:
    log = _as_person(ctx, op.room, "pause")
    if not log.room.paused:
        log.room.paused = 1
        tell(ctx, log, "room_paused", "paused the room")
    return _info(ctx, log)


@writes
def resume(ctx: Context, op: ops.Resume) -> ops.RoomInfo:
    log = _as_person(ctx, op.room, "resume")
    if log.room.paused or log.room.turns:
        with brakes.easing(ctx, log):
            log.room.paused = 0
            tell(ctx, log, "room_resumed", "resumed the room")
            brakes.renew(ctx, log)
    return _info(ctx, log)


def _is_person(ctx: Context) -> bool:
    return ctx.caller.operator or (ctx.me.kind == "human" and not ctx.caller.automated)


def _to_steer(ctx: Context, room: str) -> Log:
    """Whoever runs the station need not join a room to stop it."""
    log = admission.existing(ctx, room)
    if not (ctx.caller.operator and (ctx.caller.owner or not log.room.private)):
        admission.as_member(ctx, room)
    log.require_open()
    return log


def _as_person(ctx: Context, room: str, deed: str) -> Log:
    log = _to_steer(ctx, room)
    if not _is_person(ctx):
        raise Forbidden(
            f"only a person may {deed} {log.room.topic}: with a user key, "
            "or on the station's machine with no --name"
        )
    return log


def _info(ctx: Context, log: Log) -> ops.RoomInfo:
    return membership.info(ctx, log.room, members.seat(ctx.tx, log.room.id, ctx.me.id))
