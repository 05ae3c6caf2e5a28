"""The jobs that a group has given up on. Each goes when its record does."""

from collections.abc import Iterable
from typing import NamedTuple

from broker.server.store.base import Transaction
from broker.server.streams.sql.lists import chunks

_OF_STREAM = "group_id IN (SELECT id FROM stream_groups WHERE stream = ?)"


class DeadLetter(NamedTuple):
    seq: int
    deliveries: int
    reason: str


def add(tx: Transaction, group: int, seqs: Iterable[int], deliveries: int, reason: str) -> None:
    for seq in seqs:
        sql = "INSERT INTO stream_dead_letters VALUES (?, ?, ?, ?)"
        tx.insert(sql, group, seq, deliveries, reason)


def after(tx: Transaction, group: int, seq: int, limit: int) -> list[DeadLetter]:
    rows = tx.all(
        "SELECT seq, deliveries, reason FROM stream_dead_letters"
        " WHERE group_id = ? AND seq > ? ORDER BY seq LIMIT ?",
        *(group, seq, limit),
    )
    return list(map(DeadLetter._make, rows))


def count(tx: Transaction, group: int) -> int:
    return int(tx.all("SELECT COUNT(*) FROM stream_dead_letters WHERE group_id = ?", group)[0][0])


def remove(tx: Transaction, group: int, seqs: Iterable[int]) -> list[int]:
    """Returns those that were there."""
    found = []
    for marks, values in chunks(seqs):
        rows = f"FROM stream_dead_letters WHERE group_id = ? AND seq IN {marks}"
        found += [seq for (seq,) in tx.all(f"SELECT seq {rows}", group, *values)]
        tx.change(f"DELETE {rows}", group, *values)
    return found


def remove_superseded(tx: Transaction, stream: int, seqs: Iterable[int]) -> None:
    for marks, values in chunks(seqs):
        sql = f"DELETE FROM stream_dead_letters WHERE {_OF_STREAM} AND seq IN {marks}"
        tx.change(sql, stream, *values)


def remove_through(tx: Transaction, stream: int, seq: int) -> None:
    """Each counts as missed by its group."""
    rows = f"FROM stream_dead_letters WHERE {_OF_STREAM} AND seq <= ?"
    for group, lost in tx.all(f"SELECT group_id, COUNT(*) {rows} GROUP BY group_id", stream, seq):
        tx.change("UPDATE stream_groups SET missed = missed + ? WHERE id = ?", lost, group)
        tx.change("DELETE FROM stream_dead_letters WHERE group_id = ? AND seq <= ?", group, seq)
