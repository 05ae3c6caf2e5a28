"""The tables of artifacts. Content is kept in parts, under the id of the upload that brought it."""

from contextlib import suppress

from broker.server.store.base import Row, Transaction
from broker.server.store.damage import CURE, checksum
from broker.server.store.schema import get_meta, set_meta
from station_protocol.errors import Damaged

LEAST_CHARGE = 512
"""What even an empty artifact takes from the quota, which thereby bounds their number."""
_STORED = "artifact_bytes"


def exists(tx: Transaction, artifact_id: str) -> bool:
    return locate(tx, artifact_id) is not None


def locate(tx: Transaction, artifact_id: str) -> tuple[int, str] | None:
    """The size, and the upload whose parts hold the content."""
    row = tx.one("SELECT size, upload_id FROM artifacts WHERE id = ?", artifact_id)
    return None if row is None else (row[0], row[1])


def part(tx: Transaction, artifact_id: str, upload_id: str, number: int) -> bytes | None:
    """None if the artifact has been removed since its upload was located."""
    sql = "SELECT content, checksum FROM artifact_parts WHERE upload_id = ? AND part = ?"
    with suppress(Damaged):
        content, stored = tx.one(sql, upload_id, number) or (None, None)
        if checksum((upload_id, number, content)) == stored:
            return bytes(content or b"")
    if (locate(tx, artifact_id) or (0, ""))[1] != upload_id:
        return None
    raise damaged(artifact_id)


def damaged(artifact_id: str) -> Damaged:
    message = f"the artifact {artifact_id} is damaged; {CURE}, and it can then be put again"
    return Damaged(message, artifact=artifact_id)


def listed(tx: Transaction, after: str) -> list[Row]:
    return tx.all(
        "SELECT id, size, upload_id FROM artifacts WHERE id > ? ORDER BY id LIMIT 256", after
    )


def bytes_used(tx: Transaction, but_for: str) -> int:
    """What is stored, and what all uploads but one have reserved."""
    rows = tx.all("SELECT SUM(reserved) FROM artifact_uploads WHERE id <> ?", but_for)
    return int(get_meta(tx, _STORED) or 0) + int(rows[0][0] or 0)


def begin(tx: Transaction, upload_id: str, reserved: int, expires_at: int) -> None:
    tx.change("INSERT INTO artifact_uploads VALUES (?, ?, ?)", upload_id, reserved, expires_at)


def renew(tx: Transaction, upload_id: str, reserved: int, expires_at: int) -> bool:
    """False if the upload was abandoned meanwhile."""
    sql = "UPDATE artifact_uploads SET reserved = ?, expires_at = ? WHERE id = ? AND expires_at > 0"
    return tx.change(sql, reserved, expires_at, upload_id) == 1


def extend(tx: Transaction, upload_ids: list[str], expires_at: int) -> None:
    for upload_id in upload_ids:
        sql = "UPDATE artifact_uploads SET expires_at = ? WHERE id = ? AND expires_at > 0"
        tx.change(sql, expires_at, upload_id)


def add_part(tx: Transaction, upload_id: str, number: int, content: bytes) -> None:
    row = (upload_id, number, content)
    tx.change("INSERT INTO artifact_parts VALUES (?, ?, ?, ?)", *row, checksum(row))


def finish(
    tx: Transaction, upload_id: str, artifact_id: str, size: int, author_id: str, now: int
) -> None:
    """Turn an upload into an artifact, which takes over its share of the quota."""
    ((reserved,),) = tx.all("SELECT reserved FROM artifact_uploads WHERE id = ?", upload_id)
    tx.change("DELETE FROM artifact_uploads WHERE id = ?", upload_id)
    tx.change(
        "INSERT INTO artifacts VALUES (?, ?, ?, ?, ?)", artifact_id, size, upload_id, author_id, now
    )
    set_meta(tx, _STORED, str(int(get_meta(tx, _STORED) or 0) + reserved))


def remove(tx: Transaction, artifact_id: str) -> None:
    """Give its share of the quota back, and leave its parts as those of an abandoned upload."""
    if found := locate(tx, artifact_id):
        size, upload_id = found
        tx.change("DELETE FROM artifacts WHERE id = ?", artifact_id)
        begin(tx, upload_id, 0, 0)
        set_meta(tx, _STORED, str(int(get_meta(tx, _STORED) or 0) - max(size, LEAST_CHARGE)))


def expired(tx: Transaction, now: int) -> list[str]:
    return [row[0] for row in tx.all("SELECT id FROM artifact_uploads WHERE expires_at < ?", now)]


def shrink(tx: Transaction, upload_id: str, now: int, parts: int) -> bool:
    """Delete some parts of an upload if it has expired. True if there may be more."""
    sql = "UPDATE artifact_uploads SET reserved = 0, expires_at = 0 WHERE id = ? AND expires_at < ?"
    if not tx.change(sql, upload_id, now):
        return False
    deleted = tx.change(
        "DELETE FROM artifact_parts WHERE upload_id = ? AND part IN "
        "(SELECT part FROM artifact_parts WHERE upload_id = ? LIMIT ?)",
        *(upload_id, upload_id, parts),
    )
    if deleted < parts:
        tx.change("DELETE FROM artifact_uploads WHERE id = ?", upload_id)
    return deleted == parts
