"""Rings, from the call until a while after their final answer."""

from typing import Literal

import msgspec

from broker.server.store.base import Row, Transaction
from station_protocol.participants import Author

State = Literal["ringing", "deferred", "accepted", "declined", "unreachable"]


class Record(msgspec.Struct, kw_only=True):
    id: str
    caller: Author
    callee: Author
    purpose: str
    topic: str
    """The room that it leads to, which is also the scope of every change to the ring."""
    new_room: bool
    listed: bool
    rung_at: int
    due_at: int
    """When it lapses or, once answered for good, is forgotten."""
    state: State = "ringing"
    was_deferred: bool = False
    told: bool = False
    named: bool = False
    """Its callee may know the room's name before accepting."""
    void: bool = False
    """Its callee was removed from the room before answering."""

    @property
    def final(self) -> bool:
        return self.state not in ("ringing", "deferred")

    @property
    def untold(self) -> bool:
        """Whether it has an outcome that its caller has yet to get."""
        return self.final and not self.told


_decode = msgspec.json.Decoder(Record).decode


def put(tx: Transaction, ring: Record) -> None:
    tx.change(
        "INSERT INTO rings (id, caller, callee, state, deferred, due_at, body)"
        " VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET state = excluded.state,"
        " deferred = excluded.deferred, due_at = excluded.due_at, body = excluded.body",
        *(ring.id, ring.caller.id, ring.callee.id, ring.state, int(ring.was_deferred)),
        *(ring.due_at, msgspec.json.encode(ring).decode()),
    )


def drop(tx: Transaction, ring_id: str) -> None:
    tx.change("DELETE FROM rings WHERE id = ?", ring_id)


def get(tx: Transaction, ring_id: str) -> Record | None:
    row = tx.one("SELECT body FROM rings WHERE id = ?", ring_id)
    return None if row is None else _decode(row[0])


def count_from(tx: Transaction, caller: str) -> dict[str, int]:
    rows = tx.all("SELECT state, COUNT(*) FROM rings WHERE caller = ? GROUP BY state", caller)
    return {row[0]: row[1] for row in rows}


def waiting_for(tx: Transaction, callee: str, state: State, limit: int) -> list[Record]:
    return _records(
        tx.all(
            "SELECT body FROM rings WHERE callee = ? AND state = ? ORDER BY due_at LIMIT ?",
            *(callee, state, limit),
        )
    )


def open_for(tx: Transaction, callee: str) -> list[Record]:
    return _records(
        tx.all(
            "SELECT body FROM rings WHERE callee = ? AND state IN ('ringing', 'deferred')", callee
        )
    )


def into(tx: Transaction, topic: str) -> list[Record]:
    rows = tx.all("SELECT body FROM rings WHERE REPLACE(body, ?, '') <> body", f'"topic":"{topic}"')
    return [ring for ring in _records(rows) if ring.topic == topic]


def deferred_from(tx: Transaction, caller: str, limit: int) -> list[Record]:
    return _records(
        tx.all(
            "SELECT body FROM rings WHERE caller = ? AND deferred = 1 ORDER BY due_at DESC LIMIT ?",
            *(caller, limit),
        )
    )


def next_due(tx: Transaction) -> int | None:
    row = tx.one("SELECT MIN(due_at) FROM rings")
    return None if row is None else row[0]


def due(tx: Transaction, now: int, limit: int) -> list[Record]:
    return _records(tx.all("SELECT body FROM rings WHERE due_at <= ? LIMIT ?", now, limit))


def _records(rows: list[Row]) -> list[Record]:
    return sorted((_decode(body) for (body,) in rows), key=lambda ring: ring.rung_at)
