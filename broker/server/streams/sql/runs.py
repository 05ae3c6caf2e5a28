"""The log of every stream. A row is a run of records with consecutive numbers, and a checksum."""

from collections.abc import Collection, Iterator
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict

from broker.server.store.base import Row, Transaction
from broker.server.store.damage import checksum, damaged
from station_protocol.operations.streams import StoredRun

COLUMNS = (
    "stream, last_seq, records, size, stored_at, due_at, sender, topics, headers, payloads, extra,"
    " checksum"
)
_INSERT = f"INSERT INTO stream_runs ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_EXTENT = ", ".join(f"COALESCE(CAST({column} AS BIGINT), 0)" for column in COLUMNS.split(", ")[1:6])
"""Numbers even in a damaged row, which is found when its records are read."""
SIZE = "COALESCE(CAST(size AS BIGINT), 0)"
_EXTRA = ("origin", "removed")
"""The fields of a run that few have set. Naming one here is all that it takes to store it."""
_extra_values = attrgetter(*_EXTRA)
_encode = msgspec.msgpack.encode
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
    return len(run.payloads) + len(_encode((run.topics, run.headers)))


def add(tx: Transaction, stream: int, run: StoredRun) -> int:
    """Returns the run's size."""
    topics, headers, size, extra = run.topics, run.headers, size_of(run), None
    if any(values := _extra_values(run)):
        extra = _encode({name: value for name, value in zip(_EXTRA, values, strict=True) if value})
    row = (
        stream,
        run.seqs + run.count - 1 if isinstance(run.seqs, int) else run.seqs[-1],
        run.count,
        size,
        run.stored_at,
        run.due_at,
        run.sender,
        topics if isinstance(topics, str) else " ".join(topics),
        msgspec.json.encode(headers).decode() if headers else None,
        run.payloads,
        extra,
    )
    tx.insert(_INSERT, *row, checksum(row))
    return size


def extents(tx: Transaction, stream: int, after_seq: int) -> Iterator[Extent]:
    """From the run that holds the first record after `after_seq`. Most callers need only a few."""
    limit = 8
    while True:
        rows = tx.all(
            f"SELECT {_EXTENT} FROM stream_runs"
            " WHERE stream = ? AND last_seq > ? ORDER BY last_seq LIMIT ?",
            *(stream, after_seq, limit),
        )
        yield from map(Extent._make, rows)
        if len(rows) < limit:
            return
        after_seq, limit = max(after_seq + 1, rows[-1][0]), min(4 * limit, 1024)


def span(tx: Transaction, stream: int, after_seq: int, last_seq: int) -> list[StoredRun]:
    """The runs that end after `after_seq`, and no later than `last_seq`."""
    rows = tx.all(
        f"SELECT {COLUMNS} FROM stream_runs"
        " WHERE stream = ? AND last_seq > ? AND last_seq <= ? ORDER BY last_seq",
        *(stream, after_seq, last_seq),
    )
    return [_run(tx, stream, row) for row in rows]


def following(tx: Transaction, stream: int, after_seq: int) -> StoredRun | None:
    """The run with the first record after `after_seq`."""
    row = tx.one(
        f"SELECT {COLUMNS} FROM stream_runs"
        " WHERE stream = ? AND last_seq > ? ORDER BY last_seq LIMIT 1",
        *(stream, after_seq),
    )
    return None if row is None else _run(tx, stream, row)


def any_after(tx: Transaction, stream: int, seq: int) -> bool:
    sql = "SELECT 1 FROM stream_runs WHERE stream = ? AND last_seq > ? LIMIT 1"
    return bool(tx.all(sql, stream, seq))


def holding(tx: Transaction, stream: int, seq: int) -> StoredRun | None:
    run = following(tx, stream, seq - 1)
    return run if run is not None and seq in run.numbers() else None


def totals(tx: Transaction, stream: int) -> tuple[int, int, int, int]:
    """The first and last number, the records and the bytes, counted from the rows."""
    ((first, last, records, size),) = tx.all(
        "SELECT MIN(last_seq - records + 1), MAX(last_seq), SUM(records), SUM(size)"
        " FROM stream_runs WHERE stream = ?",
        stream,
    )
    return first or 2**62, last or 0, records or 0, size or 0


def remove_through(tx: Transaction, stream: int, last_seq: int) -> None:
    tx.change("DELETE FROM stream_runs WHERE stream = ? AND last_seq <= ?", stream, last_seq)


def remove(tx: Transaction, stream: int, last_seqs: Collection[int]) -> int:
    """Returns the bytes that they counted as."""
    rows = "stream_runs WHERE stream = ? AND last_seq IN"
    return sum(tx.pop_among(SIZE, rows, stream, values=last_seqs))


def _run(tx: Transaction, stream: int, row: Row) -> StoredRun:
    of, last_seq, count, _, stored_at, due_at, sender, topics, headers, payloads, extra, crc = row
    if of != stream or checksum(row[:-1]) != crc:
        (name,) = tx.one("SELECT name FROM streams WHERE id = ?", stream) or ("",)
        raise damaged("stream", name, last_seq, last_seq)
    run = StoredRun(
        last_seq - count + 1,
        count,
        topics.split(" ") if " " in topics else topics,
        payloads,
        sender,
        stored_at,
        headers and _decode_headers(headers),
        due_at,
    )
    if extra is not None:
        run = msgspec.convert(asdict(run) | msgspec.msgpack.decode(extra), StoredRun)
    return run
