"""What sets a room's course: its purpose, its pins, its budget, its retention, and pausing it."""

from broker.server.access import audit
from broker.server.rooms import bounds
from broker.server.rooms.log.log import Log, one_line
from broker.server.rooms.log.sql import entries, pins
from broker.server.rooms.membership import admission, membership
from broker.server.rooms.membership.sql import rooms
from broker.server.rooms.runner import DEADLINES, Context, reads, writes
from station_protocol.arguments import room_name
from station_protocol.envelope import Message
from station_protocol.errors import Forbidden
from station_protocol.operations import rooms as ops
from station_protocol.operations.messages import ListPins, Pin
from station_protocol.topics import LOBBY


@writes
def set_purpose(ctx: Context, op: ops.SetPurpose) -> ops.RoomInfo:
    log = admission.as_opener_or_human(ctx, op.room, "change the purpose of")
    log.require_open()
    if op.purpose != log.room.purpose:
        rooms.set_purpose(ctx.tx, log.room, op.purpose)
        deed = f"set the purpose: {one_line(op.purpose)}" if op.purpose else "cleared the purpose"
        _tell(ctx, log, "purpose_changed", deed, purpose=op.purpose)
    return _info(ctx, log)


@writes
def pin(ctx: Context, op: Pin) -> None:
    log, _ = admission.as_member(ctx, op.room)
    log.require_open()
    entry, pinned = log.message(op.message_id), pins.of_room(ctx.tx, log.room.id)
    if (entry.seq in pinned) != op.remove:
        return
    if not op.remove:
        bounds.check(len(pinned), bounds.PINS_PER_ROOM, "pins in a room", "remove one")
        pins.add(ctx.tx, log.room.id, entry.seq, ctx.me.kind == "human")
    elif pinned[entry.seq] and ctx.me.kind != "human":
        raise Forbidden(f"a person pinned #{entry.seq}, so only a human member may unpin it")
    else:
        pins.drop(ctx.tx, log.room.id, entry.seq)
    deed = "unpinned" if op.remove else "pinned"
    summary = f"{ctx.me.name} {deed} #{entry.seq}"
    log.record("event", f"message_{deed}", ctx.me, summary, ctx.now, in_reply_to=entry.message_id)


@reads
def list_pins(ctx: Context, op: ListPins) -> list[Message]:
    room = admission.as_member(ctx, op.room)[0].room.id
    return entries.at(ctx.tx, room, list(pins.of_room(ctx.tx, room)))


@writes
def set_budget(ctx: Context, op: ops.SetBudget) -> ops.RoomInfo:
    log, _ = admission.as_member(ctx, op.room)
    log.require_open()
    room, by_person = log.room, ctx.me.kind == "human"
    if not by_person and room.topic == LOBBY:
        raise Forbidden("only a human may set the lobby's budget")
    lifts = room.budget is not None and (op.turns is None or op.turns > room.budget)
    if lifts and room.budget_by_person and not by_person:
        raise Forbidden(
            f"a person set the budget of {room.budget} in {room.topic}, so only a human member "
            "may raise or lift it"
        )
    if by_person:
        room.budget_by_person = int(op.turns is not None)
        log.changed()
    if op.turns != room.budget:
        room.budget = op.turns
        deed = "lifted the budget" if op.turns is None else f"set the budget to {op.turns} messages"
        _tell(ctx, log, "budget_changed", deed, budget=op.turns)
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
            _tell(ctx, log, "retention_changed", f"set the retention to {age}", seconds=op.seconds)
        audit.record(ctx.tx, ctx.me, "room.retention", room_name(log.room.topic), ctx.now, age)
        ctx.tx.announce(DEADLINES, "0")


@writes
def pause(ctx: Context, op: ops.Pause) -> ops.RoomInfo:
    log = _as_human(ctx, op.room, "pause")
    if not log.room.paused:
        log.room.paused = 1
        _tell(ctx, log, "room_paused", "paused the room")
    return _info(ctx, log)


@writes
def resume(ctx: Context, op: ops.Resume) -> ops.RoomInfo:
    log = _as_human(ctx, op.room, "resume")
    if log.room.paused or log.room.turns:
        log.room.paused = log.room.turns = 0
        _tell(ctx, log, "room_resumed", "resumed the room")
    return _info(ctx, log)


def _as_human(ctx: Context, room: str, deed: str) -> Log:
    log, _ = admission.as_member(ctx, room)
    if ctx.me.kind != "human":
        raise Forbidden(f"only a human member may {deed} {log.room.topic}; that takes a user key")
    log.require_open()
    return log


def _tell(ctx: Context, log: Log, kind: str, deed: str, **data: object) -> None:
    log.record("event", kind, ctx.me, f"{ctx.me.name} {deed}", ctx.now, data=data or None)


def _info(ctx: Context, log: Log) -> ops.RoomInfo:
    return membership.describe(ctx, ops.DescribeRoom(log.room.topic))
