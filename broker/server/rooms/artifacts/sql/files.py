"""What keeps an artifact, and which messages name it.

Equal content is stored once, so each participant who put it has a row of its own, and the artifact
stays while any row does. A row goes at `due_at`: its `expires_at`, or sooner once the last message
that named the artifact has gone.
"""

from broker.server.store.base import Transaction
from station_protocol.envelope import File
from station_protocol.operations.artifacts import Artifact


def note_put(tx: Transaction, artifact: str, participant: str) -> None:
    tx.change(
        "INSERT INTO artifact_puts VALUES (?, ?, NULL, NULL, NULL)"
        " ON CONFLICT (artifact, participant) DO UPDATE SET expires_at = NULL, due_at = NULL",
        *(artifact, participant),
    )


def label(
    tx: Transaction, artifact: str, participant: str, name: str | None, expires_at: int | None
) -> bool:
    """False if the participant has not put it."""
    return (
        tx.change(
            "UPDATE artifact_puts SET name = COALESCE(CAST(? AS TEXT), name), expires_at = ?,"
            " due_at = ? WHERE artifact = ? AND participant = ?",
            *(name, expires_at, expires_at, artifact, participant),
        )
        > 0
    )


def putters(tx: Transaction, artifact: str) -> list[str]:
    rows = tx.all("SELECT participant FROM artifact_puts WHERE artifact = ?", artifact)
    return [participant for (participant,) in rows]


def drop_put(tx: Transaction, artifact: str, participant: str) -> None:
    sql = "DELETE FROM artifact_puts WHERE artifact = ? AND participant = ?"
    tx.change(sql, artifact, participant)


def describe(tx: Transaction, artifact: str, participant: str) -> File | None:
    """Under the name that the participant gave it, or else that another did."""
    row = tx.one(
        "SELECT name, size FROM artifacts JOIN artifact_puts ON artifact = id WHERE id = ?"
        " ORDER BY name IS NULL, participant <> ? LIMIT 1",
        *(artifact, participant),
    )
    return None if row is None else File(artifact, *row)


def listing(tx: Transaction, participant: str | None, after: str, limit: int) -> list[Artifact]:
    """In the order of their ids: those that one participant put, or all."""
    own, params = ("", ()) if participant is None else (" AND participant = ?", (participant,))
    rows = tx.all(
        "SELECT id, MAX(name), size, created_at,"
        " CASE WHEN COUNT(due_at) = COUNT(*) THEN MAX(due_at) END,"
        " (SELECT COUNT(*) FROM artifact_refs r WHERE r.artifact = id)"
        f" FROM artifacts JOIN artifact_puts ON artifact = id WHERE id > ?{own}"
        " GROUP BY id ORDER BY id LIMIT ?",
        *(after, *params, limit),
    )
    return [Artifact(*row) for row in rows]


def add_ref(tx: Transaction, room: int, seq: int, artifact: str) -> None:
    tx.change(
        "INSERT INTO artifact_refs VALUES (?, ?, ?) ON CONFLICT DO NOTHING", room, seq, artifact
    )
    tx.change(
        "UPDATE artifact_puts SET due_at = expires_at WHERE artifact = ? AND due_at IS NOT NULL",
        artifact,
    )


def drop_refs(tx: Transaction, room: int, first: int, last: int, collect_at: int | None) -> bool:
    """With `collect_at`, what no message names any more goes then. True if there were any refs."""
    where = "WHERE room = ? AND seq >= ? AND seq <= ?"
    named = tx.all(f"SELECT DISTINCT artifact FROM artifact_refs {where}", room, first, last)
    tx.change(f"DELETE FROM artifact_refs {where}", room, first, last)
    for (artifact,) in named if collect_at is not None else ():
        tx.change(
            "UPDATE artifact_puts SET due_at = ?"
            " WHERE artifact = ? AND (due_at IS NULL OR due_at > ?)"
            " AND NOT EXISTS (SELECT 1 FROM artifact_refs WHERE artifact = ?)",
            *(collect_at, artifact, collect_at, artifact),
        )
    return bool(named)


def named_in_rooms_of(tx: Transaction, artifact: str, participant: str) -> bool:
    found = tx.one(
        "SELECT 1 FROM artifact_refs r JOIN members m ON m.room = r.room"
        " WHERE artifact = ? AND participant = ? AND standing = 'member' LIMIT 1",
        *(artifact, participant),
    )
    return found is not None


def due(tx: Transaction, now: int, limit: int) -> list[tuple[str, str]]:
    """Each artifact with the participant whose row is due."""
    sql = "SELECT artifact, participant FROM artifact_puts WHERE due_at <= ? LIMIT ?"
    return [(artifact, participant) for artifact, participant in tx.all(sql, now, limit)]


def next_due(tx: Transaction) -> int | None:
    row = tx.one("SELECT MIN(due_at) FROM artifact_puts WHERE due_at IS NOT NULL")
    return None if row is None else row[0]
