"""The open lanes. A released one leaves only its entries in the log."""

import msgspec

from broker.server.store.base import Transaction
from station_protocol.operations.work import Lane

_decode = msgspec.json.Decoder(Lane).decode


def put(tx: Transaction, room: int, lane: Lane) -> None:
    tx.change(
        "INSERT INTO lanes (room, seq, holder, expires_at, body) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT (room, seq) DO UPDATE"
        " SET expires_at = excluded.expires_at, body = excluded.body",
        *(room, lane.seq, lane.holder.id, lane.expires_at, msgspec.json.encode(lane).decode()),
    )


def drop(tx: Transaction, room: int, seq: int) -> None:
    tx.change("DELETE FROM lanes WHERE room = ? AND seq = ?", room, seq)


def of_room(tx: Transaction, room: int) -> list[Lane]:
    rows = tx.all("SELECT body FROM lanes WHERE room = ? ORDER BY seq", room)
    return [_decode(body) for (body,) in rows]


def held_by(tx: Transaction, room: int, holder: str) -> list[Lane]:
    rows = tx.all("SELECT body FROM lanes WHERE room = ? AND holder = ? ORDER BY seq", room, holder)
    return [_decode(body) for (body,) in rows]


def due(tx: Transaction, room: int, now: int) -> list[Lane]:
    sql = "SELECT body FROM lanes WHERE room = ? AND expires_at <= ? ORDER BY seq"
    return [_decode(body) for (body,) in tx.all(sql, room, now)]


def next_expiry(tx: Transaction) -> int | None:
    row = tx.one("SELECT MIN(expires_at) FROM lanes WHERE expires_at IS NOT NULL")
    return None if row is None else row[0]


def topics_due(tx: Transaction, now: int, limit: int) -> set[str]:
    rows = tx.all("SELECT body FROM lanes WHERE expires_at <= ? LIMIT ?", now, limit)
    return {_decode(body).room_topic for (body,) in rows}
