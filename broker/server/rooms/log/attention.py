"""What is news to a member, and when a mention has been shown."""

from functools import partial

from broker.server.rooms import bounds
from broker.server.rooms.log.sql import entries, mentions, tallies
from broker.server.rooms.log.sql.mentions import EVERYONE, OFFERED, SHOWN, SKIPPED
from broker.server.rooms.membership import admission, brakes
from broker.server.rooms.membership.sql import rooms
from broker.server.rooms.runner import Context, writes
from station_protocol.arguments import MAX_SEQ
from station_protocol.envelope import STATION, Message
from station_protocol.operations.messages import MarkRead, MarkShown, Wait
from station_protocol.operations.work import WaitAny

_ANSWERS = ("answer_given", "result_reported", "claim_disputed", "help_offered", "question_asked")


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


def page_shown(ctx: Context, room: int, read_seq: int, op: MarkRead) -> None:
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
