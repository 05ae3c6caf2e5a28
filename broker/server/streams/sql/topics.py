"""The number of each topic's newest record."""

from collections.abc import Iterable

from broker.server.store.base import Transaction
from broker.server.streams.sql.lists import chunks


def newest(tx: Transaction, stream: int, topics: Iterable[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for marks, values in chunks(topics):
        sql = f"SELECT topic, seq FROM stream_topics WHERE stream = ? AND topic IN {marks}"
        found.update(tx.all(sql, stream, *values))
    return found


def between(tx: Transaction, stream: int, after: str, before: str, limit: int) -> dict[str, int]:
    sql = "SELECT topic, seq FROM stream_topics WHERE stream = ? AND topic > ? AND topic < ?"
    return dict(tx.all(f"{sql} ORDER BY topic LIMIT ?", stream, after, before, limit))


def count(tx: Transaction, stream: int, after_seq: int, last_seq: int) -> int:
    sql = "SELECT COUNT(*) FROM stream_topics WHERE stream = ? AND seq > ? AND seq <= ?"
    return int(tx.all(sql, stream, after_seq, last_seq)[0][0])


def save(tx: Transaction, stream: int, seqs: dict[str, int]) -> None:
    for topic, seq in seqs.items():
        tx.insert(
            "INSERT INTO stream_topics VALUES (?, ?, ?)"
            " ON CONFLICT (stream, topic) DO UPDATE SET seq = excluded.seq",
            *(stream, topic, seq),
        )


def remove_through(tx: Transaction, stream: int, seq: int) -> None:
    tx.change("DELETE FROM stream_topics WHERE stream = ? AND seq <= ?", stream, seq)
