"""The log of every stream. A row is a run of records with consecutive numbers."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from broker.server.store.base import Row, Transaction
from broker.server.streams.sql.lists import chunks
from station_protocol.operations.streams import StoredRun

_COLUMNS = "last_seq, records, topics, payloads, sender, stored_at, headers, due_at"
_decode_headers = msgspec.json.Decoder(dict[str, str]).decode


class Extent(NamedTuple):
    """What is known of a run without reading its records."""

    last_seq: int
    records: int
    size: int
    stored_at: int
    due_at: int


def size_of(run: StoredRun) -> int:
    """The bytes that a run counts as: those of its payloads, topics and headers."""
    return len(run.payloads) + len(msgspec.msgpack.encode((run.topics, run.headers)))


def add(tx: Transaction, stream: int, run: StoredRun) -> int:
    """Returns the run's size."""
    topics = run.topics if isinstance(run.topics, str) else " ".join(run.topics)
    headers = msgspec.json.encode(run.headers).decode() if run.headers else None
    size = size_of(run)
    tx.insert(
        "INSERT INTO stream_runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(stream, run.numbers()[-1], run.count, size, run.stored_at, run.due_at),
        *(run.sender, topics, headers, run.payloads),
    )
    return size


def extents(tx: Transaction, stream: int, after_seq: int) -> Iterator[Extent]:
    """From the run that holds the first record after `after_seq`. Most callers need only a few."""
    limit = 8
    while True:
        rows = tx.all(
            "SELECT last_seq, records, size, stored_at, due_at FROM stream_runs"
            " WHERE stream = ? AND last_seq > ? ORDER BY last_seq LIMIT ?",
            *(stream, after_seq, limit),
        )
        yield from map(Extent._make, rows)
        if len(rows) < limit:
            return
        after_seq, limit = rows[-1][0], min(4 * limit, 1024)


def span(tx: Transaction, stream: int, after_seq: int, last_seq: int) -> list[StoredRun]:
    """The runs that end after `after_seq`, and no later than `last_seq`."""
    rows = tx.all(
        f"SELECT {_COLUMNS} FROM stream_runs"
        " WHERE stream = ? AND last_seq > ? AND last_seq <= ? ORDER BY last_seq",
        *(stream, after_seq, last_seq),
    )
    return [_run(row) for row in rows]


def holding(tx: Transaction, stream: int, seq: int) -> StoredRun | None:
    row = tx.one(
        f"SELECT {_COLUMNS} FROM stream_runs"
        " WHERE stream = ? AND last_seq >= ? ORDER BY last_seq LIMIT 1",
        *(stream, seq),
    )
    return _run(row) if row is not None and row[0] - row[1] < seq else None


def remove_through(tx: Transaction, stream: int, last_seq: int) -> None:
    tx.change("DELETE FROM stream_runs WHERE stream = ? AND last_seq <= ?", stream, last_seq)


def remove(tx: Transaction, stream: int, last_seqs: Iterable[int]) -> int:
    """Returns the bytes that they counted as."""
    size = 0
    for marks, values in chunks(last_seqs):
        rows = f"FROM stream_runs WHERE stream = ? AND last_seq IN {marks}"
        size += tx.all(f"SELECT SUM(size) {rows}", stream, *values)[0][0] or 0
        tx.change(f"DELETE {rows}", stream, *values)
    return size


def _run(row: Row) -> StoredRun:
    last_seq, count, topics, payloads, sender, stored_at, headers, due_at = row
    return StoredRun(
        last_seq - count + 1,
        count,
        topics.split(" ") if " " in topics else topics,
        payloads,
        sender,
        stored_at,
        headers and _decode_headers(headers),
        due_at,
    )
