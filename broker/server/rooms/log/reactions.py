"""Reactions: events in the log that never count as unseen."""

from broker.server.rooms import bounds
from broker.server.rooms.log.sql import reactions
from broker.server.rooms.membership import admission
from broker.server.rooms.runner import Context, reads, writes
from station_protocol.arguments import MAX_SEQ
from station_protocol.operations.messages import ListReactions, React, Reaction


@writes
def react(ctx: Context, op: React) -> None:
    log, _ = admission.as_member(ctx, op.room)
    log.require_open()
    tx, me, room = ctx.tx, ctx.me, log.room.id
    target = log.message(op.message_id)
    seq = target.seq
    own = reactions.emojis_of(tx, room, seq, me.id)
    if (op.emoji in own) != op.remove:
        return
    if op.remove:
        reactions.drop(tx, room, seq, op.emoji, me.id)
        kind, summary = "reaction_removed", f"{me.name} took {op.emoji} off #{seq}"
    else:
        bounds.check(
            len(own), bounds.REACTIONS_PER_MEMBER, "reactions of yours on an entry", "remove one"
        )
        reactions.add(tx, room, seq, op.emoji, me.id)
        kind, summary = "reaction_added", f"{me.name} reacted {op.emoji} to #{seq}"
    log.record(
        "event", kind, me, summary, ctx.now, in_reply_to=target.message_id, data={"emoji": op.emoji}
    )


@reads
def list_reactions(ctx: Context, op: ListReactions) -> list[Reaction]:
    log, _ = admission.as_member(ctx, op.room)
    before = MAX_SEQ if op.before_seq is None else op.before_seq
    return reactions.between(ctx.tx, log.room.id, op.after_seq, before, bounds.SHOWN_REACTIONS)
