"""A room's log within one transaction, shared by all the jobs of a group commit."""

import secrets
from typing import Any

from broker.server.rooms.log import entries, mentions, tallies
from broker.server.rooms.membership import members, rooms
from broker.server.rooms.runner import ENTRIES, NUDGES, Context
from broker.server.store.damage import cut_short
from station_protocol.arguments import entry_ref
from station_protocol.envelope import REACTION_KINDS, Message
from station_protocol.errors import Closed, Conflict, InvalidRequest, NotFound
from station_protocol.participants import Author

Batch = tuple[list[Message], frozenset[str]]
"""Entries in a row, and the ids of those who were members when they were written."""

_CACHED_ROSTERS = 4096


class Log:
    __slots__ = ("_batches", "_changed", "_roster", "_rosters", "_tx", "room")

    def __init__(self, ctx: Context, room: rooms.Room) -> None:
        self.room = room
        self._tx = ctx.tx
        self._rosters = ctx.rosters
        self._roster: frozenset[str] | None = None
        self._batches: list[Batch] = []
        self._changed = False
        ctx.tx.memo[Log, room.topic] = self

    @staticmethod
    def find(ctx: Context, topic: str) -> "Log | None":
        log: Log | None = ctx.tx.memo.get((Log, topic))
        if log is None and (room := rooms.get(ctx.tx, topic)) is not None:
            return Log(ctx, room)
        return log

    def require_open(self) -> None:
        if self.room.closed:
            raise Closed(f"{self.room.topic} is closed and can only be read; open another room")

    def check_cursor(self, seq: int, what: str = "after_seq") -> None:
        if seq > self.room.last_seq:
            raise InvalidRequest(
                f"{what} {seq} is past the end of {self.room.topic}, whose last seq is "
                f"{self.room.last_seq}; if the station was restored from a backup, read again "
                "from the start",
                last_seq=self.room.last_seq,
            )

    def message(self, ref: str | int) -> Message:
        """By `message_id` or by `seq`."""
        room, ref = self.room, entry_ref(ref, "message_id")
        found = entries.find(self._tx, room.id, ref)
        if found is not None:
            return found
        if isinstance(ref, str):
            raise NotFound(f"{room.topic} has no message {ref}; read the room for ids")
        raise NotFound(
            f"{room.topic} has no entry #{ref}; it has #{room.first_seq} to #{room.last_seq}"
        )

    def repeated(self, message_id: str | None, sender: Author, kind: str) -> Message | None:
        """The entry that an earlier try of this call wrote."""
        found = entries.find(self._tx, self.room.id, message_id) if message_id else None
        if found is not None and (found.sender, found.kind) != (sender.id, kind):
            raise _id_taken(found)
        return found

    def unseen(self, participant: str, after_seq: int) -> int:
        return tallies.count_unseen(self._tx, self.room, participant, after_seq)

    def roster(self) -> frozenset[str]:
        """The ids of its members."""
        if self._roster is None:
            version, self._roster = self._rosters.get(self.room.id, (None, frozenset()))
            if version != self.room.roster:
                self._remember(members.ids(self._tx, self.room.id))
        return self._roster

    def seat(self, who: Author, standing: str, now: int) -> None:
        """Give someone a standing, and with that a place among the receivers or none."""
        before = self.roster()
        members.set_standing(self._tx, self.room.id, who, standing, now)
        if (standing == members.MEMBER) != (who.id in before):
            after = before ^ {who.id}
            self.room.roster = secrets.randbits(63)
            self.room.member_count = len(after)
            self._remember(after)
            self.changed()
            self._tx.announce(NUDGES, who.id)

    def append(self, message: Message, now: int, retry_key: str | None = None) -> None:
        room, counts = self.room, message.kind not in REACTION_KINDS
        sender = tallies.sender_key(room.id, message.sender) if counts else None
        if not entries.add(self._tx, room.id, message, now, sender, room.tally, retry_key):
            if entries.find(self._tx, room.id, message.message_id) is None:
                raise cut_short("room", room.topic, room.last_seq)
            raise _id_taken(message)
        if message.seq % tallies.BLOCK == 0:
            tallies.close_block(self._tx, room.id, message.seq)
        room.last_seq = message.seq
        room.last_at = now
        room.tally += counts
        if message.mentions or message.to or message.author.kind == "human":
            self._call_attention(message)
        receivers = self._roster or self.roster()
        if not self._batches:
            self.changed()
            self._tx.before_commit(self._announce)
        if self._batches and self._batches[-1][1] is receivers:
            self._batches[-1][0].append(message)
        else:
            self._batches.append(([message], receivers))

    def record(self, kind: str, author: Author, summary: str, now: int, **more: Any) -> Message:
        """Append an entry in the station's words: a note, unless `more` has another `type`."""
        room = self.room
        entry = entries.compose(room.topic, room.last_seq + 1, kind, author, summary, now, **more)
        self.append(entry, now)
        return entry

    def changed(self) -> None:
        """Have the room's row saved, once for the whole group."""
        if not self._changed:
            self._changed = True
            self._tx.before_commit(lambda: rooms.save(self._tx, self.room))

    def forget(self) -> None:
        """The room is deleted: a later job of this group must not find it."""
        del self._tx.memo[Log, self.room.topic]

    def _announce(self) -> None:
        room = self.room
        self._tx.reached[room.id] = room.last_seq
        self._tx.announce(ENTRIES, f"{room.topic} {room.id} {room.last_seq}", self._batches)

    def _call_attention(self, entry: Message) -> None:
        audiences = {*entry.mentions, *entry.to} - {entry.sender}
        if entry.author.kind == "human" and entry.type == "message":
            audiences.add(mentions.EVERYONE)
        for audience in audiences:
            mentions.add(self._tx, self.room.id, entry.seq, entry.sender, audience)

    def _remember(self, ids: frozenset[str]) -> None:
        # A number from a transaction that is rolled back is never seen again, so this is safe.
        if len(self._rosters) >= _CACHED_ROSTERS:
            self._rosters.clear()
        self._rosters[self.room.id] = (self.room.roster, ids)
        self._roster = ids


def _id_taken(holder: Message) -> Conflict:
    return Conflict(f"message_id {holder.message_id} is taken in this room; send a fresh one")


def one_line(text: str, most: int = 120) -> str:
    """A member's text, cut to stand in a summary."""
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
