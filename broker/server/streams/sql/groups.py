"""Consumer groups, and how far each has come."""

from dataclasses import astuple, dataclass

from broker.server.store.base import Transaction


@dataclass(slots=True)
class Group:
    id: int
    stream: int
    name: str
    maker: str
    pattern: str | None
    max_deliveries: int
    taken_seq: int
    missed: int = 0
    missed_told: int = 0


def find(tx: Transaction, stream: int, name: str) -> Group | None:
    row = tx.one("SELECT * FROM stream_groups WHERE stream = ? AND name = ?", stream, name)
    return None if row is None else Group(*row)


def of_stream(tx: Transaction, stream: int) -> list[Group]:
    rows = tx.all("SELECT * FROM stream_groups WHERE stream = ? ORDER BY name", stream)
    return [Group(*row) for row in rows]


def add(tx: Transaction, group: Group) -> None:
    tx.change("INSERT INTO stream_groups VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *astuple(group))


def save(tx: Transaction, group: Group) -> None:
    tx.change(
        "UPDATE stream_groups SET max_deliveries = ?, taken_seq = ?, missed = ?, missed_told = ?"
        " WHERE id = ?",
        *(group.max_deliveries, group.taken_seq, group.missed, group.missed_told, group.id),
    )


def remove(tx: Transaction, group: int) -> None:
    for table in ("stream_jobs", "stream_dead_letters"):
        tx.change(f"DELETE FROM {table} WHERE group_id = ?", group)
    tx.change("DELETE FROM stream_groups WHERE id = ?", group)
