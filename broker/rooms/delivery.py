"""Hands each committed entry on once and in order, whichever station wrote it."""

import asyncio
import logging
from collections.abc import Callable, Container
from typing import cast

from broker.rooms.log import Batch, Log
from broker.rooms.runner import ENTRIES, THE_STATION, Context, RuleRunner
from broker.rooms.watches import Watches
from broker.store.rooms import entries, rooms
from station_protocol.envelope import Message
from station_protocol.errors import StationError

log = logging.getLogger("broker.rooms")

Deliver = Callable[[str, list[Message], Container[str]], None]

_ROOMS_AT_ONCE = 16
_ENTRIES_AT_ONCE = 200
_RETRY_SECONDS = 0.5


class Delivery:
    def __init__(self, runner: RuleRunner, watches: Watches, deliver: Deliver) -> None:
        self._runner = runner
        self._watches = watches
        self._deliver = deliver
        # Only a shared store needs these: alone, every entry comes to hand in order.
        self._delivered: dict[str, int] = {}
        self._behind: dict[str, None] = {}
        self._lost_track = False
        self._work = asyncio.Event()

    async def start(self) -> None:
        store = self._runner.store
        if store.shared:
            self._delivered = await store.read(rooms.last_seqs)
            self._heard(None, None)  # For what was written between that look and listening.
        store.listen(ENTRIES, self._heard)

    async def run(self) -> None:
        """Fetch what other stations wrote, until cancelled."""
        while True:
            await self._work.wait()
            self._work.clear()
            try:
                await self._catch_up()
            except Exception as error:
                if not isinstance(error, StationError):
                    log.exception("reading other stations' entries failed")
                self._heard(None, None)
                await asyncio.sleep(_RETRY_SECONDS)

    def _heard(self, topic: str | None, local: object) -> None:
        batches = cast("list[Batch] | None", local)
        if topic is None:
            self._lost_track = self._runner.store.shared
        elif batches and (
            not self._runner.store.shared
            or batches[0][0][0].seq <= self._delivered.get(topic, 0) + 1
        ):
            self._hand_on(topic, batches)
            return
        else:
            self._behind[topic] = None
        self._work.set()

    async def _catch_up(self) -> None:
        if self._lost_track:
            self._lost_track = False
            for topic, last_seq in (await self._runner.store.read(rooms.last_seqs)).items():
                if last_seq > self._delivered.get(topic, 0):
                    self._behind[topic] = None
        while self._behind:
            topics = list(self._behind)[:_ROOMS_AT_ONCE]
            for topic in topics:
                del self._behind[topic]
            cursors = {topic: self._delivered.get(topic, 0) for topic in topics}
            for topic, batches, last_seq in await self._runner.read(THE_STATION, _written, cursors):
                self._hand_on(topic, batches)
                if not batches:  # Whatever there was has been pruned.
                    self._delivered[topic] = max(last_seq, self._delivered.get(topic, 0))
                if self._delivered[topic] < last_seq:
                    self._behind[topic] = None

    def _hand_on(self, topic: str, batches: list[Batch]) -> None:
        for written, members in batches:
            if self._runner.store.shared:
                done = self._delivered.get(topic, 0)
                written = [entry for entry in written if entry.seq > done]
                if not written:
                    continue
                self._delivered[topic] = written[-1].seq
            self._watches.delivered(topic, written, members)
            try:
                self._deliver(topic, written, members)
            except Exception:
                log.exception("live delivery failed; members will read the entries from the log")


def _written(ctx: Context, cursors: dict[str, int]) -> list[tuple[str, list[Batch], int]]:
    found = []
    for topic, after in cursors.items():
        if (room_log := Log.find(ctx, topic)) is not None:
            room = room_log.room
            start = max(after + 1, room.first_seq)
            last = start + _ENTRIES_AT_ONCE - 1
            written = entries.span(ctx.tx, room.id, start, last, ctx.limits.page_bytes)
            notes = written
            if written and written[-1].seq < room.last_seq:
                notes = entries.comings_and_goings(ctx.tx, room.id, after)
            found.append((topic, split_batches(written, notes, room_log.roster()), room.last_seq))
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
