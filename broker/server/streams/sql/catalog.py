"""The streams themselves: their settings, and how far their logs reach."""

from dataclasses import dataclass
from typing import Literal

from broker.server.store.base import Row, Transaction


@dataclass(slots=True)
class Stream:
    id: int
    name: str
    maker: str
    created_at: int
    patterns: tuple[str, ...]
    former_patterns: tuple[str, ...] = ()
    """What else its older records may match. Rights are checked against these too."""
    max_age_ms: int | None = None
    max_bytes: int | None = None
    keep_last: bool = False
    first_seq: int = 1
    last_seq: int = 0
    first_at: int = 0
    last_at: int = 0
    records: int = 0
    bytes: int = 0
    uplink: Literal["forward", "mirror"] | None = None
    queue_bytes: int = 0
    """In a queue, how much its unfinished jobs may take. In any other stream, 0."""

    @property
    def queue(self) -> bool:
        return self.queue_bytes > 0

    @property
    def own_patterns(self) -> tuple[str, ...]:
        """The topics that belong to it. Those of a mirror belong to the stream above."""
        return () if self.uplink == "mirror" else self.patterns

    @property
    def absent(self) -> int:
        """How many numbers from `first_seq` to `last_seq` have no record."""
        return self.last_seq + 1 - self.first_seq - self.records


def find(tx: Transaction, name: str) -> Stream | None:
    row = tx.one("SELECT * FROM streams WHERE name = ?", name)
    return None if row is None else _stream(row)


def every(tx: Transaction) -> list[Stream]:
    rows = tx.all("SELECT * FROM streams WHERE name IS NOT NULL ORDER BY name")
    return [_stream(row) for row in rows]


def add(tx: Transaction, stream: Stream) -> None:
    tx.change(
        "INSERT INTO streams VALUES (?, ?, ?, ?, '', '', NULL, NULL, ?, 1, 0, 0, 0, 0, 0, NULL, 0)",
        *(stream.id, stream.name, stream.maker, stream.created_at, int(stream.keep_last)),
    )
    save_settings(tx, stream)


def save_settings(tx: Transaction, stream: Stream) -> None:
    tx.change(
        "UPDATE streams SET patterns = ?, former_patterns = ?, max_age_ms = ?, max_bytes = ?,"
        " keep_last = ?, uplink = ? WHERE id = ?",
        " ".join(stream.patterns),
        " ".join(stream.former_patterns),
        *(stream.max_age_ms, stream.max_bytes, int(stream.keep_last), stream.uplink, stream.id),
    )


def save_queue_bytes(tx: Transaction, stream: Stream) -> None:
    tx.change("UPDATE streams SET queue_bytes = ? WHERE id = ?", stream.queue_bytes, stream.id)


def save_extent(tx: Transaction, stream: Stream) -> None:
    tx.change(
        "UPDATE streams SET first_seq = ?, last_seq = ?, first_at = ?, last_at = ?, records = ?,"
        " bytes = ? WHERE id = ?",
        *(stream.first_seq, stream.last_seq, stream.first_at, stream.last_at),
        *(stream.records, stream.bytes, stream.id),
    )


def past_retention(tx: Transaction, now: int) -> list[str]:
    return tx.column(
        "SELECT name FROM streams WHERE name IS NOT NULL AND"
        " (records > 0 AND first_at + max_age_ms <= ? OR records > 1 AND bytes > max_bytes)",
        now,
    )


def mark_deleted(tx: Transaction, stream: int) -> None:
    tx.change("UPDATE streams SET name = NULL WHERE id = ?", stream)


def marked_deleted(tx: Transaction) -> list[int]:
    return tx.column("SELECT id FROM streams WHERE name IS NULL")


def remove(tx: Transaction, stream: int) -> None:
    for table in ("stream_cursors", "stream_gaps"):
        tx.change(f"DELETE FROM {table} WHERE stream = ?", stream)
    tx.change("DELETE FROM streams WHERE id = ?", stream)


def _stream(row: Row) -> Stream:
    stream = Stream(*row)
    stream.patterns, stream.former_patterns = tuple(row[4].split()), tuple(row[5].split())
    stream.keep_last = bool(stream.keep_last)
    return stream
