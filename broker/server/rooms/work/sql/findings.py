"""Reviews, and their findings under the review's `seq` and their place in it."""

import msgspec

from broker.server.store.base import Transaction
from station_protocol.operations.work import Finding

_decode = msgspec.json.Decoder(Finding).decode


def add_review(tx: Transaction, room: int, seq: int) -> None:
    tx.change("INSERT INTO reviews VALUES (?, ?)", room, seq)


def newest_reviews(tx: Transaction, room: int, limit: int) -> list[int]:
    rows = tx.all("SELECT seq FROM reviews WHERE room = ? ORDER BY seq DESC LIMIT ?", room, limit)
    return [seq for (seq,) in rows]


def position(finding_id: str) -> tuple[int, int]:
    seq, place = finding_id.split(".")
    return int(seq), int(place)


def put(tx: Transaction, room: int, finding: Finding) -> None:
    tx.change(
        "INSERT INTO findings (room, seq, place, resolved, body) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT (room, seq, place) DO UPDATE"
        " SET resolved = excluded.resolved, body = excluded.body",
        room,
        *position(finding.id),
        int(finding.status == "resolved"),
        msgspec.json.encode(finding).decode(),
    )


def get(tx: Transaction, room: int, finding_id: str) -> Finding | None:
    row = tx.one(
        "SELECT body FROM findings WHERE room = ? AND seq = ? AND place = ?",
        room,
        *position(finding_id),
    )
    return None if row is None else _decode(row[0])


def of_review(tx: Transaction, room: int, seq: int) -> list[Finding]:
    rows = tx.all("SELECT body FROM findings WHERE room = ? AND seq = ? ORDER BY place", room, seq)
    return [_decode(body) for (body,) in rows]


def newest(tx: Transaction, room: int, limit: int, *, resolved: bool) -> list[Finding]:
    """In the order in which they were made."""
    rows = tx.all(
        "SELECT body FROM findings WHERE room = ? AND resolved = ?"
        " ORDER BY seq DESC, place DESC LIMIT ?",
        *(room, int(resolved), limit),
    )
    return [_decode(body) for (body,) in reversed(rows)]


def count_unresolved(tx: Transaction, room: int) -> int:
    return int(tx.all("SELECT COUNT(*) FROM findings WHERE room = ? AND resolved = 0", room)[0][0])
