"""What is news to a member, and when a mention has been shown."""

from broker.server.rooms import bounds
from broker.server.rooms.log.sql import entries, mentions, tallies
from broker.server.rooms.log.sql.mentions import EVERYONE, OFFERED, SHOWN, SKIPPED
from broker.server.rooms.membership import admission, brakes
from broker.server.rooms.membership.sql import members, rooms
from broker.server.rooms.membership.sql.members import MEMBER
from broker.server.rooms.presence import rings
from broker.server.rooms.presence.sql import rings as ring_table
from broker.server.rooms.runner import Context, writes
from broker.server.store import participants
from station_protocol.arguments import room_topic
from station_protocol.envelope import Message
from station_protocol.operations.messages import MarkRead, MarkShown, Wait
from station_protocol.operations.presence import SHOWN_RINGS
from station_protocol.operations.work import WaitAny, WaitUntilWanted, Wanted


def has_news(ctx: Context, room: rooms.Room, after_seq: int, op: Wait | WaitAny) -> bool:
    """Whether what follows `after_seq` ends this wait."""
    tx, me = ctx.tx, ctx.me.id
    if after_seq >= room.last_seq or brakes.is_silenced(ctx, room):
        return False
    if op.mentions_only:
        return any(mentions.newest(tx, room.id, who, me, after_seq, 1) for who in (EVERYONE, me))
    if not tallies.count_unseen(tx, room, me, after_seq):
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


def confirm_reply(ctx: Context, room: int, parent: Message) -> None:
    if parent.author.kind == "human" or ctx.me.id in (*parent.mentions, *parent.to):
        mentions.forget(ctx.tx, room, ctx.me.id, parent.seq - 1, parent.seq, OFFERED)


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


def wanted(ctx: Context, op: WaitUntilWanted) -> Wanted:
    """What `WaitUntilWanted` would return now."""
    tx, me = ctx.tx, ctx.me.id
    senders = None
    if op.authors:
        known = (participants.find(tx, who.removeprefix("@")) for who in op.authors)
        senders = [each.id if each else "" for each in known]
    cursors = {room_topic(room): seq for room, seq in op.cursors.items()}
    found: list[Message] = []
    for room, read_seq in rooms.of_participant(tx, me, MEMBER):
        space = bounds.SHOWN_WANTED - len(found)
        if space and not (room.closed or room.paused):
            after = cursors.get(room.topic, 0)
            after = after if after <= room.last_seq else 0  # It was a deleted room's.
            seqs = mentions.addressed(tx, room.id, me, read_seq, after, senders, space)
            found += entries.at(tx, room.id, seqs)
    rung = [
        rings.shown(ctx.clock, ring)
        for state in ("deferred", "accepted")
        for ring in ring_table.waiting_for(tx, me, state, SHOWN_RINGS)
        if ring.id not in op.known_rings
        and (senders is None or ring.caller.id in senders)
        and _rings_on(ctx, ring)
    ]
    return Wanted(messages=found, rings=rung, timed_out=not (found or rung))


def _rings_on(ctx: Context, ring: rings.Record) -> bool:
    """A ring that the contact policy accepted is news until its callee has read in that room."""
    room = rooms.get(ctx.tx, ring.topic)
    if room is None:
        return not ring.final
    unread = not ring.was_deferred and not members.seat(ctx.tx, room.id, ctx.me.id).read_seq
    return not room.paused and (not ring.final or unread)
