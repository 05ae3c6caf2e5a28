"""Which entries call for whose attention."""

from broker.store.base import Transaction

EVERYONE = ""


def add(tx: Transaction, room: int, seq: int, sender: str, audience: str) -> None:
    tx.change(
        "INSERT INTO mentions (room, audience, seq, sender) VALUES (?, ?, ?, ?)",
        *(room, audience, seq, sender),
    )


def newest(
    tx: Transaction, room: int, audience: str, reader: str, after_seq: int, limit: int
) -> list[int]:
    rows = tx.all(
        "SELECT seq FROM mentions WHERE room = ? AND audience = ? AND seq > ? AND sender <> ?"
        " ORDER BY seq DESC LIMIT ?",
        *(room, audience, after_seq, reader, limit),
    )
    return [seq for (seq,) in rows]
