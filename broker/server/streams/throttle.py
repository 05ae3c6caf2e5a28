"""Lets appends into the store a few bytes at a time, so that no other write waits for long."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from broker.server.store.base import Store, T, Transaction
from station_protocol.errors import Unavailable
from station_protocol.limits import MIB

ADMITTED_BYTES = MIB
SESSION_BYTES = 32 * MIB
ALL_BYTES = 512 * MIB


class _Write(NamedTuple):
    scope: str
    job: Callable[[Transaction], Any]
    size: int
    session: Hashable
    result: asyncio.Future[Any]


class Throttle:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: deque[_Write] = deque()
        self._admitted = self._unfinished = 0
        self._by_session: dict[Hashable, int] = {}

    def write(
        self,
        scope: str,
        job: Callable[[Transaction], T],
        size: int,
        session: Hashable = None,
        *,
        at_once: bool = False,
    ) -> asyncio.Future[T]:
        """Like the store's, and in the order of these calls. Cancelling does not stop the job.

        One that goes `at_once` passes those that wait, and only counts towards the bounds.
        """
        write = _Write(scope, job, size, session, asyncio.get_running_loop().create_future())
        held = self._by_session.get(session, 0)
        if self._unfinished > ALL_BYTES or (session is not None and held > SESSION_BYTES):
            behind = "the store is too far behind with writes to streams; try again soon"
            write.result.set_exception(Unavailable(behind))
            return write.result
        self._by_session[session] = held + size
        self._unfinished += size
        if at_once or self._admitted < ADMITTED_BYTES:
            self._admit(write)
        else:
            self._waiting.append(write)
        return write.result

    def admit_all(self) -> None:
        """For a store that is about to close, and finishes what it was given."""
        while self._waiting:
            self._admit(self._waiting.popleft())

    def _admit(self, write: _Write) -> None:
        self._admitted += write.size
        stored = asyncio.ensure_future(self._store.write(write.scope, write.job))
        stored.add_done_callback(partial(self._finished, write))

    def _finished(self, write: _Write, stored: asyncio.Future[Any]) -> None:
        self._admitted -= write.size
        self._unfinished -= write.size
        if held := self._by_session.pop(write.session) - write.size:
            self._by_session[write.session] = held
        error = stored.exception()
        if not write.result.done():
            write.result.set_exception(error) if error else write.result.set_result(stored.result())
        while self._waiting and self._admitted < ADMITTED_BYTES:
            self._admit(self._waiting.popleft())
