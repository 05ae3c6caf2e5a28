"""The tables of artifacts. Content is kept in parts, under the id of the upload that brought it."""

from contextlib import suppress

from broker.server.store.base import Row, Transaction
from broker.server.store.damage import CURE, checksum
from broker.server.store.schema import get_meta, set_meta
from station_protocol.errors import Damaged, Unavailable

LEAST_CHARGE = 512
"""What even an empty artifact takes from the quota, which thereby bounds their number."""
_STORED = "artifact_bytes"


def locate(tx: Transaction, artifact_id: str) -> tuple[int, str] | None:
    """The size, and the upload whose parts hold the content."""
    return tx.one("SELECT size, upload_id FROM artifacts WHERE id = ?", artifact_id)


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
    sql = "SELECT id, size, upload_id FROM artifacts WHERE id > ? ORDER BY id LIMIT 256"
    return tx.all(sql, after)


def bytes_used(tx: Transaction, but_for: str) -> int:
    """What is stored, and what all uploads but one have reserved."""
    reserved = tx.value("SELECT SUM(reserved) FROM artifact_uploads WHERE id <> ?", but_for)
    return int(get_meta(tx, _STORED) or 0) + int(reserved or 0)


def begin(tx: Transaction, upload_id: str, reserved: int, expires_at: int) -> None:
    """In a damaged store, the upload that brought an artifact may still have its row."""
    tx.put("artifact_uploads", "id", id=upload_id, reserved=reserved, expires_at=expires_at)


def renew(tx: Transaction, upload_id: str, reserved: int, expires_at: int) -> None:
    sql = "UPDATE artifact_uploads SET reserved = ?, expires_at = ? WHERE id = ? AND expires_at > 0"
    if not tx.change(sql, reserved, expires_at, upload_id):
        raise Unavailable("the upload was out of touch with the store for too long; send it again")


def finish(tx: Transaction, upload: str, artifact: str, size: int, author: str, now: int) -> None:
    """Turn an upload into an artifact, which takes over its share of the quota."""
    tx.change("DELETE FROM artifact_uploads WHERE id = ?", upload)
    tx.change("INSERT INTO artifacts VALUES (?, ?, ?, ?, ?)", artifact, size, upload, author, now)
    set_meta(tx, _STORED, str(int(get_meta(tx, _STORED) or 0) + max(size, LEAST_CHARGE)))


def remove(tx: Transaction, artifact_id: str) -> None:
    """Give its share of the quota back, and leave its parts as those of an abandoned upload."""
    if found := locate(tx, artifact_id):
        size, upload_id = found
        tx.change("DELETE FROM artifacts WHERE id = ?", artifact_id)
        begin(tx, upload_id, 0, 0)
        set_meta(tx, _STORED, str(int(get_meta(tx, _STORED) or 0) - max(size, LEAST_CHARGE)))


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
