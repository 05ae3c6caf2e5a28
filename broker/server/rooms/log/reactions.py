"""Reactions: events in the log that never count as unseen."""

from broker.server.rooms import bounds
from broker.server.rooms.membership import admission
from broker.server.rooms.runner import Context, reads, writes
from broker.server.store.base import Transaction
from station_protocol.arguments import MAX_SEQ
from station_protocol.operations.messages import ListReactions, React, Reaction
from station_protocol.participants import Author


def _add(tx: Transaction, room: int, seq: int, emoji: str, participant: str) -> None:
    tx.change(
        "INSERT INTO reactions (room, seq, emoji, participant) VALUES (?, ?, ?, ?)",
        *(room, seq, emoji, participant),
    )


def _drop(tx: Transaction, room: int, seq: int, emoji: str, participant: str) -> None:
    tx.change(
        "DELETE FROM reactions WHERE room = ? AND seq = ? AND emoji = ? AND participant = ?",
        *(room, seq, emoji, participant),
    )


def _emojis_of(tx: Transaction, room: int, seq: int, participant: str) -> list[str]:
    rows = tx.all(
        "SELECT emoji FROM reactions WHERE room = ? AND seq = ? AND participant = ?",
        *(room, seq, participant),
    )
    return [emoji for (emoji,) in rows]


def _between(
    tx: Transaction, room: int, after_seq: int, before_seq: int, limit: int
) -> list[Reaction]:
    rows = tx.all(
        "SELECT e.message_id, r.seq, r.emoji, m.participant, m.name, m.kind FROM reactions r"
        " JOIN entries e ON e.room = r.room AND e.seq = r.seq"
        " JOIN members m ON m.room = r.room AND m.participant = r.participant"
        " WHERE r.room = ? AND r.seq > ? AND r.seq < ? ORDER BY r.seq DESC LIMIT ?",
        *(room, after_seq, before_seq, limit),
    )
    found: dict[tuple[int, str], Reaction] = {}
    for message_id, seq, emoji, *author in sorted(rows, key=lambda row: (row[1], row[2], row[4])):
        reaction = found.setdefault((seq, emoji), Reaction(message_id, seq, emoji, []))
        reaction.authors.append(Author(*author))
    return list(found.values())


@writes
def react(ctx: Context, op: React) -> None:
    log, _ = admission.as_member(ctx, op.room)
    log.require_open()
    tx, me, room = ctx.tx, ctx.me, log.room.id
    target = log.message(op.message_id)
    seq = target.seq
    own = _emojis_of(tx, room, seq, me.id)
    if (op.emoji in own) != op.remove:
        return
    if op.remove:
        _drop(tx, room, seq, op.emoji, me.id)
        kind, summary = "reaction_removed", f"{me.name} took {op.emoji} off #{seq}"
    else:
        bounds.check(
            len(own), bounds.REACTIONS_PER_MEMBER, "reactions of yours on an entry", "remove one"
        )
        _add(tx, room, seq, op.emoji, me.id)
        kind, summary = "reaction_added", f"{me.name} reacted {op.emoji} to #{seq}"
    log.record(
        "event", kind, me, summary, ctx.now, in_reply_to=target.message_id, data={"emoji": op.emoji}
    )


@reads
def list_reactions(ctx: Context, op: ListReactions) -> list[Reaction]:
    log, _ = admission.as_member(ctx, op.room)
    before = MAX_SEQ if op.before_seq is None else op.before_seq
    return _between(ctx.tx, log.room.id, op.after_seq, before, bounds.SHOWN_REACTIONS)
