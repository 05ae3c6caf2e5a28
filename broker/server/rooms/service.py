"""The one door to rooms, for QUIC, HTTP and MCP alike."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pkgutil import walk_packages
from typing import Any

from msgspec.structs import replace

from broker.server import rooms
from broker.server.core.caller import Caller
from broker.server.core.clock import Clock
from broker.server.core.online import Online
from broker.server.core.peers import Alone, Peers
from broker.server.core.table import Rule, Table, rule
from broker.server.rooms.erasing import Erasing
from broker.server.rooms.expiry import Expiry
from broker.server.rooms.log import reading
from broker.server.rooms.log.delivery import Deliver, Delivery
from broker.server.rooms.log.log import Log
from broker.server.rooms.log.searching import Searching
from broker.server.rooms.membership import admission, membership
from broker.server.rooms.membership import rooms as room_table
from broker.server.rooms.presence.presence import Presence
from broker.server.rooms.runner import DEADLINES, NUDGES, THE_STATION, RuleRunner, Settings
from broker.server.rooms.team.runs import SWEEP_SECONDS, Runs
from broker.server.rooms.waiting_list import Watches
from broker.server.rooms.waits import Waits
from broker.server.store.base import Store
from station_protocol.arguments import room_topic
from station_protocol.envelope import Message
from station_protocol.errors import Forbidden, NotFound, Unavailable
from station_protocol.limits import Limits
from station_protocol.operations.base import Operation, R
from station_protocol.operations.messages import Page, Read, Wait, read_then_mark
from station_protocol.operations.rooms import Join, OpenRoom, RoomInfo, RoomsOperation, topic_of
from station_protocol.topics import LOBBY

# Importing a module enters its rules in the table.
for _module in walk_packages(rooms.__path__, f"{rooms.__name__}."):
    import_module(_module.name)


class Rooms:
    """Applies the rules of conversation, at one station.

    `deliver(topic, entries, member_ids)` is called after each commit and in order of `seq`, with
    those who were members at that point of the log. In a mesh, what other stations wrote is read
    only if `subscribed(topic)`, or if a member waits for it here.
    """

    def __init__(
        self,
        store: Store,
        limits: Limits,
        *,
        deliver: Deliver,
        subscribed: Callable[[str], bool] = lambda topic: True,
        online: Online | None = None,
        peers: Peers | None = None,
        settings: Settings | None = None,
        clock: Clock | None = None,
    ) -> None:
        peers = peers or Alone()
        self._runner = runner = RuleRunner(store, limits, settings or Settings(), clock or Clock())
        self._watches = watches = Watches(runner.clock.now)
        self._delivery = Delivery(runner, watches, deliver, subscribed)
        self._erasing = Erasing(runner)
        self._expiry = Expiry(runner, self._erasing)
        self._presence = Presence(runner, watches, online or Online(), peers)
        self._waits = Waits(runner, watches, peers)
        self._searching = Searching(runner)
        self._runs = Runs(runner, self._presence)

    def enter(self, table: Table) -> None:
        self._table = table
        table.add(self, self._runner, self._waits, self._erasing)
        table.add(self._presence, self._searching, self._runs)
        for kind, answer in table.rules.items():
            if issubclass(kind, RoomsOperation) and kind.joins_lobby and hasattr(kind, "room"):
                table.rules[kind] = partial(self._through_lobby, answer)

    @property
    def waiting(self) -> int:
        """How many waits and streams are in place."""
        return len(self._watches)

    async def start(self) -> None:
        """Cancelling leaves no task behind."""
        runner = self._runner
        # Looking first lets a station with a full disk start, and serve what it has.
        if await runner.read(THE_STATION, Log.find, LOBBY) is None:
            await runner.write(LOBBY, THE_STATION, membership.ensure_lobby)
        await self._expiry.load_steps()
        await self._delivery.start()
        self._expiry.janitor.start()
        self._runs.janitor.start(SWEEP_SECONDS)
        self._presence.janitor.start(None)
        runner.store.listen(NUDGES, self._watches.by_participant.wake)
        runner.store.listen(DEADLINES, self._expiry.expect)
        self._searching.janitor.start()

    async def close(self) -> None:
        """End every wait with `Unavailable`. Call it before closing the store; safe to cancel."""
        self._watches.by_participant.stop()
        self._presence.stop()
        parts = (self._delivery, self._expiry, self._runs, self._presence, self._searching)
        await asyncio.gather(*(part.janitor.close() for part in parts))
        self._expiry.save_steps()
        await self._runner.background.settle()

    async def unread_lag(self) -> tuple[int, int]:
        """How many entries lie after the read positions in open rooms: in all, and at most."""
        return await self._runner.store.read(room_table.unread_lag)

    async def sweep(self) -> None:
        """Let lapse now what is due. A timer does so too, but not by a clock that is set."""
        await self._expiry.sweep()
        await self._runs.sweep()

    async def follow(
        self, caller: Caller, room: str, after_seq: int | None
    ) -> AsyncGenerator[Message, None]:
        """History and then live entries, until the caller leaves or the room closes.

        It moves no read position, and with no `after_seq` starts from there. Close it to free it.
        """
        op = Read(room, after_seq, limit=self._runner.limits.page_messages)
        self._table.check(caller, op)
        if room_topic(room) == LOBBY:
            await self._join_lobby(caller)
        with self._watches.watch(caller.author.id, room_topic(room), lambda _: True) as watch:
            page = await self._runner.read(caller, reading.read, op)
            while True:
                for entry in page.messages:
                    yield entry
                if not page.has_more:
                    if page.closed:
                        return
                    await watch.sleep(None)
                try:
                    op = replace(op, after_seq=page.next_after_seq)
                    page = await self._runner.read(caller, reading.read, op)
                except (Forbidden, NotFound):
                    return

    async def changes(self, caller: Caller) -> AsyncGenerator[None, None]:
        """Yields at once, and then after any change in the caller's rooms, seats or rings.

        It is a hint to look again, and several changes may give one. Close it to free it.
        """
        caller.grants.check_rooms()
        with self._watches.watch(caller.author.id, None, lambda _: True) as watch:
            while True:
                yield
                await watch.sleep(None)

    @rule
    async def _open(self, caller: Caller, op: OpenRoom) -> RoomInfo:
        me, request = caller.author.id, op.request_id or secrets.token_hex(16)
        topic = room_topic(op.name or membership.derived_id("room", me, request))
        room = await self._runner.write(topic, caller, membership.open_room, topic, op)
        if room.listed and room.opener == me:
            await self._runner.write(LOBBY, caller, membership.announce, room)
        return room

    @rule
    def _read(self, caller: Caller, op: Read | Wait) -> Awaitable[Page]:
        async def fetch(read: Read) -> Page:
            if isinstance(read, Wait):
                page = await self._waits.for_news(caller, read)
            else:
                page = await self._runner.read(caller, reading.read, read)
            if page.skipped and read.after_seq == page.read_seq:
                topic = room_topic(read.room)
                with suppress(Unavailable):
                    await self._runner.write(
                        topic, caller, reading.confirm_to, topic, page.read_seq
                    )
            return page

        return read_then_mark(op, fetch, partial(self._table.call, caller))

    def _through_lobby(self, answer: Rule, caller: Caller, op: Operation[R]) -> Awaitable[R]:
        async def as_member() -> Any:
            await self._join_lobby(caller)
            return await answer(caller, op)

        return as_member() if topic_of(op) == LOBBY else answer(caller, op)

    async def _join_lobby(self, caller: Caller) -> None:
        _, seat = await self._runner.read(caller, admission.visible, LOBBY)
        if seat.standing != "member":
            await self._runner.write(LOBBY, caller, membership.join, Join(LOBBY))
