"""The log of every room. An entry that never counts as unseen has no `voice`."""

import msgspec

from broker.store.base import Row, Transaction
from broker.store.rooms import tallies
from broker.store.rooms.rooms import Room
from broker.store.rooms.tallies import voice
from station_protocol.envelope import Message

_encode = msgspec.json.encode
_decode = msgspec.json.Decoder(Message).decode
_KEYED_BY_SEQ = ("entries", "tallies", "mentions", "asks", "claims", "stances", "reactions")


def add(
    tx: Transaction, room: Room, message: Message, now: int, counts: bool, retry_key: str | None
) -> bool:
    """False, and nothing is changed, if the room has an entry with this `message_id`."""
    added = tx.insert(
        "INSERT INTO entries (room, seq, message_id, type, kind, in_reply_to, stored_at,"
        " voice, tally, retry_key, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (message_id, room) DO NOTHING",
        room.id,
        message.seq,
        message.message_id,
        message.type,
        message.kind,
        message.in_reply_to,
        now,
        voice(room.id, message.sender) if counts else None,
        room.tally,
        retry_key,
        _encode(message).decode(),
    )
    if added and message.seq % tallies.BLOCK == 0:
        tallies.close_block(tx, room.id, message.seq)
    return added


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
    for table in _KEYED_BY_SEQ:
        tx.change(f"DELETE FROM {table} WHERE room = ? AND seq < ?", room, first_seq)
    tx.change("DELETE FROM findings WHERE room = ? AND resolved = 1 AND seq < ?", room, first_seq)


def _one(row: Row | None) -> Message | None:
    return None if row is None else _decode(row[0])
