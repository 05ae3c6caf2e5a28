"""A room's log within one transaction, shared by all the jobs of a group commit."""

import secrets
from typing import Any, Literal

from broker.server.rooms.log.sql import entries, mentions, tallies
from broker.server.rooms.membership.sql import members, rooms
from broker.server.rooms.runner import ENTRIES, NUDGES, Context
from station_protocol.arguments import entry_ref
from station_protocol.envelope import REACTION_KINDS, Message, fresh_id
from station_protocol.errors import Closed, Conflict, InvalidRequest, NotFound
from station_protocol.participants import Author

Batch = tuple[list[Message], frozenset[str]]
"""Entries in a row, and the ids of those who were members when they were written."""

_CACHED_ROSTERS = 4096


class Log:
    __slots__ = ("_batches", "_changed", "_rosters", "_tx", "room")

    def __init__(self, ctx: Context, room: rooms.Room) -> None:
        self.room = room
        self._tx = ctx.tx
        self._rosters = ctx.rosters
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
        found = entries.by_id(self._tx, self.room.id, message_id) if message_id else None
        if found is not None and (found.sender, found.kind) != (sender.id, kind):
            raise _id_taken(found)
        return found

    def unseen(self, participant: str, after_seq: int) -> int:
        return tallies.count_unseen(self._tx, self.room, participant, after_seq)

    def roster(self) -> frozenset[str]:
        version, ids = self._rosters.get(self.room.id, (None, frozenset()))
        if version != self.room.roster:
            ids = members.ids(self._tx, self.room.id)
            self._remember(ids)
        return ids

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
        room = self.room
        counts = message.kind not in REACTION_KINDS
        if not entries.add(self._tx, room, message, now, counts, retry_key):
            raise _id_taken(message)
        room.last_seq = message.seq
        room.last_at = now
        room.tally += counts
        if message.mentions or message.to or message.author.kind == "human":
            self._call_attention(message)
        receivers = self.roster()
        if not self._batches:
            self.changed()
            self._tx.before_commit(self._announce)
        if self._batches and self._batches[-1][1] is receivers:
            self._batches[-1][0].append(message)
        else:
            self._batches.append(([message], receivers))

    def record(
        self,
        type_: Literal["note", "event"],
        kind: str,
        author: Author,
        summary: str,
        now: int,
        message_id: str | None = None,
        **more: Any,
    ) -> Message:
        """Append an entry in the station's words."""
        message = Message(
            message_id=message_id or fresh_id(now),
            room_topic=self.room.topic,
            sent_at=now,
            sender=author.id,
            kind=kind,
            text=summary,
            seq=self.room.last_seq + 1,
            author=author,
            mentions=[],
            type=type_,
            **more,
        )
        self.append(message, now)
        return message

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


def _id_taken(holder: Message) -> Conflict:
    return Conflict(f"message_id {holder.message_id} is taken in this room; send a fresh one")


def one_line(text: str, most: int = 120) -> str:
    """A member's text, cut to stand in a summary."""
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
