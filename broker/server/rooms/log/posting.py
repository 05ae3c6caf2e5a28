"""A send: every check first, and then the entry and the work that it opens or settles."""

import hashlib

from msgspec.structs import replace

from broker.server.rooms import bounds
from broker.server.rooms.artifacts import files
from broker.server.rooms.log import addressing, entries, reading
from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import admission, brakes, members
from broker.server.rooms.runner import Context
from broker.server.rooms.work import asks, lanes, results, tasks
from station_protocol.arguments import entry_ref, lane_path
from station_protocol.envelope import ASKING_KINDS, KINDS, Message
from station_protocol.errors import Conflict, InvalidRequest, Missed, StationError
from station_protocol.hints import with_hint
from station_protocol.operations.artifacts import file_name
from station_protocol.operations.messages import Say, Sent


def say(ctx: Context, op: Say, topic: str, message_id: str) -> Sent:
    if (log := Log.find(ctx, topic)) is None:
        raise admission.no_such_room(topic)
    member = ctx.me.id in log.roster()
    standing = None if member else members.seat(ctx.tx, log.room.id, ctx.me.id).standing
    if not member and standing is None:
        admission.check_visible(log.room, None)
    if op.epoch not in (epoch := ctx.epoch_of(log.room), None):
        ctx.check_epoch(log.room, op.epoch, op.after_seq or 0)
    key = original = None
    if op.idempotency_key is not None:
        key = hashlib.sha256(f"{ctx.me.id}{op.idempotency_key}".encode()).hexdigest()[:32]
        original = next(iter(entries.where(ctx.tx, log.room.id, "retry_key = ?", key)), None)
    # Most sends change nothing before their entry, and so can leave it to that insert to notice a
    # repeated message_id. That makes them one statement.
    if original is None and (not member or op.kind == "lane_claimed" or op.wait_reply_seconds):
        original = _own(ctx, log, message_id)
    if original is None:
        if not member:
            admission.check_may_join(ctx, log, standing)
        try:
            return _post(ctx, log, op, message_id, key, epoch, member)
        except StationError:
            original = _own(ctx, log, message_id)
            if original is None:
                raise
    if original.kind == "lane_claimed" and original.lane is not None:
        lanes.claim_again(ctx, log, original, op.ttl)
    return _again(ctx, log, op, original, member=member)


def _post(
    ctx: Context, log: Log, op: Say, message_id: str, key: str | None, epoch: str, member: bool
) -> Sent:
    me, room = ctx.me, log.room
    log.require_open()
    if op.after_seq is not None:
        log.check_cursor(op.after_seq)
    attached = [files.attachable(ctx, ref) for ref in op.refs] if op.refs else []
    for at, name in enumerate(op.file_names):
        attached[at] = replace(attached[at], name=file_name(name))

    path = None if op.lane is None else lane_path(op.lane)
    reply_to = None if op.in_reply_to is None else entry_ref(op.in_reply_to, "in_reply_to")
    parent = released = None
    if op.kind == "lane_released":
        released = lanes.to_release(ctx, log, reply_to, path)
    if reply_to is not None and released is None:
        parent = _parent(ctx, log, op, reply_to)
    if op.kind == "lane_claimed" and (renewed := lanes.renew(ctx, log, op, path)) is not None:
        return _again(ctx, log, op, renewed, member=True)
    brakes.check_may_send(ctx, room, op.kind)
    mentioned, unresolved = addressing.mentioned(ctx, log, op.text)
    to = [each.id for each in addressing.named(ctx, log, op.to)] if op.to else []
    if op.kind == "question_asked" and me.id in to:
        raise InvalidRequest("you cannot ask yourself; leave your own name out of to")
    unseen = _check_read(ctx, log, op) if op.require_read or op.after_seq is not None else None
    if op.kind == "lane_claimed":
        lanes.check_free(ctx, log, op, path)
        lanes.lapse(ctx, log)

    if not member:
        admission.let_in(ctx, log, me)
    message = Message(
        message_id=message_id,
        room_topic=room.topic,
        in_reply_to=replied.message_id if (replied := released or parent) else None,
        sent_at=ctx.now if op.sent_at is None else op.sent_at,
        sender=me.id,
        kind=op.kind,
        text=op.text,
        refs=list(op.refs),
        seq=room.last_seq + 1,
        author=me,
        mentions=mentioned,
        type="message",
        lane=path if released is None else released.lane,
        to=to,
        files=attached,
    )
    log.append(message, ctx.now, key)
    if attached:
        files.attach(ctx, room.id, message)
    if op.after_seq:
        reading.confirm_to(ctx, room.topic, op.after_seq)
    elif ctx.caller.automated:
        reading.confirm_offered(ctx, room.id)
    if me.kind != "human":
        brakes.count_turn(ctx, log, automated=ctx.caller.automated)
    elif op.kind not in ("lane_claimed", "lane_released"):  # Only a person's words renew it.
        brakes.renew(ctx, log)
    if released is not None:
        lanes.release(ctx, log, released)
    elif op.kind == "lane_claimed":
        lanes.claim(ctx, log, message, op)
    if parent is not None or op.kind in ASKING_KINDS:
        _track(ctx, log, message, parent, unresolved)
    return Sent(message, False, unseen, unresolved, epoch, brake=brakes.brake(ctx, room))


