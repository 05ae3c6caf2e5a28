"""Where each participant stands with a room: member, invited, left or removed."""

from typing import NamedTuple

from broker.server.store.base import Transaction
from broker.server.store.participants import GUEST
from station_protocol.names import fold
from station_protocol.operations.rooms import Member
from station_protocol.participants import Author
from station_protocol.topics import LOBBY

MEMBER, INVITED, LEFT, REMOVED = "member", "invited", "left", "removed"
_GUEST = GUEST.format("participant")


class Seat(NamedTuple):
    standing: str | None
    read_seq: int


NO_SEAT = Seat(None, 0)


def seat(tx: Transaction, room: int, participant: str) -> Seat:
    row = tx.one(
        "SELECT standing, read_seq FROM members WHERE room = ? AND participant = ?",
        room,
        participant,
    )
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
    tx.change(
        "UPDATE members SET read_seq = ? WHERE room = ? AND participant = ?", seq, room, participant
    )


def ids(tx: Transaction, room: int) -> frozenset[str]:
    rows = tx.all("SELECT participant FROM members WHERE room = ? AND standing = 'member'", room)
    return frozenset(participant for (participant,) in rows)


def companions(tx: Transaction, participant: str) -> frozenset[str]:
    rows = tx.all(
        "SELECT DISTINCT participant FROM members WHERE standing = 'member' AND room IN"
        " (SELECT room FROM members WHERE participant = ? AND standing = 'member')",
        participant,
    )
    return frozenset(each for (each,) in rows)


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


def concerned(tx: Transaction, room: int) -> list[str]:
    """The members, and those who are invited."""
    sql = "SELECT participant FROM members WHERE room = ? AND standing IN ('member', 'invited')"
    return [participant for (participant,) in tx.all(sql, room)]


def listing(tx: Transaction, room: int, limit: int) -> list[Member]:
    rows = tx.all(
        f"SELECT participant, name, kind, since, read_seq, {_GUEST} FROM members"
        " WHERE room = ? AND standing = 'member' ORDER BY since DESC, handle DESC LIMIT ?",
        room,
        limit,
    )
    return [Member(*row) for row in reversed(rows)]


def with_handles(tx: Transaction, room: int, handles: list[str]) -> list[tuple[str, Author]]:
    """The members whose folded name is one of `handles`, each with that name."""
    rows = tx.all(
        "SELECT handle, participant, name, kind FROM members"
        f" WHERE room = ? AND handle IN ({', '.join('?' * len(handles))}) AND standing = 'member'",
        room,
        *handles,
    )
    return [(handle, Author(*author)) for handle, *author in rows]


def authors(tx: Transaction, room: int, participants: set[str]) -> dict[str, Author]:
    """By id, as the room knows them, whether or not they are still in it."""
    if not participants:
        return {}
    rows = tx.all(
        "SELECT participant, name, kind FROM members"
        f" WHERE room = ? AND participant IN ({', '.join('?' * len(participants))})",
        *(room, *participants),
    )
    return {row[0]: Author(*row) for row in rows}


def count_open_rooms(tx: Transaction, participant: str, standing: str) -> int:
    """The lobby is not counted."""
    rows = tx.all(
        "SELECT COUNT(*) FROM members JOIN rooms ON rooms.id = members.room"
        " WHERE participant = ? AND standing = ? AND closed = 0 AND topic <> ?",
        *(participant, standing, LOBBY),
    )
    return int(rows[0][0])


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
    sql = (
        "SELECT participant FROM members WHERE room = ? AND standing = 'member' AND kind = 'human'"
    )
    return [participant for (participant,) in tx.all(f"{sql} LIMIT ?", room, limit)]


def hold(tx: Transaction, room: int, participant: str) -> None:
    """Remember that a brake refused what it sent."""
    tx.change("UPDATE members SET held = 1 WHERE room = ? AND participant = ?", room, participant)


def is_held(tx: Transaction, room: int, participant: str) -> bool:
    sql = "SELECT 1 FROM members WHERE room = ? AND participant = ? AND held = 1"
    return tx.one(sql, room, participant) is not None


def release_held(tx: Transaction, room: int) -> list[str]:
    rows = tx.all("SELECT participant FROM members WHERE room = ? AND held = 1", room)
    tx.change("UPDATE members SET held = 0 WHERE room = ? AND held = 1", room)
    return [participant for (participant,) in rows]
