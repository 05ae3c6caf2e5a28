"""Which entries call for whose attention.

One is pending while it lies after its reader's position. `mention_states` has the exceptions.
"""

from broker.store.base import Transaction

EVERYONE = ""
SKIPPED = "skipped"
"""The read position went past it, but it was not shown."""

_STRETCH = "room = ? AND participant = ? AND seq > ? AND seq <= ?"


def add(tx: Transaction, room: int, seq: int, sender: str, audience: str) -> None:
    tx.change(
        "INSERT INTO mentions (room, audience, seq, sender) VALUES (?, ?, ?, ?)"
        " ON CONFLICT DO NOTHING",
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


def keep(
    tx: Transaction, room: int, reader: str, after_seq: int, last_seq: int, state: str, limit: int
) -> None:
    """Give a state to the newest of those for the reader in a stretch of the log."""
    for audience in (EVERYONE, reader):
        tx.change(
            "INSERT INTO mention_states SELECT room, CAST(? AS TEXT), seq, CAST(? AS TEXT)"
            " FROM mentions WHERE room = ? AND audience = ? AND seq > ? AND seq <= ?"
            " AND sender <> ? ORDER BY seq DESC LIMIT ? ON CONFLICT DO NOTHING",
            *(reader, state, room, audience, after_seq, last_seq, reader, limit),
        )


def kept(tx: Transaction, reader: str, limit: int) -> list[tuple[int, int]]:
    """The room and `seq` of those that are pending whatever the read position, in all its rooms."""
    rows = tx.all(
        "SELECT s.room, s.seq FROM members m JOIN mention_states s"
        " ON s.room = m.room AND s.participant = m.participant"
        " WHERE m.participant = ? AND m.standing = 'member' ORDER BY s.seq DESC LIMIT ?",
        *(reader, limit),
    )
    return [(room, seq) for room, seq in rows]


def any_kept(tx: Transaction, room: int, reader: str, after_seq: int, last_seq: int) -> bool:
    sql = f"SELECT 1 FROM mention_states WHERE {_STRETCH} LIMIT 1"
    return tx.one(sql, room, reader, after_seq, last_seq) is not None


def forget(tx: Transaction, room: int, reader: str, after_seq: int, last_seq: int) -> None:
    tx.change(f"DELETE FROM mention_states WHERE {_STRETCH}", room, reader, after_seq, last_seq)