def _own(ctx: Context, log: Log, message_id: str) -> Message | None:
    found = entries.find(ctx.tx, log.room.id, message_id)
    return found if found and (found.sender, found.type) == (ctx.me.id, "message") else None


def _again(ctx: Context, log: Log, op: Say, original: Message, *, member: bool) -> Sent:
    """A repeat tells what the first answer told, which its sender may never have had."""
    unseen = None
    if op.after_seq is not None:
        since = min(op.after_seq, original.seq)
        unseen = log.unseen(ctx.me.id, since) - log.unseen(ctx.me.id, original.seq)
    unresolved = (
        addressing.mentioned(ctx, log, original.text, original.mentions)[1] if member else []
    )
    brake = brakes.brake(ctx, log.room) if member else None
    return Sent(original, True, unseen, unresolved, ctx.epoch_of(log.room), brake=brake)


def _parent(ctx: Context, log: Log, op: Say, ref: str | int) -> Message:
    parent = log.message(ref) if isinstance(ref, int) else entries.find(ctx.tx, log.room.id, ref)
    if parent is None:
        raise InvalidRequest(
            f"in_reply_to {ref} names no message of {log.room.topic}; "
            "use a message_id that you read in this room",
            argument="in_reply_to",
        )
    needed = KINDS[op.kind].names
    if needed is not None and parent.kind != needed:
        raise InvalidRequest(
            f"{op.kind} must reply to a {needed}, but in_reply_to names a {parent.kind}",
            argument="in_reply_to",
        )
    if op.kind == "lane_released":
        refusal = Conflict(
            f"the lane claimed at seq {parent.seq} was already released or has lapsed"
        )
        raise with_hint(refusal, "work.lanes", "{} lists the open ones")
    return parent


def _check_read(ctx: Context, log: Log, op: Say) -> int | None:
    since = op.after_seq
    if since is None:
        since = members.seat(ctx.tx, log.room.id, ctx.me.id).read_seq
    unseen = log.unseen(ctx.me.id, since)
    if unseen and op.require_read:
        shown = min(unseen, bounds.SHOWN_MISSED)
        missed = entries.newest_unseen(ctx.tx, log.room.id, ctx.me.id, shown)
        raise Conflict(
            f"not sent: you have not seen {unseen} {'entry' if unseen == 1 else 'entries'} of "
            f"{log.room.topic} after seq {since}; read on from there, then send again",
            missed=[Missed(entry.seq, entry.author, entry.preview) for entry in missed],
            unseen=unseen,
        )
    return None if op.after_seq is None else unseen


def _track(
    ctx: Context, log: Log, message: Message, parent: Message | None, unresolved: list[str]
) -> None:
    if message.kind in ASKING_KINDS:
        audiences = addressing.audiences(ctx, log, message, unresolved)
        for audience in audiences:
            asks.add(ctx.tx, log.room.id, message.seq, message.kind, message.sender, audience)
        if message.kind == tasks.KIND:
            tasks.add(ctx, log, message, audiences)
    if parent is None:
        return
    reading.replied(ctx, log.room.id, parent, message)
    results.track(ctx, log, message, parent)
    if parent.kind == "question_asked":
        asks.replied(ctx, log, parent, message)
    elif (parent.kind, message.kind) == (tasks.KIND, "result_reported"):
        tasks.reported(ctx, log, parent, message)
    elif message.kind == "claim_disputed" and message.sender != parent.sender:
        tasks.disputed(ctx, log, parent)
