"""The one door to rooms, for QUIC, HTTP and MCP alike."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, NoReturn

# Importing a module of rules enters them in `dispatch`.
from broker.server.core.caller import Caller
from broker.server.core.clock import Clock
from broker.server.core.peers import Alone, Peers
from broker.server.rooms import dispatch
from broker.server.rooms.erasing import Erasing
from broker.server.rooms.flows import Flows
from broker.server.rooms.janitor import Janitor
from broker.server.rooms.log import reactions  # noqa: F401
from broker.server.rooms.log.delivery import Deliver, Delivery
from broker.server.rooms.log.log import Log
from broker.server.rooms.log.searching import Searching
from broker.server.rooms.membership import admission, leaving, membership, steering  # noqa: F401
from broker.server.rooms.membership.sql import rooms as room_table
from broker.server.rooms.presence.presence import Attendance, Presence
from broker.server.rooms.presence.ringing import Ringing
from broker.server.rooms.runner import DEADLINES, NUDGES, RINGS, THE_STATION, RuleRunner
from broker.server.rooms.settings import Settings
from broker.server.rooms.waits import Waits
from broker.server.rooms.watches import Watches
from broker.server.rooms.work import heads  # noqa: F401
from broker.server.rooms.work.deadlock import Deadlocks
from broker.server.store.base import Store
from station_protocol.arguments import room_topic
from station_protocol.envelope import Message
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.limits import Limits
from station_protocol.operations import messages as message_ops
from station_protocol.operations import rooms as room_ops
from station_protocol.operations.base import Operation, R
from station_protocol.operations.messages import Read, Say
from station_protocol.topics import LOBBY

__all__ = ["Attendance", "Rooms"]

# Any other call on the lobby joins it first.
_FROM_OUTSIDE = (
    Say,
    message_ops.DeclareWait,
    room_ops.Join,
    room_ops.Leave,
    room_ops.DescribeRoom,
    room_ops.Remove,
    room_ops.CloseRoom,
    room_ops.DeleteRoom,
)
# Besides the rules that only read, a key that may only read a room can do these.
_OF_READERS = (
    Read,
    message_ops.Search,
    message_ops.MarkRead,
    message_ops.MarkUnread,
    message_ops.MarkShown,
    room_ops.Join,
    room_ops.Leave,
)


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
        peers: Peers | None = None,
        settings: Settings | None = None,
        clock: Clock | None = None,
    ) -> None:
        peers = peers or Alone()
        self._runner = runner = RuleRunner(store, limits, settings or Settings(), clock or Clock())
        self._watches = watches = Watches(runner.clock.now)
        self._delivery = Delivery(runner, watches, deliver, subscribed)
        erasing = Erasing(runner)
        self._janitor = Janitor(runner, erasing)
        self._presence = Presence(runner, watches, peers)
        self._ringing = Ringing(runner, watches, self._presence)
        self._waits = Waits(runner, watches, Deadlocks(runner, watches, peers))
        self._searching = Searching(runner)
        self._tasks: list[asyncio.Task[None]] = []
        self._flows = Flows(
            runner, self._waits, self._presence, self._ringing, self._searching, erasing
        ).by_operation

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
        await self._janitor.start()
        await self._delivery.start()
        runner.store.listen(NUDGES, self._watches.nudge)
        runner.store.listen(RINGS, self._ringing.announced)
        runner.store.listen(DEADLINES, self._janitor.expect)
        self._tasks = [
            asyncio.create_task(part.run())
            for part in (self._delivery, self._janitor, self._searching)
        ]

    async def close(self) -> None:
        """End every wait with `Unavailable`. Call it before closing the store; safe to cancel."""
        self._watches.stop()
        self._presence.stop()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._janitor.save_steps()
        await self._runner.settle()

    async def unread_lag(self) -> tuple[int, int]:
        """How many entries lie after the read positions in open rooms: in all, and at most."""
        return await self._runner.store.read(room_table.unread_lag)

    async def sweep(self) -> None:
        """Let lapse now what is due. A timer does so too, but not by a clock that is set."""
        await self._janitor.sweep()

    def call(self, caller: Caller, op: Operation[R]) -> Awaitable[R]:
        """Refusals come out of the result, too.

        A plain send is queued at once, so sends are stored in the order of these calls.
        Cancelling frees a wait; a change may be made all the same.
        """
        try:
            self._check(caller, op)
        except StationError as refusal:
            return _refuse(refusal)
        if not isinstance(op, _FROM_OUTSIDE) and dispatch.topic_of(op) == LOBBY:
            return self._in_lobby(caller, op)
        return self._dispatch(caller, op)

    def attend(self, caller: Caller, on_ring: Callable[[str], None] | None = None) -> Attendance:
        """Count the caller as online until the result is closed.

        `on_ring` gets the id of each ring, for the node to answer with `HearRing`. Without it,
        being here is hearing.
        """
        return self._presence.attend(caller, on_ring)

    def expect_back(self, caller: Caller) -> None:
        """For an agent between two calls: for a while, a ring is answered as if it were here."""
        self._presence.expect_back(caller)

    async def follow(
        self, caller: Caller, room: str, after_seq: int | None
    ) -> AsyncGenerator[Message, None]:
        """History and then live entries, until the caller leaves or the room closes.

        It moves no read position, and with no `after_seq` starts from there. Close it to free it.
        """
        op = Read(room, after_seq, limit=self._runner.limits.page_messages)
        self._check(caller, op)
        if room_topic(room) == LOBBY:
            await self._join_lobby(caller)
        async with aclosing(self._waits.follow(caller, op)) as entries:
            async for entry in entries:
                yield entry

    def changes(self, caller: Caller) -> AsyncGenerator[None, None]:
        """Yields at once, and then after any change in the caller's rooms, seats or rings.

        It is a hint to look again, and several changes may give one. Close it to free it.
        """
        caller.grants.check_rooms()
        return self._waits.changes(caller)

    def _check(self, caller: Caller, op: Operation[Any]) -> None:
        if not isinstance(op, room_ops.RoomsOperation):
            raise InvalidRequest(f"{op.op} is not an operation on rooms")
        caller.grants.check_rooms()
        op.check(self._runner.limits)
        if caller.grants.some_rooms and (topic := dispatch.topic_of(op)):
            caller.grants.check_room(topic, write=not _only_reads(op))

    def _dispatch(self, caller: Caller, op: Operation[R]) -> Awaitable[R]:
        if flow := self._flows.get(type(op)):
            return flow(caller, op)
        return dispatch.apply(self._runner, caller, op)

    async def _in_lobby(self, caller: Caller, op: Operation[R]) -> R:
        await self._join_lobby(caller)
        return await self._dispatch(caller, op)

    async def _join_lobby(self, caller: Caller) -> None:
        _, seat = await self._runner.read(caller, admission.visible, LOBBY)
        if seat.standing != "member":
            await self._runner.write(LOBBY, caller, membership.join, room_ops.Join(LOBBY))


def _only_reads(op: Operation[Any]) -> bool:
    return isinstance(op, _OF_READERS) or dispatch.is_read(op)


async def _refuse(error: StationError) -> NoReturn:
    raise error
