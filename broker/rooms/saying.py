"""A send: every check first, and then the entry and the work that it opens or settles."""

import hashlib

from broker.rooms import admission, bounds, lanes, results
from broker.rooms.log import Log
from broker.rooms.mentions import handles, is_spelt_plainly
from broker.rooms.runner import Context
from broker.store import artifacts
from broker.store.rooms import asks, entries, members, mentions
from station_protocol.arguments import lane_path
from station_protocol.envelope import ASKING_KINDS, KINDS, Message
from station_protocol.errors import (
    Conflict,
    InvalidRequest,
    Missed,
    NotFound,
    StationError,
    TooLarge,
)
from station_protocol.names import fold
from station_protocol.operations.messages import Say, Sent


def say(ctx: Context, op: Say, message_id: str) -> Sent:
    log = admission.existing(ctx, op.room)
    member = ctx.me.id in log.roster()
    standing = None if member else members.seat(ctx.tx, log.room.id, ctx.me.id).standing
    if not member and standing is None:
        admission.check_visible(log.room, None)
    ctx.check_epoch(op.epoch)
    key = None if op.idempotency_key is None else _retry_key(ctx.me.id, op.idempotency_key)
    original = None if key is None else entries.by_retry_key(ctx.tx, log.room.id, key)
    # Most sends change nothing before their entry, and so can leave it to that insert to notice a
    # repeated message_id. That makes them one statement.
    if original is None and (not member or op.kind == "lane_claimed"):
        original = _own(ctx, log, message_id)
    if original is None:
        if not member:
            admission.check_may_join(ctx, log, standing)
        try:
            return _post(ctx, log, op, message_id, key, member)
        except StationError:
            original = _own(ctx, log, message_id)
            if original is None:
                raise
    return _again(ctx, log, op, original, member=member)


def _post(ctx: Context, log: Log, op: Say, message_id: str, key: str | None, member: bool) -> Sent:
    tx, me, room = ctx.tx, ctx.me, log.room
    log.require_open()
    if op.after_seq is not None:
        log.check_cursor(op.after_seq)
    for ref in op.refs:
        if not artifacts.exists(tx, ref):
            raise NotFound(f"there is no artifact {ref}; put it before naming it in refs")

    path = None if op.lane is None else lane_path(op.lane)
    parent = released = None
    if op.kind == "lane_released":
        released = lanes.to_release(ctx, log, op)
    if op.in_reply_to is not None and released is None:
        parent = _parent(ctx, log, op, op.in_reply_to)
    if op.kind == "lane_claimed" and (renewed := lanes.renew(ctx, log, op, path)) is not None:
        return _again(ctx, log, op, renewed, member=True)
    mentioned, unresolved = _resolve(ctx, log, op.text)
    unseen = _check_read(ctx, log, op)
    if op.kind == "lane_claimed":
        lanes.check_free(ctx, log, path)
        lanes.lapse(ctx, log)

    if not member:
        admission.let_in(ctx, log, me)
    message = Message(
        message_id=message_id,
        room_topic=room.topic,
        in_reply_to=op.in_reply_to,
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
    )
    log.append(message, ctx.now, key)
    if mentioned or me.kind == "human":
        _call_attention(ctx, log, message)
    if released is not None:
        lanes.release(ctx, log, released)
    elif op.kind == "lane_claimed":
        lanes.claim(ctx, log, message, op.ttl)
    elif op.kind != "remark_made":
        _track(ctx, log, message, parent)
    return Sent(message, False, unseen, unresolved, ctx.epoch)


def _retry_key(sender: str, key: str) -> str:
    return hashlib.sha256(f"{sender}{key}".encode()).hexdigest()[:32]


def _own(ctx: Context, log: Log, message_id: str) -> Message | None:
    found = entries.by_id(ctx.tx, log.room.id, message_id)
    return found if found and (found.sender, found.type) == (ctx.me.id, "message") else None


def _again(ctx: Context, log: Log, op: Say, original: Message, *, member: bool) -> Sent:
    """A repeat tells what the first answer told, which its sender may never have had."""
    unseen = None
    if op.after_seq is not None:
        since = min(op.after_seq, original.seq)
        unseen = log.unseen(ctx.me.id, since) - log.unseen(ctx.me.id, original.seq)
    unresolved = _resolve(ctx, log, original.text, original.mentions)[1] if member else []
    return Sent(original, True, unseen, unresolved, ctx.epoch)


def _parent(ctx: Context, log: Log, op: Say, message_id: str) -> Message:
    parent = entries.by_id(ctx.tx, log.room.id, message_id)
    if parent is None:
        raise InvalidRequest(
            f"in_reply_to {message_id} names no message of {log.room.topic}; "
            "use a message_id that you read in this room"
        )
    needed = KINDS[op.kind].names
    if needed is not None and parent.kind != needed:
        raise InvalidRequest(
            f"{op.kind} must reply to a {needed}, but in_reply_to names a {parent.kind}"
        )
    if op.kind == "lane_released":
        raise Conflict(
            f"the lane claimed at seq {parent.seq} was already released or has lapsed; "
            "lanes() lists the open ones"
        )
    return parent


def _resolve(
    ctx: Context, log: Log, text: str, among: list[str] | None = None
) -> tuple[list[str], list[str]]:
    """The ids of the members that a text mentions, and the handles that match nobody."""
    typed = handles(text) if "@" in text else None
    if not typed:
        return [], []
    if len(typed) > bounds.HANDLES_PER_MESSAGE:
        raise TooLarge(
            f"the text has {len(typed)} @handles; the limit is {bounds.HANDLES_PER_MESSAGE}. "
            "Put those that mean nobody in a code block"
        )
    names = {handle: fold(handle[1:]) for handle in typed if is_spelt_plainly(handle)}
    known = [(fold(ctx.me.name), ctx.me)]  # The sender may be joining with this very message.
    if names:
        known += members.with_handles(ctx.tx, log.room.id, list(names.values()))
    mentioned: dict[str, None] = {}
    unresolved = []
    for handle in typed:
        ids = [
            member.id
            for name, member in known
            if name == names.get(handle) and (among is None or member.id in among)
        ]
        mentioned.update(dict.fromkeys(ids))
        if not ids:
            unresolved.append(handle)
    return list(mentioned), unresolved


def _check_read(ctx: Context, log: Log, op: Say) -> int | None:
    if op.after_seq is None and not op.require_read:
        return None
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


def _call_attention(ctx: Context, log: Log, message: Message) -> None:
    for audience in [mentions.EVERYONE] if ctx.me.kind == "human" else _others(message):
        mentions.add(ctx.tx, log.room.id, message.seq, message.sender, audience)


def _track(ctx: Context, log: Log, message: Message, parent: Message | None) -> None:
    room = log.room.id
    if message.kind in ASKING_KINDS:
        for audience in _others(message) or [asks.ANYONE]:
            asks.add(ctx.tx, room, message.seq, message.kind, message.sender, audience)
    if parent is not None:
        if parent.kind in ASKING_KINDS and KINDS[parent.kind].answered_by == message.kind:
            asks.settle(ctx.tx, room, parent.seq)
        results.track(ctx, log, message, parent)


def _others(message: Message) -> list[str]:
    return [mentioned for mentioned in message.mentions if mentioned != message.sender]
