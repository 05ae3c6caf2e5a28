"""Pages of a log, read positions, and when a mention has been shown."""

from functools import partial

from broker.server.rooms import bounds
from broker.server.rooms.log import entries, mentions, tallies
from broker.server.rooms.log.mentions import EVERYONE, OFFERED, SHOWN, SKIPPED
from broker.server.rooms.log.transcript import render
from broker.server.rooms.membership import admission, brakes, members, rooms
from broker.server.rooms.runner import NUDGES, Context, reads, writes
from station_protocol.arguments import MAX_SEQ
from station_protocol.envelope import STATION, Message
from station_protocol.errors import Closed
from station_protocol.operations.messages import (
    GetMessage,
    MarkRead,
    MarkShown,
    MarkUnread,
    Page,
    Read,
    Transcript,
    Wait,
)
from station_protocol.operations.work import WaitAny

_ANSWERS = ("answer_given", "result_reported", "claim_disputed", "help_offered", "question_asked")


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
        quiet = isinstance(op, Wait) and not has_news(ctx, room, after, op)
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
    _page_shown(ctx, log.room.id, seat.read_seq, op)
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


# What is news to a member, and which mentions are still pending


def has_news(ctx: Context, room: rooms.Room, after_seq: int, op: Wait | WaitAny) -> bool:
    """Whether what follows `after_seq` ends this wait."""
    tx, me = ctx.tx, ctx.me.id
    last = brakes.wakes_until(ctx, room)
    if after_seq >= last:
        return False
    unseen = partial(tallies.count_unseen, tx, room, me)
    if last < room.last_seq and unseen(after_seq) == unseen(last):
        return False
    if op.mentions_only:
        return any(mentions.newest(tx, room.id, who, me, after_seq, 1) for who in (EVERYONE, me))
    if not unseen(after_seq):
        return False
    return not op.skip_joins or entries.any_news(tx, room.id, me, after_seq)


def _page_shown(ctx: Context, room: int, read_seq: int, op: MarkRead) -> None:
    """Keep pending what a move of the read position passes without showing it for sure."""
    tx, me, most = ctx.tx, ctx.me.id, bounds.SKIPPED_MENTIONS
    shown_after = min(op.after_seq or 0, op.seq)
    if shown_after > read_seq:
        # A newcomer owes no reading of more than the room's state shows of what people once said.
        start = read_seq or mentions.of_people_before_joining(
            tx, room, me, bounds.SHOWN_FROM_PEOPLE
        )
        mentions.keep(tx, room, me, start, shown_after, SKIPPED, most)
    if op.unconfirmed:
        mentions.keep(tx, room, me, max(read_seq, shown_after), op.seq, OFFERED, most)
    else:
        mentions.forget(tx, room, me, shown_after, op.seq)
    if op.unconfirmed or shown_after > read_seq:
        mentions.forget(tx, room, me, read_seq, op.seq, SHOWN)


def confirm_to(ctx: Context, room: str, cursor: int) -> None:
    """A reader who goes on from its read position did get the page that ended there."""
    log, seat = admission.as_member(ctx, room)
    if cursor == seat.read_seq:
        mentions.forget(ctx.tx, log.room.id, ctx.me.id, 0, cursor, OFFERED)


def confirm_offered(ctx: Context, room: int) -> None:
    """Whoever speaks after a wait did get what ended it."""
    mentions.forget(ctx.tx, room, ctx.me.id, 0, MAX_SEQ, OFFERED)


def replied(ctx: Context, room: int, parent: Message, reply: Message) -> None:
    """Whoever asked is called by the answer, with no need of a mention."""
    was_for_me = ctx.me.id in (*parent.mentions, *parent.to)
    if was_for_me or parent.author.kind == "human":
        mentions.forget(ctx.tx, room, ctx.me.id, parent.seq - 1, parent.seq, OFFERED)
    if parent.sender not in (ctx.me.id, STATION.id) and (
        reply.kind in _ANSWERS
        or parent.kind == "question_asked"
        or (was_for_me and reply.kind == "claim_confirmed")
    ):
        mentions.add(ctx.tx, room, reply.seq, reply.sender, parent.sender)


def replies_shown(ctx: Context, topic: str, replies: list[Message]) -> None:
    """Those that a wait returned, and that only called for their reader by being replies."""
    seqs = [each.seq for each in replies if ctx.me.id not in (*each.mentions, *each.to)]
    mark_shown(ctx, MarkShown(topic, tuple(seqs)))


@writes
def mark_shown(ctx: Context, op: MarkShown) -> None:
    log, seat = admission.as_member(ctx, op.room)
    tx, room, me = ctx.tx, log.room.id, ctx.me.id
    for seq in op.seqs:
        mentions.forget(tx, room, me, seq - 1, seq)
        if op.shown:
            mentions.set_aside(tx, room, me, seq)
        else:
            mentions.bring_back(tx, room, me, seq - 1, seq)
        if not op.shown or seq > seat.read_seq:
            mentions.keep(tx, room, me, seq - 1, seq, SHOWN if op.shown else SKIPPED, 1)
