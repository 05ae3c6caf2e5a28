"""The records that a repair has set aside, as ranges of numbers."""

from broker.server.store.base import Transaction


def add(tx: Transaction, stream: int, first_seq: int, last_seq: int) -> None:
    """It takes in the gaps that it meets. Nothing names its records any more."""
    met = "FROM stream_gaps WHERE stream = ? AND last_seq >= ? AND first_seq <= ?"
    for first, last in tx.all(f"SELECT first_seq, last_seq {met}", stream, first_seq, last_seq):
        first_seq, last_seq = min(first, first_seq), max(last, last_seq)
    gap = (stream, first_seq, last_seq)
    tx.change(f"DELETE {met}", *gap)
    tx.change("INSERT INTO stream_gaps VALUES (?, ?, ?)", *gap)
    for table in ("stream_topics", "stream_keys"):
        tx.change(f"DELETE FROM {table} WHERE stream = ? AND seq >= ? AND seq <= ?", *gap)


def between(tx: Transaction, stream: int, after_seq: int, last_seq: int) -> list[range]:
    rows = tx.all(
        "SELECT first_seq, last_seq FROM stream_gaps"
        " WHERE stream = ? AND last_seq > ? AND first_seq <= ? ORDER BY last_seq",
        *(stream, after_seq, last_seq),
    )
    return [range(max(first, after_seq + 1), min(last, last_seq) + 1) for first, last in rows]


def count(tx: Transaction, stream: int, after_seq: int, last_seq: int) -> int:
    return sum(map(len, between(tx, stream, after_seq, last_seq)))


def remove_through(tx: Transaction, stream: int, seq: int) -> None:
    tx.change("DELETE FROM stream_gaps WHERE stream = ? AND last_seq <= ?", stream, seq)
