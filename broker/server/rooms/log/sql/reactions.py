"""The reactions that now stand on each entry."""

from broker.server.store.base import Transaction
from station_protocol.operations.messages import Reaction
from station_protocol.participants import Author


def add(tx: Transaction, room: int, seq: int, emoji: str, participant: str) -> None:
    tx.change(
        "INSERT INTO reactions (room, seq, emoji, participant) VALUES (?, ?, ?, ?)",
        *(room, seq, emoji, participant),
    )


def drop(tx: Transaction, room: int, seq: int, emoji: str, participant: str) -> None:
    tx.change(
        "DELETE FROM reactions WHERE room = ? AND seq = ? AND emoji = ? AND participant = ?",
        *(room, seq, emoji, participant),
    )


def emojis_of(tx: Transaction, room: int, seq: int, participant: str) -> list[str]:
    rows = tx.all(
        "SELECT emoji FROM reactions WHERE room = ? AND seq = ? AND participant = ?",
        *(room, seq, participant),
    )
    return [emoji for (emoji,) in rows]


def between(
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
