"""Where each participant stands with a room: member, invited, left or removed."""

from typing import NamedTuple

from broker.server.rooms import bounds
from broker.server.store.base import Transaction, marks
from broker.server.store.participants import GUEST
from station_protocol.names import fold
from station_protocol.operations.rooms import Member
from station_protocol.participants import Author
from station_protocol.topics import LOBBY

MEMBER, INVITED, LEFT, REMOVED = "member", "invited", "left", "removed"
ONE = "room = ? AND participant = ?"
_IN_ROOM = "room = ? AND standing = 'member'"


class Seat(NamedTuple):
    standing: str | None
    read_seq: int


NO_SEAT = Seat(None, 0)


def seat(tx: Transaction, room: int, participant: str) -> Seat:
    row = tx.one(f"SELECT standing, read_seq FROM members WHERE {ONE}", room, participant)
    return NO_SEAT if row is None else Seat(*row)


def set_standing(tx: Transaction, room: int, who: Author, standing: str, now: int) -> None:
    """The read position outlasts leaving, so that who comes back goes on from there."""
    tx.change(
        "INSERT INTO members (room, participant, name, kind, handle, standing, since, read_seq)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (room, participant) DO UPDATE SET"
        " name = excluded.name, handle = excluded.handle,"
        " standing = excluded.standing, since = excluded.since",
        *(room, who.id, who.name, who.kind, fold(who.name), standing, now),
    )


def set_read_seq(tx: Transaction, room: int, participant: str, seq: int) -> None:
    tx.change(f"UPDATE members SET read_seq = ? WHERE {ONE}", seq, room, participant)


def ids(tx: Transaction, room: int) -> frozenset[str]:
    return frozenset(tx.column(f"SELECT participant FROM members WHERE {_IN_ROOM}", room))


def has_met(tx: Transaction, participant: str, other: str) -> bool:
    """Whether the other has been in one of its rooms, shares its key, or has a ring with it."""
    found = tx.one(
        "SELECT 1 FROM members mine JOIN members theirs ON theirs.room = mine.room"
        " WHERE mine.participant = ? AND mine.standing = 'member' AND theirs.participant = ?"
        " UNION ALL SELECT 1 FROM participants mine JOIN participants theirs"
        " ON theirs.key_id = mine.key_id WHERE mine.id = ? AND theirs.id = ?"
        " UNION ALL SELECT 1 FROM rings WHERE callee = ? AND caller = ?"
        " UNION ALL SELECT 1 FROM rings WHERE caller = ? AND callee = ? LIMIT 1",
        *(participant, other) * 4,
    )
    return found is not None


def listing(tx: Transaction, room: int) -> list[Member]:
    rows = tx.all(
        f"SELECT participant, name, kind, since, read_seq, {GUEST.format('participant')}"
        f" FROM members WHERE {_IN_ROOM} ORDER BY since DESC, handle DESC LIMIT ?",
        *(room, bounds.MEMBERS_PER_ROOM),
    )
    return [Member(*row) for row in reversed(rows)]


def with_handles(tx: Transaction, room: int, handles: list[str]) -> list[tuple[str, Author]]:
    """The members whose folded name is one of `handles`, each with that name."""
    sql = f"SELECT handle, participant, name, kind FROM members WHERE {_IN_ROOM} AND handle IN "
    return [(row[0], Author(*row[1:])) for row in tx.all(sql + marks(handles), room, *handles)]


def authors(tx: Transaction, room: int, ids: set[str]) -> dict[str, Author]:
    """By id, as the room knows them, whether or not they are still in it."""
    sql = "SELECT participant, name, kind FROM members WHERE room = ? AND participant IN "
    return {row[0]: Author(*row) for row in tx.all(sql + marks(ids), room, *ids)} if ids else {}


def count_open_rooms(tx: Transaction, participant: str, standing: str) -> int:
    """The lobby is not counted."""
    sql = (
        "SELECT COUNT(*) FROM members JOIN rooms ON rooms.id = members.room"
        " WHERE participant = ? AND standing = ? AND closed = 0 AND topic <> ?"
    )
    return int(tx.value(sql, participant, standing, LOBBY))


def sharing_a_key(tx: Transaction, room: int, participant: str, standing: str) -> list[Author]:
    """Those with that standing whom the participant's own key admitted."""
    rows = tx.all(
        "SELECT m.participant, m.name, m.kind FROM members m JOIN participants p"
        " ON p.id = m.participant WHERE room = ? AND standing = ?"
        " AND p.key_id = (SELECT key_id FROM participants WHERE id = ?)",
        *(room, standing, participant),
    )
    return [Author(*row) for row in rows]


def people(tx: Transaction, room: int, limit: int) -> list[str]:
    sql = f"SELECT participant FROM members WHERE {_IN_ROOM} AND kind = 'human' LIMIT ?"
    return tx.column(sql, room, limit)


def is_held(tx: Transaction, room: int, participant: str) -> bool:
    """Whether a brake has refused what it sent."""
    return bool(tx.value(f"SELECT held FROM members WHERE {ONE}", room, participant))
