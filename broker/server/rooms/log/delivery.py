"""Hands each committed entry on once and in order, whichever station wrote it."""

import logging
from collections.abc import Callable, Container
from typing import NamedTuple, cast

from broker.server.core.janitor import Janitor
from broker.server.rooms.log import entries
from broker.server.rooms.log.log import Batch, Log
from broker.server.rooms.membership import rooms
from broker.server.rooms.runner import ENTRIES, THE_STATION, Context, RuleRunner
from broker.server.rooms.waiting_list import Watches
from station_protocol.envelope import Message

log = logging.getLogger("broker.rooms")

Deliver = Callable[[str, list[Message], Container[str]], None]

_ROOMS_AT_ONCE = 16
_ENTRIES_AT_ONCE = 200


class _Cursor(NamedTuple):
    topic: str
    room: int
    after_seq: int
    followed: bool


class Delivery:
    def __init__(
        self,
        runner: RuleRunner,
        watches: Watches,
        deliver: Deliver,
        subscribed: Callable[[str], bool],
    ) -> None:
        self._runner = runner
        self._watches = watches
        self._deliver = deliver
        self._subscribed = subscribed
        # Only a shared store needs these: alone, every entry comes to hand in order. They go by a
        # room's id, as its topic may become another room's.
        self._delivered: dict[int, int] = {}
        self._behind: dict[int, str] = {}
        self._lost_track = False
        self.janitor = Janitor(self._fetch)

    async def start(self) -> None:
        store = self._runner.store
        if store.shared:
            self._delivered = {room: seq for _, room, seq in await store.read(rooms.last_seqs)}
            self._heard(None, None)  # For what was written between that look and listening.
        store.listen(ENTRIES, self._heard)
        self.janitor.start(None)

    def _heard(self, subject: str | None, local: object) -> None:
        batches, shared = cast("list[Batch] | None", local), self._runner.store.shared
        if subject is None:
            self._lost_track = shared
            self.janitor.expect()
            return
        topic, room, last_seq = subject.split()
        if batches and (
            not shared or batches[0][0][0].seq <= self._delivered.get(int(room), 0) + 1
        ):
            self._hand_on(topic, int(room), batches)
        else:
            self._grew(topic, int(room), int(last_seq))

    def _grew(self, topic: str, room: int, last_seq: int) -> None:
        if last_seq <= self._delivered.get(room, 0):
            return
        if self._followed(topic) or self._watches.on_all_their_rooms():
            self._behind[room] = topic
            self.janitor.expect()
        else:
            self._delivered[room] = last_seq

    def _followed(self, topic: str) -> bool:
        return self._watches.on_room(topic) or self._subscribed(topic)

    async def _fetch(self) -> None:
        """What other stations wrote."""
        try:
            await self._catch_up()
        except Exception:
            self._lost_track = True
            raise

    async def _catch_up(self) -> None:
        if self._lost_track:
            self._lost_track = False
            for topic, room, last_seq in await self._runner.store.read(rooms.last_seqs):
                self._grew(topic, room, last_seq)
        while self._behind:
            some = [(room, self._behind.pop(room)) for room in list(self._behind)[:_ROOMS_AT_ONCE]]
            cursors = [
                _Cursor(topic, room, self._delivered.get(room, 0), self._followed(topic))
                for room, topic in some
            ]
            waiting = frozenset(self._watches.on_all_their_rooms())
            found = await self._runner.read(THE_STATION, _written, cursors, waiting)
            for cursor, (batches, last_seq, members) in zip(cursors, found, strict=True):
                topic, room = cursor.topic, cursor.room
                self._hand_on(topic, room, batches)
                if not batches:  # It is not for this station, or has been pruned or deleted.
                    if not cursor.followed and self._wanted_since(topic, members, waiting):
                        self._behind[room] = topic
                        continue
                    self._delivered[room] = max(last_seq, self._delivered.get(room, 0))
                if self._delivered[room] < last_seq:
                    self._behind[room] = topic

    def _wanted_since(self, topic: str, members: frozenset[str], before: frozenset[str]) -> bool:
        """Whether someone began to follow the room while it was being looked at."""
        newcomers = {*self._watches.on_all_their_rooms()} - before
        return self._followed(topic) or not members.isdisjoint(newcomers)

    def _hand_on(self, topic: str, room: int, batches: list[Batch]) -> None:
        for written, members in batches:
            if self._runner.store.shared:
                done = self._delivered.get(room, 0)
                written = [entry for entry in written if entry.seq > done]
                if not written:
                    continue
                self._delivered[room] = written[-1].seq
            self._watches.delivered(topic, written, members)
            try:
                self._deliver(topic, written, members)
            except Exception:
                log.exception("live delivery failed; members will read the entries from the log")


def _written(
    ctx: Context, cursors: list[_Cursor], waiting: frozenset[str]
) -> list[tuple[list[Batch], int, frozenset[str]]]:
    """For each room: the next entries if anyone here wants them, its last `seq`, its members."""
    found: list[tuple[list[Batch], int, frozenset[str]]] = []
    for topic, room_id, after, followed in cursors:
        room_log = Log.find(ctx, topic)
        if room_log is None or room_log.room.id != room_id:
            found.append(([], 0, frozenset()))
            continue
        room, members, batches = room_log.room, room_log.roster(), []
        if followed or not members.isdisjoint(waiting):
            start = max(after + 1, room.first_seq)
            last = min(start + _ENTRIES_AT_ONCE - 1, room.last_seq)
            notes = written = entries.span(ctx.tx, room.id, start, last, ctx.limits.page_bytes)
            if written and written[-1].seq < room.last_seq:
                notes = entries.comings_and_goings(ctx.tx, room.id, after)
            batches = split_batches(written, notes, members)
        found.append((batches, room.last_seq, members))
    return found


def split_batches(written: list[Message], notes: list[Message], now: frozenset[str]) -> list[Batch]:
    """Who received each entry, found by undoing on the members of `now` the notes since then."""
    members = now
    for note in reversed(notes):
        if note.kind == "participant_joined":
            members -= {note.about}
        elif note.kind == "participant_left" and note.about is not None:
            members |= {note.about}
    batches: list[Batch] = []
    for entry in written:
        if entry.kind == "participant_joined" and entry.about is not None:
            members |= {entry.about}
        if batches and batches[-1][1] is members:
            batches[-1][0].append(entry)
        else:
            batches.append(([entry], members))
        if entry.kind == "participant_left":
            members -= {entry.about}
    return batches
