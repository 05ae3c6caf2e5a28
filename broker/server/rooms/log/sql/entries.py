"""The log of every room. An entry that never counts as unseen has no `sender_key`."""

from itertools import chain

import msgspec

from broker.server.rooms.log.sql import search, tallies
from broker.server.rooms.log.sql.tallies import sender_key
from broker.server.rooms.membership.sql import rooms
from broker.server.rooms.membership.sql.rooms import Room
from broker.server.store.base import Row, Transaction
from broker.server.store.damage import checksum, damaged, last_damaged
from station_protocol.arguments import room_name
from station_protocol.envelope import STATION, Message, fresh_id
from station_protocol.errors import Damaged

_encode = msgspec.json.encode
_decode = msgspec.json.Decoder(Message).decode
_SELECT = "SELECT seq, body, checksum FROM entries WHERE"
_MOST_NOTES = 100_000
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
    sender = sender_key(room.id, message.sender) if counts else None
    added = _insert(tx, room.id, message, now, sender, room.tally, retry_key)
    if added and message.seq % tallies.BLOCK == 0:
        tallies.close_block(tx, room.id, message.seq)
    return added


def _insert(tx: Transaction, room: int, message: Message, *more: object) -> bool:
    body = _encode(message).decode()
    return tx.insert(
        "INSERT INTO entries (room, seq, message_id, type, kind, in_reply_to, stored_at,"
        " sender_key, tally, retry_key, body, checksum) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (message_id, room) DO NOTHING",
        *(room, message.seq, message.message_id, message.type, message.kind, message.in_reply_to),
        *(*more, body, checksum((room, message.seq, body))),
    )


def rewrite(tx: Transaction, room: int, message: Message) -> None:
    body = _encode(message).decode()
    tx.change(
        "UPDATE entries SET body = ?, checksum = ? WHERE room = ? AND seq = ?",
        *(body, checksum((room, message.seq, body)), room, message.seq),
    )


def replying_to(tx: Transaction, room: int, message_id: str) -> list[Message]:
    rows = tx.all(f"{_SELECT} in_reply_to = ? AND room = ?", message_id, room)
    return [_message(tx, room, row) for row in rows]


def by_id(tx: Transaction, room: int, message_id: str) -> Message | None:
    return _one(
        tx,
        room,
        tx.one(f"{_SELECT} message_id = ? AND room = ?", message_id, room),
    )


def find(tx: Transaction, room: int, ref: str | int) -> Message | None:
    """By `message_id` or by `seq`."""
    return by_id(tx, room, ref) if isinstance(ref, str) else next(iter(at(tx, room, [ref])), None)


def by_retry_key(tx: Transaction, room: int, key: str) -> Message | None:
    return _one(
        tx,
        room,
        tx.one(f"{_SELECT} retry_key = ? AND room = ?", key, room),
    )


def at(tx: Transaction, room: int, seqs: list[int]) -> list[Message]:
    if not seqs:
        return []
    marks = ", ".join("?" * len(seqs))
    rows = tx.all(
        f"{_SELECT} room = ? AND seq IN ({marks}) ORDER BY seq",
        room,
        *seqs,
    )
    return [_message(tx, room, row) for row in rows]


def span(
    tx: Transaction, room: int, first: int, last: int, max_bytes: int, *, keep_last: bool = False
) -> list[Message]:
    """The entries from `first` to `last`, or as many from one end as fit, but at least one.

    It ends before a damaged or missing entry, and raises if that is the first.
    """
    if first > last:
        return []
    try:
        rows = _rows(tx, room, first, last)
    except Damaged:
        rows = []
    if len(rows) <= last - first:
        _, first_seq, last_seq = extent(tx, room)
        first = max(first, first_seq)
        if not rows or rows[-1][0] != last:
            last = min(last, last_seq)
    by_seq = {row[0]: row for row in rows}
    found: list[Message] = []
    seqs = range(first, last + 1)
    for seq in reversed(seqs) if keep_last else seqs:
        try:
            row = by_seq.get(seq) or _row(tx, room, seq)
            message = _message(tx, room, row)
        except Damaged:
            if found:
                break
            name, _, last_seq = extent(tx, room)
            end = last_damaged(seq, last_seq, lambda each: _message(tx, room, _row(tx, room, each)))
            raise damaged("room", name, seq, end) from None
        max_bytes -= len(row[1].encode())
        if max_bytes < 0 and found:
            break
        found.append(message)
    return found[::-1] if keep_last else found


