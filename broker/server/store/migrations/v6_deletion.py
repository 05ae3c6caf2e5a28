"""The step that brought deleting, a room's own retention, and the names and lives of artifacts."""

import msgspec

from broker.server.store.base import Transaction


def _describe_refs(tx: Transaction) -> None:
    for room, seq in tx.all("""SELECT room, seq FROM entries WHERE body LIKE '%"refs":[%'"""):
        ((body,),) = tx.all("SELECT body FROM entries WHERE room = ? AND seq = ?", room, seq)
        message = msgspec.json.decode(body)
        for ref in message.get("refs", ()):
            size = tx.one("SELECT size FROM artifacts WHERE id = ?", ref) or (0,)
            message.setdefault("files", []).append({"id": ref, "name": None, "size": size[0]})
            tx.change(
                "INSERT INTO artifact_refs VALUES (?, ?, ?) ON CONFLICT DO NOTHING", room, seq, ref
            )
        body = msgspec.json.encode(message).decode()
        tx.change("UPDATE entries SET body = ? WHERE room = ? AND seq = ?", body, room, seq)


STEP = (
    "ALTER TABLE rooms ADD COLUMN retention_ms BIGINT",
    "ALTER TABLE rooms ADD COLUMN own_epoch BIGINT NOT NULL DEFAULT 0",
    "CREATE INDEX rooms_by_retention ON rooms (retention_ms) WHERE retention_ms IS NOT NULL",
    "CREATE TABLE deleted_rooms (room BIGINT PRIMARY KEY)",
    """CREATE TABLE artifact_refs (
        room BIGINT NOT NULL,
        seq BIGINT NOT NULL,
        artifact TEXT NOT NULL,
        PRIMARY KEY (room, seq, artifact)
    ) WITHOUT ROWID""",
    "CREATE INDEX artifact_refs_by_artifact ON artifact_refs (artifact, room)",
    """CREATE TABLE artifact_puts (
        artifact TEXT NOT NULL,
        participant TEXT NOT NULL,
        name TEXT,
        expires_at BIGINT,
        due_at BIGINT,
        PRIMARY KEY (artifact, participant)
    ) WITHOUT ROWID""",
    "CREATE INDEX artifact_puts_by_participant ON artifact_puts (participant, artifact)",
    "CREATE INDEX artifact_puts_by_due ON artifact_puts (due_at) WHERE due_at IS NOT NULL",
    "INSERT INTO artifact_puts SELECT id, author_id, NULL, NULL, NULL FROM artifacts",
    _describe_refs,
)
