"""Events: the entries that tell of a member's deed. Reactions and pins are no more than that."""

from typing import Any

from broker.server.rooms import bounds
from broker.server.rooms.log import entries
from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import admission, brakes
from broker.server.rooms.runner import Context, reads, writes
from broker.server.store.base import Transaction
from station_protocol.arguments import MAX_SEQ
from station_protocol.envelope import Message
from station_protocol.errors import Forbidden
from station_protocol.operations.messages import ListPins, ListReactions, Pin, React, Reaction
from station_protocol.participants import Author


def tell(ctx: Context, log: Log, kind: str, deed: str, **more: Any) -> Message:
    """Say that the caller has done this. A model's deed is a turn if it wakes someone."""
    event = log.record(kind, ctx.me, f"{ctx.me.name} {deed}", ctx.now, type="event", **more)
    if ctx.caller.automated and any(each != ctx.me.id for each in event.to):
        brakes.count_turn(ctx, log, automated=True)
    return event


@writes
def react(ctx: Context, op: React) -> None:
    log = admission.open_to_me(ctx, op.room)
    target = log.message(op.message_id)
    mine = "FROM reactions WHERE room = ? AND seq = ? AND participant = ?"
    place = (log.room.id, target.seq, ctx.me.id)
    own = ctx.tx.column(f"SELECT emoji {mine}", *place)
    if (op.emoji in own) != op.remove:
        return
    if op.remove:
        sql = f"DELETE {mine} AND emoji = ?"
        kind, deed = "reaction_removed", f"took {op.emoji} off #{target.seq}"
    else:
        most = bounds.REACTIONS_PER_MEMBER
        bounds.check(len(own), most, "reactions of yours on an entry", "remove one")
        sql = "INSERT INTO reactions (room, seq, participant, emoji) VALUES (?, ?, ?, ?)"
        kind, deed = "reaction_added", f"reacted {op.emoji} to #{target.seq}"
    ctx.tx.change(sql, *place, op.emoji)
    tell(ctx, log, kind, deed, in_reply_to=target.message_id, data={"emoji": op.emoji})


@reads
def list_reactions(ctx: Context, op: ListReactions) -> list[Reaction]:
    log, _ = admission.as_member(ctx, op.room)
    before = MAX_SEQ if op.before_seq is None else op.before_seq
    rows = ctx.tx.all(
        "SELECT e.message_id, r.seq, r.emoji, m.participant, m.name, m.kind FROM reactions r"
        " JOIN entries e ON e.room = r.room AND e.seq = r.seq"
        " JOIN members m ON m.room = r.room AND m.participant = r.participant"
        " WHERE r.room = ? AND r.seq > ? AND r.seq < ? ORDER BY r.seq DESC LIMIT ?",
        *(log.room.id, op.after_seq, before, bounds.SHOWN_REACTIONS),
    )
    found: dict[tuple[int, str], Reaction] = {}
    for message_id, seq, emoji, *author in sorted(rows, key=lambda row: (row[1], row[2], row[4])):
        reaction = found.setdefault((seq, emoji), Reaction(message_id, seq, emoji, []))
        reaction.authors.append(Author(*author))
    return list(found.values())


def pinned(tx: Transaction, room: int) -> dict[int, int]:
    """By `seq`, whether a person pinned it."""
    return dict(tx.all("SELECT seq, by_person FROM pins WHERE room = ? ORDER BY seq", room))


@writes
def pin(ctx: Context, op: Pin) -> None:
    log = admission.open_to_me(ctx, op.room)
    room, entry, is_person = log.room.id, log.message(op.message_id), ctx.me.kind == "human"
    pins = pinned(ctx.tx, room)
    if (entry.seq in pins) != op.remove:
        return
    if not op.remove:
        bounds.check(len(pins), bounds.PINS_PER_ROOM, "pins in a room", "remove one")
        ctx.tx.change("INSERT INTO pins VALUES (?, ?, ?)", room, entry.seq, int(is_person))
    elif pins[entry.seq] and not is_person:
        raise Forbidden(f"a person pinned #{entry.seq}, so only a human member may unpin it")
    else:
        ctx.tx.change("DELETE FROM pins WHERE room = ? AND seq = ?", room, entry.seq)
    deed = "unpinned" if op.remove else "pinned"
    tell(ctx, log, f"message_{deed}", f"{deed} #{entry.seq}", in_reply_to=entry.message_id)


@reads
def list_pins(ctx: Context, op: ListPins) -> list[Message]:
    room = admission.as_member(ctx, op.room)[0].room.id
    return entries.at(ctx.tx, room, list(pinned(ctx.tx, room)))
