"""The log of every room. An entry that never counts as unseen has no `sender_key`."""

import msgspec

from broker.server.rooms.log.sql import search, tallies
from broker.server.rooms.log.sql.tallies import sender_key
from broker.server.rooms.membership.sql.rooms import Room
from broker.server.store.base import Row, Transaction
from station_protocol.envelope import Message

_encode = msgspec.json.encode
_decode = msgspec.json.Decoder(Message).decode
_KEYED_BY_SEQ = (
    "entries",
    "tallies",
    "mentions",
    "asks",
    "claims",
    "stances",
    "reactions",
    "tasks",
    "reviews",
    "mention_states",
    "pins",
)


def add(
    tx: Transaction, room: Room, message: Message, now: int, counts: bool, retry_key: str | None
) -> bool:
    """False, and nothing is changed, if the room has an entry with this `message_id`."""
    added = tx.insert(
        "INSERT INTO entries (room, seq, message_id, type, kind, in_reply_to, stored_at,"
        " sender_key, tally, retry_key, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (message_id, room) DO NOTHING",
        room.id,
        message.seq,
        message.message_id,
        message.type,
        message.kind,
        message.in_reply_to,
        now,
        sender_key(room.id, message.sender) if counts else None,
        room.tally,
        retry_key,
        _encode(message).decode(),
    )
    if added and message.seq % tallies.BLOCK == 0:
        tallies.close_block(tx, room.id, message.seq)
    return added


def rewrite(tx: Transaction, room: int, message: Message) -> None:
    body = _encode(message).decode()
    tx.change("UPDATE entries SET body = ? WHERE room = ? AND seq = ?", body, room, message.seq)


def replying_to(tx: Transaction, room: int, message_id: str) -> list[Message]:
    rows = tx.all("SELECT body FROM entries WHERE in_reply_to = ? AND room = ?", message_id, room)
    return [_decode(body) for (body,) in rows]


def by_id(tx: Transaction, room: int, message_id: str) -> Message | None:
    return _one(
        tx.one("SELECT body FROM entries WHERE message_id = ? AND room = ?", message_id, room)
    )


def find(tx: Transaction, room: int, ref: str | int) -> Message | None:
    """By `message_id` or by `seq`."""
    return by_id(tx, room, ref) if isinstance(ref, str) else next(iter(at(tx, room, [ref])), None)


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
        "SELECT body FROM entries WHERE room = ? AND sender_key <> ? ORDER BY seq DESC LIMIT ?",
        *(room, sender_key(room, participant), count),
    )
    return [_decode(body) for (body,) in reversed(rows)]


def any_news(tx: Transaction, room: int, participant: str, after_seq: int) -> bool:
    """Whether anything is unseen but the room's opening, and who came and went."""
    found = tx.one(
        "SELECT 1 FROM entries WHERE room = ? AND seq > ? AND sender_key <> ?"
        " AND kind NOT IN ('room_opened', 'participant_joined', 'participant_left') LIMIT 1",
        *(room, after_seq, sender_key(room, participant)),
    )
    return found is not None


def stored_at(tx: Transaction, room: int, seqs: list[int]) -> list[tuple[int, int]]:
    """When each was stored, and its `seq`."""
    marks = ", ".join("?" * len(seqs))
    sql = f"SELECT stored_at, seq FROM entries WHERE room = ? AND seq IN ({marks})"
    return [(when, seq) for when, seq in tx.all(sql, room, *seqs)] if seqs else []


def replies(
    tx: Transaction, room: int, sent: Message, after_seq: int, *, direct: bool, count: int
) -> list[Message]:
    """What `ends_wait` accepts after `after_seq`: the first of each of up to `count` senders."""
    where = "room = ? AND seq > ? AND type = 'message' AND sender_key <> ?"
    params: list[object] = [room, after_seq, sender_key(room, sent.sender)]
    if direct:
        where += " AND in_reply_to = ?"
        params.append(sent.message_id)
    if sent.to:
        where += f" AND sender_key IN ({', '.join('?' * len(sent.to))})"
        params += (sender_key(room, each) for each in sent.to)
    if count == 1:
        rows = tx.all(f"SELECT body FROM entries WHERE {where} ORDER BY seq LIMIT 1", *params)
        return [_decode(body) for (body,) in rows]
    firsts = f"SELECT MIN(seq) FROM entries WHERE {where} GROUP BY sender_key ORDER BY 1 LIMIT ?"
    return at(tx, room, [seq for (seq,) in tx.all(firsts, *params, count)])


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
    search.prune(tx, room, first_seq)
    tx.change("DELETE FROM findings WHERE room = ? AND resolved = 1 AND seq < ?", room, first_seq)


def _one(row: Row | None) -> Message | None:
    return None if row is None else _decode(row[0])
