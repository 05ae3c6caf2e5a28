"""One row for each room, with the counters of its log."""

from dataclasses import dataclass, fields
from operator import attrgetter

from broker.server.store.base import Row, Transaction


@dataclass(slots=True)
class Room:
    topic: str
    id: int
    purpose: str
    private: int
    listed: int
    opener: str
    opened_at: int
    closed: int = 0
    head: str | None = None
    roster: int = 0
    """A random number that changes with the members, so that a copy of them can be trusted."""
    member_count: int = 0
    first_seq: int = 1
    last_seq: int = 0
    last_at: int = 0
    tally: int = 0
    """How many entries, ever, count as unseen for somebody."""
    turns: int = 0
    """Agents' messages since a person last wrote or resumed."""
    budget: int | None = None
    budget_by_person: int = 0
    paused: int = 0
    retention_ms: int | None = None
    own_epoch: int = 0
    """Its name may have been a deleted room's, whose cursors it must refuse."""
    automated_turns: int = 0
    """Those of the `turns` that came by MCP or from under `station run`."""
    budget_seq: int = 0
    """The last of the `turns` that was within the budget."""


_ROOMS_OF_PARTICIPANT = 2000
_NAMES = [field.name for field in fields(Room)]
_CHANGING = _NAMES[_NAMES.index("closed") :]
_SAVE = f"UPDATE rooms SET {', '.join(f'{name} = ?' for name in _CHANGING)} WHERE id = ?"
_changing = attrgetter(*_CHANGING)
_COLUMNS = ", ".join(f"rooms.{name}" for name in _NAMES)


def get(tx: Transaction, topic: str) -> Room | None:
    row = tx.one(f"SELECT {_COLUMNS} FROM rooms WHERE topic = ?", topic)
    return None if row is None else Room(*row)


def save(tx: Transaction, room: Room) -> None:
    tx.change(_SAVE, *_changing(room), room.id)


def set_purpose(tx: Transaction, room: Room, purpose: str) -> None:
    room.purpose = purpose
    tx.change("UPDATE rooms SET purpose = ? WHERE topic = ?", purpose, room.topic)


def of_participant(tx: Transaction, participant: str, standing: str) -> list[tuple[Room, int]]:
    """Each with the participant's read position, the most recently active first.

    Closed rooms pile up without a bound, so they come last and the oldest are left out.
    """
    rows = tx.all(
        f"SELECT {_COLUMNS}, read_seq FROM members JOIN rooms ON rooms.id = members.room"
        " WHERE participant = ? AND standing = ? ORDER BY closed, last_at DESC, topic LIMIT ?",
        *(participant, standing, _ROOMS_OF_PARTICIPANT),
    )
    return [(Room(*row[:-1]), row[-1]) for row in rows]


def listed(tx: Transaction, limit: int, *, unlisted_too: bool = False) -> list[Room]:
    where = "" if unlisted_too else "WHERE listed = 1"
    sql = f"SELECT {_COLUMNS} FROM rooms {where} ORDER BY closed, last_at DESC LIMIT ?"
    return [Room(*row) for row in tx.all(sql, limit)]


def last_seqs(tx: Transaction) -> list[Row]:
    """Each room's topic, id and last `seq`."""
    return tx.all("SELECT topic, id, last_seq FROM rooms")


def unread_lag(tx: Transaction) -> tuple[int, int]:
    """How many entries lie after the read positions in open rooms: in all, and at most."""
    total, most = tx.all(
        "SELECT SUM(last_seq - read_seq), MAX(last_seq - read_seq) FROM rooms"
        " JOIN members ON members.room = rooms.id WHERE closed = 0 AND standing = 'member'"
    )[0]
    return int(total or 0), int(most or 0)