def newest_unseen(tx: Transaction, room: int, participant: str, count: int) -> list[Message]:
    rows = tx.all(
        f"{_SELECT} room = ? AND sender_key <> ? ORDER BY seq DESC LIMIT ?",
        *(room, sender_key(room, participant), count),
    )
    return [_message(tx, room, row) for row in reversed(rows)]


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
        rows = tx.all(f"{_SELECT} {where} ORDER BY seq LIMIT 1", *params)
        return [_message(tx, room, row) for row in rows]
    firsts = f"SELECT MIN(seq) FROM entries WHERE {where} GROUP BY sender_key ORDER BY 1 LIMIT ?"
    return at(tx, room, [seq for (seq,) in tx.all(firsts, *params, count)])


def comings_and_goings(tx: Transaction, room: int, after_seq: int) -> list[Message]:
    rows = tx.all(
        f"{_SELECT} room = ? AND seq > ?"
        " AND kind IN ('participant_joined', 'participant_left') ORDER BY seq",
        *(room, after_seq),
    )
    return [_message(tx, room, row) for row in rows]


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


def ends(tx: Transaction) -> list[Row]:
    """Each room's topic, id and last `seq`, and the `seq` of its newest entry."""
    return tx.all(
        "SELECT topic, id, last_seq,"
        " COALESCE((SELECT MAX(seq) FROM entries WHERE room = rooms.id), 0) FROM rooms"
    )


def mend(tx: Transaction, topic: str, lost: list[range], now: int) -> None:
    """Put a note in the place of each of these entries that is gone."""
    if (room := rooms.get(tx, topic)) is None:
        return
    newest = tx.all("SELECT MAX(seq) FROM entries WHERE room = ?", room.id)[0][0] or 0
    if not newest <= room.last_seq <= newest + _MOST_NOTES:  # That number itself is damaged.
        room.last_seq = newest
        rooms.save(tx, room)
    for seq in chain(*(range(each.start, min(each.stop, room.last_seq + 1)) for each in lost)):
        if not _rows(tx, room.id, seq, seq):
            for table in set(_KEYED_BY_SEQ) - {"tallies"}:
                tx.change(f"DELETE FROM {table} WHERE room = ? AND seq = ?", room.id, seq)
            search.drop(tx, room.id, seq)
            note = Message(
                message_id=fresh_id(now),
                room_topic=topic,
                sent_at=now,
                sender=STATION.id,
                kind="entry_lost",
                text="this entry was damaged, and has been set aside",
                seq=seq,
                author=STATION,
                mentions=[],
                type="note",
            )
            sql = "SELECT tally, stored_at FROM entries WHERE room = ? AND seq = ?"
            tally, stored_at = tx.one(sql, room.id, seq - 1) or (0, now)
            _insert(tx, room.id, note, stored_at, None, tally, None)


def _rows(tx: Transaction, room: int, first: int, last: int) -> list[Row]:
    sql = f"{_SELECT} room = ? AND seq >= ? AND seq <= ? ORDER BY seq"
    return tx.all(sql, room, first, last)


def _row(tx: Transaction, room: int, seq: int) -> Row:
    """One that is missing has no body, and so fails its check."""
    return next(iter(_rows(tx, room, seq, seq)), (seq, None, None))


def extent(tx: Transaction, room: int) -> tuple[str, int, int]:
    row = tx.one("SELECT topic, first_seq, last_seq FROM rooms WHERE id = ?", room)
    return ("", 2**62, 0) if row is None else (room_name(row[0]), row[1], row[2])


def _message(tx: Transaction, room: int, row: Row) -> Message:
    seq, body, stored = row
    if checksum((room, seq, body)) != stored:
        raise damaged("room", extent(tx, room)[0], seq, seq)
    return _decode(body)


def _one(tx: Transaction, room: int, row: Row | None) -> Message | None:
    return None if row is None else _message(tx, room, row)
