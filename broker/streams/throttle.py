"""Lets appends into the store a few bytes at a time, so that no other write waits for long."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from broker.store.base import Store, T, Transaction
from station_protocol.errors import TooMany
from station_protocol.limits import MIB

ADMITTED_BYTES = MIB
WAITING_BYTES = 256 * MIB

_Waiting = tuple[str, Callable[[Transaction], Any], int, asyncio.Future[Any]]


class Throttle:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._admitted = self._waiting_bytes = 0
        self._waiting: deque[_Waiting] = deque()

    def write(self, scope: str, job: Callable[[Transaction], T], size: int) -> asyncio.Future[T]:
        """Like the store's, and in the order of these calls. Cancelling does not stop the job."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self._waiting_bytes > WAITING_BYTES:
            behind = f"the store is {WAITING_BYTES // MIB} MiB of records behind; try again soon"
            result.set_exception(TooMany(behind))
        else:
            self._waiting.append((scope, job, size, result))
            self._waiting_bytes += size
            self._admit()
        return result

    async def drain(self) -> None:
        """Wait until the store has been given every job."""
        if self._waiting:
            await self.write("drain", lambda tx: None, 0)

    def _admit(self) -> None:
        while self._waiting and self._admitted < ADMITTED_BYTES:
            scope, job, size, result = self._waiting.popleft()
            self._waiting_bytes -= size
            self._admitted += size
            stored = asyncio.ensure_future(self._store.write(scope, job))
            stored.add_done_callback(partial(self._finished, size, result))

    def _finished(
        self, size: int, result: asyncio.Future[Any], stored: asyncio.Future[Any]
    ) -> None:
        self._admitted -= size
        error = stored.exception()
        if not result.done():
            result.set_exception(error) if error else result.set_result(stored.result())
        self._admit()
