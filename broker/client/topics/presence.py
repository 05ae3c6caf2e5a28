"""Watching who comes and goes."""

from typing import Self

from broker.client.connection.connection import Connection
from broker.client.streams.polling import Poller, call_until_answered
from station_protocol.operations.presence import PresenceChange, Roll, WatchSessions


class PresenceWatch(Poller[PresenceChange]):
    """Read it with `async for` or `get`. Once `async with` has entered it, it misses nobody."""

    def __init__(self, connection: Connection) -> None:
        connection.turn.check_loop()
        super().__init__(connection, "presence")
        self._roll = Roll(connection.welcome.author.id)
        self._start_fetch(waits=False)

    async def __aenter__(self) -> Self:
        while not self._roll.known:
            await self._fetch_next()
        return self

    async def _fetch(self, wait: float) -> None:
        page = await call_until_answered(self._connection, WatchSessions(self._roll.cursor, wait))
        self._add(self._roll.take(page))
