"""Reported results, and each member's last word on them."""

import msgspec

from broker.server.store.base import Transaction
from station_protocol.participants import Author


class Stance(msgspec.Struct, frozen=True):
    author: Author
    seq: int
    disputes: bool
    evidence: str | None
    """A piece of the result's evidence that a confirmation repeated."""
    independent: bool
    """Admitted by a trusted key other than the reporter's."""
    mismatch: str | None = None
    """How a confirmation's commit or count differs from the result's."""
    key_id: str | None = None
    """Stances from version 1 of the store have none."""


_decode = msgspec.json.Decoder(Stance).decode


def add(tx: Transaction, room: int, seq: int, key_id: str) -> None:
    tx.change("INSERT INTO claims (room, seq, key_id) VALUES (?, ?, ?)", room, seq, key_id)


def reporters_key(tx: Transaction, room: int, seq: int) -> str:
    return str(tx.all("SELECT key_id FROM claims WHERE room = ? AND seq = ?", room, seq)[0][0])


def newest(tx: Transaction, room: int, limit: int) -> list[int]:
    rows = tx.all("SELECT seq FROM claims WHERE room = ? ORDER BY seq DESC LIMIT ?", room, limit)
    return [seq for (seq,) in rows]


def is_revoked(tx: Transaction, stance: Stance) -> bool:
    """Whether the key that admitted its author has been revoked since."""
    row = tx.one(
        "SELECT revoked_at FROM access_keys"
        " WHERE id = COALESCE(CAST(? AS TEXT), (SELECT key_id FROM participants WHERE id = ?))",
        *(stance.key_id, stance.author.id),
    )
    return row is not None and row[0] is not None


def put_stance(tx: Transaction, room: int, seq: int, stance: Stance) -> None:
    tx.change(
        "INSERT INTO stances (room, seq, participant, body) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (room, seq, participant) DO UPDATE SET body = excluded.body",
        *(room, seq, stance.author.id, msgspec.json.encode(stance).decode()),
    )


def stances(tx: Transaction, room: int, seq: int) -> list[Stance]:
    rows = tx.all("SELECT body FROM stances WHERE room = ? AND seq = ?", room, seq)
    return sorted((_decode(body) for (body,) in rows), key=lambda stance: stance.seq)
