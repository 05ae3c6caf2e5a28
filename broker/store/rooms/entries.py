"""The log of every room.

Each entry carries two running counts, so that what a member has not seen is a subtraction and
never a scan. `tally` is how many entries before it count as unseen for anybody, and `own_tally`
is its place among those of its `voice`: one sender in one room. An entry that never counts has no
voice.
"""

import hashlib
from functools import lru_cache

import msgspec

from broker.store.base import Row, Transaction
from broker.store.rooms.members import NO_SEAT, Seat
from broker.store.rooms.rooms import Room
from station_protocol.envelope import Message

_encode = msgspec.json.encode
_decode = msgspec.json.Decoder(Message).decode
_LAST_OWN = "SELECT own_tally FROM entries WHERE voice = ? ORDER BY seq DESC LIMIT 1"
_BEFORE_SAYING = (
    f"SELECT standing, read_seq, ({_LAST_OWN}),"
    " (SELECT body FROM entries WHERE message_id = ? AND room = ?)"
    " FROM members WHERE room = ? AND participant = ?"
)


@lru_cache(maxsize=16_384)
def voice(room: int, sender: str) -> int:
    """A number in place of both keeps the index small, and leaves a planner no worse choice."""
    digest = hashlib.blake2b(f"{room} {sender}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def add(
    tx: Transaction,
    room: Room,
    message: Message,
    now: int,
    own_tally: int,
    retry_key: str | None,
) -> None:
    """`own_tally` is 0 for an entry that never counts."""
    tx.change(
        "INSERT INTO entries (room, seq, message_id, type, kind, in_reply_to, stored_at,"
        " voice, tally, own_tally, retry_key, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        room.id,
        message.seq,
        message.message_id,
        message.type,
        message.kind,
        message.in_reply_to,
        now,
        voice(room.id, message.sender) if own_tally else None,
        room.tally,
        own_tally,
        retry_key,
        _encode(message).decode(),
    )


def own_tally(tx: Transaction, room: int, sender: str) -> int:
    row = tx.one(_LAST_OWN, voice(room, sender))
    return 0 if row is None else int(row[0])


def before_saying(
    tx: Transaction, room: int, sender: str, message_id: str
) -> tuple[Seat, int, Message | None]:
    """The sender's seat and own tally, and the entry with this id: all in one statement."""
    row = tx.one(_BEFORE_SAYING, voice(room, sender), message_id, room, room, sender)
    if row is None:
        return NO_SEAT, 0, by_id(tx, room, message_id)
    standing, read_seq, own, body = row
    return Seat(standing, read_seq), own or 0, None if body is None else _decode(body)


def by_id(tx: Transaction, room: int, message_id: str) -> Message | None:
    return _one(
        tx.one("SELECT body FROM entries WHERE message_id = ? AND room = ?", message_id, room)
    )


def by_retry_key(tx: Transaction, room: int, key: str) -> Message | None:
    return _one(tx.one("SELECT body FROM entries WHERE retry_key = ? AND room = ?", key, room))


def at(tx: Transaction, room: int, seqs: list[int]) -> list[Message]:
    if not seqs:
        return []
    marks = ", ".join("?" * len(seqs))
    rows = tx.all(
        f"SELECT body FROM entries WHERE room = ? AND seq IN ({marks}) ORDER BY seq", room, *seqs
    )
    return [_decode(body) for (body,) in rows]


def span(
    tx: Transaction, room: int, first: int, last: int, max_bytes: int, *, keep_last: bool = False
) -> list[Message]:
    """The entries from `first` to `last`, or as many from one end as fit, but at least one."""
    rows = tx.all(
        "SELECT body FROM entries WHERE room = ? AND seq >= ? AND seq <= ? ORDER BY seq",
        *(room, first, last),
    )
    found: list[Message] = []
    for (text,) in reversed(rows) if keep_last else rows:
        body = text.encode()
        max_bytes -= len(body)
        if max_bytes < 0 and found:
            break
        found.append(_decode(body))
    return found[::-1] if keep_last else found


def count_unseen(tx: Transaction, room: Room, participant: str, after_seq: int) -> int:
    if after_seq >= room.last_seq or room.first_seq > room.last_seq:
        return 0
    own = voice(room.id, participant)
    tally, first_own, last_own = tx.all(
        "SELECT (SELECT tally FROM entries WHERE room = ? AND seq = ?),"
        " (SELECT own_tally FROM entries WHERE voice = ? AND seq > ? ORDER BY seq LIMIT 1),"
        f" ({_LAST_OWN})",
        *(room.id, max(after_seq + 1, room.first_seq), own, after_seq, own),
    )[0]
    return int(room.tally - tally - (0 if first_own is None else last_own - first_own + 1))


def newest_unseen(tx: Transaction, room: int, participant: str, count: int) -> list[Message]:
    rows = tx.all(
        "SELECT body FROM entries WHERE room = ? AND voice <> ? ORDER BY seq DESC LIMIT ?",
        *(room, voice(room, participant), count),
    )
    return [_decode(body) for (body,) in reversed(rows)]


def first_reply(
    tx: Transaction, room: int, sender: str, after_seq: int, in_reply_to: str | None
) -> Message | None:
    """The first later message of another sender; with `in_reply_to`, the first that names it."""
    query = (
        "SELECT body FROM entries WHERE room = ? AND seq > ? AND type = 'message' AND voice <> ?"
    )
    params: list[object] = [room, after_seq, voice(room, sender)]
    if in_reply_to is not None:
        query += " AND in_reply_to = ?"
        params.append(in_reply_to)
    return _one(tx.one(f"{query} ORDER BY seq LIMIT 1", *params))


def comings_and_goings(tx: Transaction, room: int, after_seq: int) -> list[Message]:
    rows = tx.all(
        "SELECT body FROM entries WHERE room = ? AND seq > ?"
        " AND kind IN ('participant_joined', 'participant_left') ORDER BY seq",
        *(room, after_seq),
    )
    return [_decode(body) for (body,) in rows]


def first_to_keep(tx: Transaction, room: Room, stored_since: int, most: int) -> int:
    """Where the log would start without its older entries, dropping at most `most`."""
    end = min(room.first_seq + most, room.last_seq + 1)
    rows = tx.all(
        "SELECT MIN(seq) FROM entries WHERE room = ? AND seq < ? AND stored_at >= ?",
        *(room.id, end, stored_since),
    )
    return int(rows[0][0] or end)


def prune(tx: Transaction, room: int, first_seq: int) -> None:
    """Drop the entries before `first_seq` and what hangs on them. Open work stays."""
    for table in ("entries", "mentions", "asks", "claims", "stances", "reactions"):
        tx.change(f"DELETE FROM {table} WHERE room = ? AND seq < ?", room, first_seq)
    tx.change("DELETE FROM findings WHERE room = ? AND resolved = 1 AND seq < ?", room, first_seq)


def _one(row: Row | None) -> Message | None:
    return None if row is None else _decode(row[0])
