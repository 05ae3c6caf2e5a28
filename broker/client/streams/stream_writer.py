"""A node's writes to streams: it numbers them, repeats them, and says when all are done."""

import asyncio
from collections.abc import Coroutine
from itertools import count
from secrets import token_hex
from typing import Any

from broker.client.connection.connection import Connection
from broker.client.streams.polling import call_with_retries
from station_protocol.errors import Closed, StationError
from station_protocol.operations.base import Operation, R
from station_protocol.operations.groups import too_late

_LISTED_LATE = 20


class Writer:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.id, self.numbers = token_hex(16), count(1)
        self.unanswered: set[asyncio.Future[None]] = set()
        """One for each call of verdicts that is gathered or in flight."""
        self._failure: StationError | None = None
        self._late: list[int] = []
        self._late_count = 0

    def call(self, op: Operation[R]) -> Coroutine[Any, Any, R]:
        return call_with_retries(self.connection, op, self.connection.timeout)

    def closed(self) -> StationError:
        return self.connection.error or Closed("the node is closed")

    def note_failure(self, error: StationError) -> None:
        self._failure = self._failure or error

    def note_late(self, seqs: list[int]) -> None:
        self._late_count += len(seqs)
        self._late = (self._late + seqs)[:_LISTED_LATE]

    async def answered(self) -> None:
        if self.unanswered:
            await asyncio.wait(self.unanswered)

    async def flush(self) -> None:
        """Wait for the verdicts given so far, and raise, once, for any that had no effect."""
        await self.answered()
        if failure := self._failure:
            self._failure = None
            raise failure
        if self._late:
            error = too_late(self._late, self._late_count)
            self._late, self._late_count = [], 0
            raise error
