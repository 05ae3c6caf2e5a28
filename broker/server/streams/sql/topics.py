"""The number of each topic's newest record, which may be the mark that it was removed."""

from collections.abc import Container, Iterable

from broker.server.store.base import Transaction


def newest(
    tx: Transaction, stream: int, topics: Iterable[str], *, removed: bool = False
) -> dict[str, int]:
    """With `removed`, marks count too."""
    sql = "SELECT topic, seq FROM stream_topics WHERE stream = ? AND removed <= ? AND topic IN"
    return dict(tx.among(sql, stream, int(removed), values=topics))


def between(tx: Transaction, stream: int, after: str, before: str, limit: int) -> dict[str, int]:
    sql = "SELECT topic, seq FROM stream_topics WHERE stream = ? AND topic > ? AND topic < ?"
    return dict(
        tx.all(f"{sql} AND removed = 0 ORDER BY topic LIMIT ?", stream, after, before, limit)
    )


def count(tx: Transaction, stream: int, after_seq: int, last_seq: int) -> int:
    sql = "SELECT COUNT(*) FROM stream_topics WHERE stream = ? AND seq > ? AND seq <= ?"
    return int(tx.all(sql, stream, after_seq, last_seq)[0][0])


def count_removed(tx: Transaction, stream: int) -> int:
    sql = "SELECT COUNT(*) FROM stream_topics WHERE stream = ? AND removed = 1"
    return int(tx.all(sql, stream)[0][0])


def remove(tx: Transaction, stream: int, topic: str, seq: int) -> None:
    """Unless it has a record after `seq`."""
    sql = "DELETE FROM stream_topics WHERE stream = ? AND topic = ? AND seq <= ?"
    tx.change(sql, stream, topic, seq)


def save(tx: Transaction, stream: int, seqs: dict[str, int], removed: Container[str] = ()) -> None:
    for topic, seq in seqs.items():
        tx.insert(
            "INSERT INTO stream_topics VALUES (?, ?, ?, ?)"
            " ON CONFLICT (stream, topic)"
            " DO UPDATE SET seq = excluded.seq, removed = excluded.removed",
            *(stream, topic, seq, int(topic in removed)),
        )


def remove_through(tx: Transaction, stream: int, seq: int) -> None:
    tx.change("DELETE FROM stream_topics WHERE stream = ? AND seq <= ?", stream, seq)
