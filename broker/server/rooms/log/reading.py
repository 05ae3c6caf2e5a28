"""Pages of a log, and read positions."""

from broker.server.rooms import bounds
from broker.server.rooms.log import attention
from broker.server.rooms.log.sql import entries, mentions
from broker.server.rooms.log.transcript import render
from broker.server.rooms.membership import admission, brakes
from broker.server.rooms.membership.sql import members
from broker.server.rooms.runner import NUDGES, Context, reads, writes
from station_protocol.envelope import Message
from station_protocol.errors import Closed
from station_protocol.operations.messages import (
    GetMessage,
    MarkRead,
    MarkUnread,
    Page,
    Read,
    Transcript,
    Wait,
)


def read(ctx: Context, op: Read) -> Page:
    """For a `Wait` the page is empty and `timed_out`, unless there is news."""
    log, seat = admission.as_member(ctx, op.room)
    ctx.check_epoch(log.room, op.epoch, op.after_seq or (op.before_seq or 1) - 1)
    room = log.room
    max_bytes = min(op.max_bytes or ctx.limits.page_bytes, ctx.limits.page_bytes)
    end = room.last_seq if op.before_seq is None else min(room.last_seq, op.before_seq - 1)
    quiet = False
    if op.after_seq is None and op.before_seq is not None:
        start = max(end - op.limit + 1, 1)
        found = entries.span(ctx.tx, room.id, start, end, max_bytes, keep_last=True)
        has_more = bool(found) and found[0].seq > room.first_seq
        pruned = start < room.first_seq and end > 0 and not has_more
        cursor = max(end, 0)
    else:
        after = seat.read_seq if op.after_seq is None else op.after_seq
        log.check_cursor(after)
        quiet = isinstance(op, Wait) and not attention.has_news(ctx, room, after, op)
        if quiet and room.closed:
            raise Closed(f"{room.topic} is closed, and nothing more will come; stop waiting on it")
        start = max(after + 1, room.first_seq)
        last = min(end, start + op.limit - 1)
        found = [] if quiet else entries.span(ctx.tx, room.id, start, last, max_bytes)
        cursor = found[-1].seq if found else start - 1
        has_more = not quiet and cursor < end
        pruned = after + 1 < room.first_seq
    return Page(
        messages=found,
        read_seq=seat.read_seq,
        next_after_seq=cursor,
        has_more=has_more,
        timed_out=quiet,
        first_seq=room.first_seq,
        last_seq=room.last_seq,
        pruned=pruned,
        closed=bool(room.closed),
        epoch=ctx.epoch_of(log.room),
        skipped=_settles_a_mention(ctx, room.id, seat.read_seq, op, found),
        brake=brakes.brake(ctx, room),
    )


def _settles_a_mention(
    ctx: Context, room: int, read_seq: int, op: Read, found: list[Message]
) -> bool:
    if op.after_seq == read_seq:
        return mentions.any_kept(ctx.tx, room, ctx.me.id, 0, read_seq, mentions.OFFERED)
    if not found or found[0].seq > read_seq:
        return False
    return mentions.any_kept(ctx.tx, room, ctx.me.id, found[0].seq - 1, found[-1].seq)


@writes
def mark_read(ctx: Context, op: MarkRead) -> int:
    log, seat = admission.as_member(ctx, op.room)
    ctx.check_epoch(log.room, op.epoch, op.seq)
    log.check_cursor(op.seq, "seq")
    attention.page_shown(ctx, log.room.id, seat.read_seq, op)
    if op.seq > seat.read_seq:
        members.set_read_seq(ctx.tx, log.room.id, ctx.me.id, op.seq)
    return max(op.seq, seat.read_seq)


@writes
def mark_unread(ctx: Context, op: MarkUnread) -> int:
    log, seat = admission.as_member(ctx, op.room)
    log.check_cursor(op.seq, "seq")
    position = min(op.seq - 1, seat.read_seq)
    mentions.forget(ctx.tx, log.room.id, ctx.me.id, position, log.room.last_seq)
    mentions.bring_back(ctx.tx, log.room.id, ctx.me.id, op.seq - 1, log.room.last_seq)
    members.set_read_seq(ctx.tx, log.room.id, ctx.me.id, position)
    ctx.tx.announce(NUDGES, ctx.me.id)
    return position


@reads
def get_message(ctx: Context, op: GetMessage) -> Message:
    return admission.as_member(ctx, op.room)[0].message(op.message_id)


@reads
def transcript(ctx: Context, op: Transcript) -> str:
    room = admission.as_member(ctx, op.room)[0].room
    max_bytes = min(op.max_bytes or ctx.limits.page_bytes, ctx.limits.page_bytes)
    start = room.last_seq - bounds.SHOWN_IN_TRANSCRIPT + 1
    found = entries.span(ctx.tx, room.id, start, room.last_seq, 4 * max_bytes, keep_last=True)
    return render(room.topic, room.purpose, found, max_bytes)
