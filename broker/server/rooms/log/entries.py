"""The log of every room. An entry that never counts as unseen has no `sender_key`."""

from itertools import chain
from typing import Any

import msgspec

from broker.server.rooms.log import search
from broker.server.rooms.log.tallies import sender_key
from broker.server.rooms.membership import rooms
from broker.server.rooms.membership.rooms import Room
from broker.server.store.base import Row, Transaction, marks
from broker.server.store.damage import checksum, damaged, last_damaged
from station_protocol.arguments import room_name
from station_protocol.envelope import STATION, Message, fresh_id
from station_protocol.errors import Damaged
from station_protocol.participants import Author

_encode = msgspec.json.encode
_decode = msgspec.json.Decoder(Message).decode
_INSERT = """INSERT INTO entries (room, seq, body, checksum, message_id, type, kind, in_reply_to,
    stored_at, sender_key, tally, retry_key) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO NOTHING"""
_SELECT = "SELECT seq, body, checksum FROM entries WHERE room = ? AND"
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


def compose(
    topic: str, seq: int, kind: str, author: Author, text: str, now: int, **more: Any
) -> Message:
    """An entry that the station words itself. Unless `more` says otherwise, it is a note."""
    more = {"type": "note", "sender": author.id, "mentions": [], "sent_at": now, **more}
    more["message_id"] = more.get("message_id") or fresh_id(now)
    return Message(room_topic=topic, seq=seq, kind=kind, author=author, text=text, **more)


def add(
    tx: Transaction, room: int, new: Message, now: int, by: int | None, tally: int, key: str | None
) -> bool:
    """`by` is its `sender_key`. False, and nothing is changed, if its id or seq is taken."""
    checked = (room, new.seq, _encode(new).decode())
    indexed = (new.message_id, new.type, new.kind, new.in_reply_to, now, by, tally, key)
    return tx.insert(_INSERT, *checked, checksum(checked), *indexed)


def rewrite(tx: Transaction, room: int, message: Message) -> None:
    body = _encode(message).decode()
    tx.change(
        "UPDATE entries SET body = ?, checksum = ? WHERE room = ? AND seq = ?",
        *(body, checksum((room, message.seq, body)), room, message.seq),
    )


def where(tx: Transaction, room: int, condition: str, *params: object) -> list[Message]:
    return [_message(tx, room, row) for row in tx.all(f"{_SELECT} {condition}", room, *params)]


def find(tx: Transaction, room: int, ref: str | int) -> Message | None:
    """By `message_id` or by `seq`."""
    found = where(tx, room, "message_id = ?" if isinstance(ref, str) else "seq = ?", ref)
    return found[0] if found else None


def at(tx: Transaction, room: int, seqs: list[int]) -> list[Message]:
    return where(tx, room, f"seq IN {marks(seqs)} ORDER BY seq", *seqs) if seqs else []


def replying_to(tx: Transaction, room: int, message_id: str) -> list[Message]:
    return where(tx, room, "in_reply_to = ?", message_id)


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
    own = sender_key(room, participant)
    return where(tx, room, "sender_key <> ? ORDER BY seq DESC LIMIT ?", own, count)[::-1]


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
    sql = f"SELECT stored_at, seq FROM entries WHERE room = ? AND seq IN {marks(seqs)}"
    return tx.all(sql, room, *seqs) if seqs else []


def replies(
    tx: Transaction, room: int, sent: Message, after_seq: int, *, direct: bool, count: int
) -> list[Message]:
    """What `ends_wait` accepts after `after_seq`: the first of each of up to `count` senders."""
    which = "seq > ? AND type = 'message' AND sender_key <> ?"
    params: list[object] = [after_seq, sender_key(room, sent.sender)]
    if direct:
        which += " AND in_reply_to = ?"
        params.append(sent.message_id)
    if sent.to:
        which += f" AND sender_key IN {marks(sent.to)}"
        params += (sender_key(room, each) for each in sent.to)
    if count == 1:
        return where(tx, room, f"{which} ORDER BY seq LIMIT 1", *params)
    firsts = f"SELECT MIN(seq) FROM entries WHERE room = ? AND {which} GROUP BY sender_key"
    return at(tx, room, tx.column(f"{firsts} ORDER BY 1 LIMIT ?", room, *params, count))


def comings_and_goings(tx: Transaction, room: int, after_seq: int) -> list[Message]:
    which = "seq > ? AND kind IN ('participant_joined', 'participant_left') ORDER BY seq"
    return where(tx, room, which, after_seq)


def first_to_keep(tx: Transaction, room: Room, stored_since: int, most: int) -> int:
    """Where the log would start without its older entries, dropping at most `most`."""
    end = min(room.first_seq + most, room.last_seq + 1)
    sql = "SELECT MIN(seq) FROM entries WHERE room = ? AND seq < ? AND stored_at >= ?"
    return tx.value(sql, room.id, end, stored_since) or end


def prune(tx: Transaction, room: int, first_seq: int) -> None:
    """Drop the entries before `first_seq` and what hangs on them. Open work stays."""
    for table in _KEYED_BY_SEQ:
        tx.change(f"DELETE FROM {table} WHERE room = ? AND seq < ?", room, first_seq)
    search.drop(tx, room, 1, first_seq - 1)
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
    newest = tx.value("SELECT MAX(seq) FROM entries WHERE room = ?", room.id) or 0
    if not newest <= room.last_seq <= newest + _MOST_NOTES:  # That number itself is damaged.
        room.last_seq = newest
        rooms.save(tx, room)
    for seq in chain(*(range(each.start, min(each.stop, room.last_seq + 1)) for each in lost)):
        if not _rows(tx, room.id, seq, seq):
            for table in set(_KEYED_BY_SEQ) - {"tallies"}:
                tx.change(f"DELETE FROM {table} WHERE room = ? AND seq = ?", room.id, seq)
            search.drop(tx, room.id, seq, seq)
            text = "this entry was damaged, and has been set aside"
            note = compose(topic, seq, "entry_lost", STATION, text, now)
            sql = "SELECT tally, stored_at FROM entries WHERE room = ? AND seq = ?"
            tally, stored_at = tx.one(sql, room.id, seq - 1) or (0, now)
            add(tx, room.id, note, stored_at, None, tally, None)


def _rows(tx: Transaction, room: int, first: int, last: int) -> list[Row]:
    return tx.all(f"{_SELECT} seq >= ? AND seq <= ? ORDER BY seq", room, first, last)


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
