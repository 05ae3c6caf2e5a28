"""The pinned entries of each room."""

from broker.server.store.base import Transaction


def of_room(tx: Transaction, room: int) -> dict[int, bool]:
    """By `seq`, whether a person pinned it."""
    rows = tx.all("SELECT seq, by_person FROM pins WHERE room = ? ORDER BY seq", room)
    return {seq: bool(by_person) for seq, by_person in rows}


def add(tx: Transaction, room: int, seq: int, by_person: bool) -> None:
    tx.change("INSERT INTO pins VALUES (?, ?, ?)", room, seq, int(by_person))


def drop(tx: Transaction, room: int, seq: int) -> None:
    tx.change("DELETE FROM pins WHERE room = ? AND seq = ?", room, seq)
