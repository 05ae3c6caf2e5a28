"""What wakes an idle agent, and who may."""

from broker.server.rooms import bounds
from broker.server.rooms.log import entries, mentions
from broker.server.rooms.membership import brakes, members, rooms
from broker.server.rooms.membership.members import MEMBER
from broker.server.rooms.presence import rings
from broker.server.rooms.runner import Context
from broker.server.rooms.team.runners import may_wake
from broker.server.store import participants
from station_protocol.arguments import room_topic
from station_protocol.envelope import STATION, Message
from station_protocol.operations.team import WaitUntilWanted, Wanted
from station_protocol.participants import Author


def wanted(ctx: Context, op: WaitUntilWanted) -> Wanted:
    """What `WaitUntilWanted` would return now."""
    tx, me = ctx.tx, ctx.me.id

    def counts(who: Author) -> bool:
        is_heard = who.kind == "human" or not op.people_only
        return is_heard and may_wake(ctx, who, ctx.me, op.authors)

    cursors = {room_topic(room): seq for room, seq in op.cursors.items()}
    found: list[Message] = []
    for room, read_seq in rooms.of_participant(tx, me, MEMBER):
        space = bounds.SHOWN_WANTED - len(found)
        if not space or room.closed or not ctx.caller.grants.may_read_room(room.topic):
            continue
        after, last = cursors.get(room.topic, 0), _wakes_until(ctx, room)
        after = after if after <= room.last_seq else 0  # It was a deleted room's.
        senders = mentions.senders(tx, room.id, me, read_seq) if after < last else []
        senders = [each for each in senders if counts(participants.get(tx, each) or STATION)]
        if senders:
            seqs = mentions.addressed(tx, room.id, me, read_seq, after, senders, space)
            found += entries.at(tx, room.id, [seq for seq in seqs if seq <= last])
    incoming = [
        ring
        for state in ("deferred", "accepted")
        for ring in rings.waiting_for(tx, me, state)
        if counts(ring.caller) and _rings_on(ctx, ring)
    ]
    answered = [ring for ring in rings.deferred_from(tx, me) if ring.untold and counts(ring.callee)]
    rung = [rings.shown(ctx.clock, r) for r in incoming + answered if r.id not in op.known_rings]
    return Wanted(messages=found, rings=rung, timed_out=not (found or rung))


def may_want(entry: Message, me: str) -> bool:
    """Whether it is worth a look: the entry may be for that member, or take a brake off."""
    return (
        me in entry.mentions
        or me in entry.to
        or entry.in_reply_to is not None
        or entry.author.kind == "human"
        or entry.kind in ("room_resumed", "budget_changed")
    )


def _wakes_until(ctx: Context, room: rooms.Room) -> int:
    if not brakes.is_on(room, automated=True):
        return room.last_seq
    return 0 if room.paused or members.is_held(ctx.tx, room.id, ctx.me.id) else room.budget_seq


def _rings_on(ctx: Context, ring: rings.Record) -> bool:
    """A ring that the contact policy accepted is news until its callee has read in that room."""
    room = rooms.get(ctx.tx, ring.topic)
    if room is None:
        return not ring.final
    unread = not ring.was_deferred and not members.seat(ctx.tx, room.id, ctx.me.id).read_seq
    return not brakes.is_on(room, automated=True) and (not ring.final or unread)
