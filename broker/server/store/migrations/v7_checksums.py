"""The steps that gave streams a file of their own, and brought checksums and terms."""

import re
from collections.abc import Callable
from functools import partial
from itertools import chain

from broker.server.store.base import Transaction
from broker.server.store.damage import checksum
from broker.server.store.migrations import v2_streams

MOVED = re.findall(r"CREATE TABLE (\w+)", " ".join(v2_streams.TABLES))

_ROWS_AT_ONCE = 64
_Step = tuple[str | Callable[[Transaction], None], ...]


def _drop_moved(tx: Transaction) -> None:
    for table in MOVED if tx.dialect == "sqlite" else ():
        tx.change(f"DROP TABLE {table}")


def _index_anew(tx: Transaction) -> None:
    """The station does that in the background, and marks the vectors that lack positions."""
    for table in ("search_words", "search_rooms") if tx.dialect == "postgres" else ():
        tx.change(f"TRUNCATE {table}")


def _add_checksums(table: str, key: str, content: str, tx: Transaction) -> None:
    tx.change(f"ALTER TABLE {table} ADD COLUMN checksum BIGINT NOT NULL DEFAULT 0")
    select, order = f"SELECT {key}, {content} FROM {table}", f"ORDER BY {key} LIMIT {_ROWS_AT_ONCE}"
    rows = tx.all(f"{select} {order}")
    while rows:
        tx.change(
            f"UPDATE {table} SET checksum = column3 FROM"
            f" (VALUES {', '.join(['(?, ?, ?)'] * len(rows))}) AS sums"
            f" WHERE ({key}) = (column1, column2)",
            *chain(*((*row[:2], checksum(row)) for row in rows)),
        )
        rows = tx.all(f"{select} WHERE ({key}) > (?, ?) {order}", *rows[-1][:2])


def _terms(prefix: str) -> tuple[str, ...]:
    return (
        f"""CREATE TABLE {prefix}terms (
            number BIGINT PRIMARY KEY, id TEXT NOT NULL, doubtful BIGINT NOT NULL
        ) WITHOUT ROWID""",
        # Where a log stood at the end of each term in which it grew.
        f"""CREATE TABLE {prefix}term_ends (
            log BIGINT NOT NULL, term BIGINT NOT NULL, seq BIGINT NOT NULL, PRIMARY KEY (log, term)
        ) WITHOUT ROWID""",
        f"INSERT INTO {prefix}terms VALUES (0, '', 0)",
    )


STEP: _Step = (
    _drop_moved,
    _index_anew,
    *_terms(""),
    partial(_add_checksums, "entries", "room, seq", "body"),
    partial(_add_checksums, "artifact_parts", "upload_id, part", "content"),
)

STREAMS_STEP: _Step = (
    *_terms("stream_"),
    # `extra` is a msgpack map of the fields that few runs have.
    "ALTER TABLE stream_runs ADD COLUMN extra BLOB",
    partial(
        _add_checksums,
        "stream_runs",
        "stream, last_seq",
        "records, size, stored_at, due_at, sender, topics, headers, payloads, extra",
    ),
    # The topic's newest record says that the topic was removed.
    "ALTER TABLE stream_topics ADD COLUMN removed BIGINT NOT NULL DEFAULT 0",
    "CREATE INDEX stream_topics_removed ON stream_topics (stream) WHERE removed = 1",
    # 'forward' or 'mirror', if its records cross the uplink.
    "ALTER TABLE streams ADD COLUMN uplink TEXT",
    # How far each source has been copied into the stream.
    """CREATE TABLE stream_cursors (
        stream BIGINT NOT NULL,
        source TEXT NOT NULL,
        position BLOB NOT NULL,
        PRIMARY KEY (stream, source)
    ) WITHOUT ROWID""",
    # Records that a repair has set aside.
    """CREATE TABLE stream_gaps (
        stream BIGINT NOT NULL,
        first_seq BIGINT NOT NULL,
        last_seq BIGINT NOT NULL,
        PRIMARY KEY (stream, last_seq)
    ) WITHOUT ROWID""",
)
