"""What a node has read, of rooms and of rings: marked only once it is in its caller's hands."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any
from weakref import WeakSet

from msgspec.structs import replace

from broker.client.connection.connection import Connection
from broker.client.rooms.feed import Feed
from station_protocol.errors import StationError
from station_protocol.operations.base import Operation, R
from station_protocol.operations.messages import MarkRead
from station_protocol.operations.presence import MarkOutcomes

_REMEMBERED_ROOMS = 10_000
GRACE_SECONDS = 2.0
"""How long past a wait's deadline the calls that must precede it may take."""


class Positions:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.feeds: WeakSet[Feed] = WeakSet()
        self._moves: set[asyncio.Task[None]] = set()
        self._known: dict[str, tuple[str, int]] = {}
        """By topic: the history, and the read position in it as last heard."""

    async def call(self, op: Operation[R]) -> R:
        """Like the connection's, but after every move so far, which the answer may depend on."""
        if self._moves:
            op = await self._after_moves(op)
        return await self.connection.call(op)

    def move(self, mark: MarkRead | MarkOutcomes) -> None:
        task = self.connection.spawn(self._move(mark))
        self._moves.add(task)
        task.add_done_callback(self._moves.discard)

    async def stored(self) -> None:
        if self._moves:
            await asyncio.wait(self._moves)

    def epoch(self, topic: str, cursor: int | None) -> str | None:
        """The history that `cursor` came from. Without a cursor, any history will do."""
        return self._known[topic][0] if cursor and topic in self._known else None

    def read_seq(self, topic: str) -> int:
        """The station's is no lower."""
        return self._known[topic][1] if topic in self._known else 0

    def learn(
        self, topic: str, epoch: str | None, read_seq: int = 0, *, afresh: bool = True
    ) -> None:
        """Only a read is a fresh start: it alone shows the caller what the numbers now mean."""
        old_epoch, old_seq = self._known.get(topic, (epoch, 0))
        if epoch == old_epoch and read_seq <= old_seq and topic in self._known:
            return
        if epoch is not None and (afresh or epoch == old_epoch):
            self._known[topic] = (epoch, max(read_seq, old_seq) if epoch == old_epoch else read_seq)
            if len(self._known) > _REMEMBERED_ROOMS:
                del self._known[next(iter(self._known))]

    async def _after_moves(self, op: Operation[R]) -> Operation[R]:
        """A move is held up by an outage, which must not put off a wait's deadline."""
        seconds = getattr(op, op.wait_field) if op.wait_field else None
        limit = self.connection.welcome.limits.wait_seconds
        if not (op.wait_field and isinstance(seconds, int | float) and 0 < seconds <= limit):
            await self.stored()
            return op
        deadline = monotonic() + seconds
        async with asyncio.timeout(seconds + GRACE_SECONDS):
            await self.stored()
        return replace(op, **{op.wait_field: max(deadline - monotonic(), 0.001)})

    async def _move(self, op: Operation[Any]) -> None:
        # A position that could not be stored shows the same entries again, and loses none.
        with suppress(StationError):
            await self.connection.call(op)
