"""The records that a repair has set aside, as ranges of numbers."""

from broker.server.store.base import Transaction


def add(tx: Transaction, stream: int, first_seq: int, last_seq: int) -> None:
    tx.change("INSERT INTO stream_gaps VALUES (?, ?, ?)", stream, first_seq, last_seq)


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
