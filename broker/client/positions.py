"""A node's read positions: moved only once a page is in its caller's hands."""

import asyncio
from contextlib import suppress

from broker.client.connection import Connection
from station_protocol.errors import StationError
from station_protocol.operations.base import Operation, R
from station_protocol.operations.messages import MarkRead

_REMEMBERED_ROOMS = 10_000


class Positions:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._moves: set[asyncio.Task[None]] = set()
        self._epochs: dict[str, str] = {}

    async def call(self, op: Operation[R]) -> R:
        """Like the connection's, but after every move so far, which the answer may depend on."""
        if self._moves:
            await self.stored()
        return await self.connection.call(op)

    def move(self, topic: str, seq: int, epoch: str) -> None:
        task = self.connection.spawn(self._move(MarkRead(topic, seq, epoch)))
        self._moves.add(task)
        task.add_done_callback(self._moves.discard)

    async def stored(self) -> None:
        if self._moves:
            await asyncio.wait(self._moves)

    def epoch(self, topic: str, cursor: int | None) -> str | None:
        """The history that `cursor` came from. Without a cursor, any history will do."""
        return self._epochs.get(topic) if cursor else None

    def learn(self, topic: str, epoch: str | None, *, afresh: bool = True) -> None:
        """Only a read is a fresh start: it alone shows the caller what the numbers now mean."""
        if epoch is not None and (afresh or topic not in self._epochs):
            self._epochs[topic] = epoch
            if len(self._epochs) > _REMEMBERED_ROOMS:
                del self._epochs[next(iter(self._epochs))]

    async def _move(self, op: MarkRead) -> None:
        # A position that could not be stored shows the same entries again, and loses none.
        with suppress(StationError):
            await self.connection.call(op)
