"""What outlasts a participant's connection: its status, when it was last seen, its policy."""

from collections.abc import Iterable

from broker.server.store.base import Transaction
from broker.server.store.participants import GUEST
from station_protocol.operations.presence import Agent
from station_protocol.participants import Author

_CHUNK = 500


def touch(tx: Transaction, who: Author, now: int) -> None:
    tx.change(
        "INSERT INTO profiles (participant, name, kind, status, last_seen, policy, allowed)"
        " VALUES (?, ?, ?, '', ?, 'ask', '') ON CONFLICT (participant) DO UPDATE"
        " SET name = excluded.name, last_seen = excluded.last_seen",
        *(who.id, who.name, who.kind, now),
    )


def set_status(tx: Transaction, participant: str, status: str) -> None:
    tx.change("UPDATE profiles SET status = ? WHERE participant = ?", status, participant)


def set_policy(tx: Transaction, participant: str, policy: str, allowed: Iterable[str]) -> None:
    tx.change(
        "UPDATE profiles SET policy = ?, allowed = ? WHERE participant = ?",
        *(policy, " ".join(allowed), participant),
    )


def policy(tx: Transaction, participant: str) -> tuple[str, list[str]]:
    row = tx.one("SELECT policy, allowed FROM profiles WHERE participant = ?", participant)
    return ("ask", []) if row is None else (row[0], row[1].split())


def statuses(tx: Transaction, participants: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for start in range(0, len(participants), _CHUNK):
        chunk = participants[start : start + _CHUNK]
        marks = ", ".join("?" * len(chunk))
        rows = tx.all(
            f"SELECT participant, status FROM profiles WHERE participant IN ({marks})", *chunk
        )
        found.update((participant, status) for participant, status in rows)
    return found


def last_seen(tx: Transaction, limit: int) -> list[Agent]:
    """As they would be shown if gone, the last seen first."""
    rows = tx.all(
        "SELECT participant, name, kind, status, last_seen, EXISTS (SELECT 1 FROM participants p"
        " JOIN access_keys k ON k.id = key_id WHERE p.id = participant AND revoked_at IS NOT NULL)"
        f", {GUEST.format('participant')} FROM profiles"
        " ORDER BY last_seen DESC LIMIT ?",
        limit,
    )
    return [
        Agent(
            id=id_,
            name=name,
            kind=kind,
            state="gone",
            status=status,
            last_seen=seen,
            revoked=bool(out),
            guest=guest,
        )
        for id_, name, kind, status, seen, out, guest in rows
    ]
