"""What tells a repeat from something new: users' idempotency keys, and the library's receipts.

A receipt is the answer to the last call that a writer made on a target: a stream or a group.
A cursor says how far a source has been copied into a stream.
"""

from collections.abc import Iterable

from broker.server.store.base import Transaction
from station_protocol.errors import Conflict


def keys(tx: Transaction, stream: int, names: Iterable[str]) -> dict[str, range]:
    sql = "SELECT name, seq, records FROM stream_keys WHERE stream = ? AND name IN"
    rows = tx.among(sql, stream, values=names)
    return {name: range(seq - count + 1, seq + 1) for name, seq, count in rows}


def save_keys(tx: Transaction, stream: int, seqs: dict[str, range]) -> None:
    for name, its in seqs.items():
        tx.insert("INSERT INTO stream_keys VALUES (?, ?, ?, ?)", stream, name, its[-1], len(its))


def remove_keys_through(tx: Transaction, stream: int, seq: int) -> None:
    tx.change("DELETE FROM stream_keys WHERE stream = ? AND seq <= ?", stream, seq)


def remove_keys_at(tx: Transaction, stream: int, seqs: Iterable[int]) -> None:
    tx.change_among("DELETE FROM stream_keys WHERE stream = ? AND seq IN", stream, values=seqs)


def remove_keys_of(tx: Transaction, stream: int, topic: str, seq: int) -> None:
    sql = "DELETE FROM stream_keys WHERE stream = ? AND name > ? AND name < ? AND seq <= ?"
    tx.change(sql, stream, f"{topic} ", f"{topic}!", seq)


def cursor(tx: Transaction, stream: int, source: str) -> bytes | None:
    sql = "SELECT position FROM stream_cursors WHERE stream = ? AND source = ?"
    return None if (position := tx.value(sql, stream, source)) is None else bytes(position)


def set_cursor(tx: Transaction, stream: int, source: str, position: bytes) -> None:
    tx.put("stream_cursors", "stream, source", stream=stream, source=source, position=position)


def save_receipt(
    tx: Transaction, writer: str, target: int, number: int, now: int, answer: bytes
) -> bool:
    """False, and nothing is changed, if the writer has come this far already."""
    return tx.insert(
        "INSERT INTO stream_receipts VALUES (?, ?, ?, ?, ?) ON CONFLICT (writer, target) DO UPDATE"
        " SET number = excluded.number, stored_at = excluded.stored_at, answer = excluded.answer"
        " WHERE stream_receipts.number < excluded.number",
        *(writer, target, number, now, answer),
    )


def receipt(tx: Transaction, writer: str, target: int, number: int) -> bytes | None:
    """The answer that this call got before, or None if it is new."""
    sql = "SELECT number, answer FROM stream_receipts WHERE writer = ? AND target = ?"
    last, answer = tx.one(sql, writer, target) or (-1, None)
    if last > number:
        raise Conflict(f"this writer has made call {last} since, so call {number} was not done")
    return bytes(answer) if last == number else None


def remove_receipts_before(tx: Transaction, time: int) -> None:
    tx.change("DELETE FROM stream_receipts WHERE stored_at < ?", time)
