"""What keeps an artifact, and which messages name it.

Equal content is stored once, so each participant who put it has a row of its own, and the artifact
stays while any row does. A row goes at `due_at`: its `expires_at`, or sooner once the last message
that named the artifact has gone. A ref with `seq` 0 says that a room's pruned entries named it.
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
    """Under the name that the participant gave it, or, if it put none, that another did."""
    row = tx.one(
        "SELECT name, size FROM artifacts JOIN artifact_puts ON artifact = id WHERE id = ?"
        " ORDER BY participant <> ?, name IS NULL LIMIT 1",
        *(artifact, participant),
    )
    return None if row is None else File(artifact, *row)


def listing(tx: Transaction, participant: str | None, after: str, limit: int) -> list[Artifact]:
    """In the order of their ids: those that one participant put, or all."""
    own, params = ("", ()) if participant is None else (" AND participant = ?", (participant,))
    seen = own and f" AND room IN (SELECT room FROM members WHERE standing = 'member'{own})"
    rows = tx.all(
        "SELECT id, MAX(name), size, created_at,"
        " CASE WHEN COUNT(due_at) = COUNT(*) THEN MAX(due_at) END,"
        f" (SELECT COUNT(*) FROM artifact_refs r WHERE r.artifact = id AND seq > 0{seen})"
        f" FROM artifacts JOIN artifact_puts ON artifact = id WHERE id > ?{own}"
        " GROUP BY id ORDER BY id LIMIT ?",
        *(*params, after, *params, limit),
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


def note_pruned(tx: Transaction, room: int, last: int) -> None:
    tx.change(
        "INSERT INTO artifact_refs SELECT DISTINCT room, 0, artifact FROM artifact_refs"
        " WHERE room = ? AND seq > 0 AND seq <= ? ON CONFLICT DO NOTHING",
        *(room, last),
    )


def drop_refs(tx: Transaction, room: int, first: int, last: int) -> list[str]:
    """Returns the artifacts that those entries named, and that no message names any more."""
    where = "WHERE room = ? AND seq >= ? AND seq <= ?"
    named = tx.all(f"SELECT DISTINCT artifact FROM artifact_refs {where}", room, first, last)
    tx.change(f"DELETE FROM artifact_refs {where}", room, first, last)
    sql = "SELECT 1 FROM artifact_refs WHERE artifact = ? AND seq > 0 LIMIT 1"
    return [artifact for (artifact,) in named if tx.one(sql, artifact) is None]


def drop_pruned(tx: Transaction, artifact: str) -> None:
    tx.change("DELETE FROM artifact_refs WHERE artifact = ? AND seq = 0", artifact)


def set_due(tx: Transaction, artifact: str, participants: list[str], due_at: int) -> None:
    for participant in participants:
        tx.change(
            "UPDATE artifact_puts SET due_at = ?"
            " WHERE artifact = ? AND participant = ? AND (due_at IS NULL OR due_at > ?)",
            *(due_at, artifact, participant, due_at),
        )


def is_public(tx: Transaction, artifact: str) -> bool:
    """Whether a public room names it, or no room does."""
    sql = "SELECT MIN(private) FROM artifact_refs JOIN rooms ON rooms.id = room WHERE artifact = ?"
    return not tx.all(sql, artifact)[0][0]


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
