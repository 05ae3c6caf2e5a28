"""Lets bulk writes into the store a few bytes at a time, so that no lone write waits for long."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from time import monotonic
from typing import Any

from broker.server.store.base import Store, T, Transaction
from station_protocol.errors import Unavailable
from station_protocol.limits import KIB, MIB

ADMITTED_BYTES = MIB
LONE_BYTES = 32 * KIB
SESSION_BYTES = 32 * MIB
ALL_BYTES = 512 * MIB

_COMPANY_SECONDS = 0.25
_BYTES_PER_SECOND = 128 * MIB
"""About what a commit stores, beyond its fixed cost."""
_LONGEST_REST = 0.05
_CHECKPOINT_BYTES = 128 * KIB

_Write = tuple[str, Callable[[Transaction], Any], int, asyncio.Future[Any]]


class Throttle:
    """A write is *lone* if it is small, and its source waits for no other. It goes in at once.

    The rest is *bulk*, and its sources take turns. While lone writes or rooms keep it company, a
    step of bulk is about as long as the shortest commit, and a rest follows each.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._loop = store, asyncio.get_running_loop()
        self._waiting: dict[Hashable, deque[_Write]] = {}
        self._admitted = self._unfinished = 0
        self._by_source: dict[Hashable, int] = {}
        self._last_lone: tuple[Hashable, float] = (None, 0)
        self._rest: asyncio.TimerHandle | None = None

    def write(
        self,
        scope: str,
        job: Callable[[Transaction], T],
        size: int,
        session: Hashable = None,
        *,
        at_once: bool = False,
        publisher: str | None = None,
    ) -> asyncio.Future[T]:
        """Like the store's, and in order for each session or publisher.

        One that goes `at_once` passes those that wait. Cancelling does not stop the job.
        """
        result: asyncio.Future[T] = self._loop.create_future()
        source = session or publisher
        held = self._by_source.get(source, 0)
        if self._unfinished > ALL_BYTES or (session is not None and held > SESSION_BYTES):
            behind = "the store is too far behind with writes to streams; try again soon"
            result.set_exception(Unavailable(behind))
            return result
        self._by_source[source] = held + size
        self._unfinished += size
        if at_once or (not held and size <= LONE_BYTES):
            if not at_once:
                self._last_lone = (source, monotonic())
            self._store.write(scope, job, result, partial(self._finished, source, size))
        else:
            self._waiting.setdefault(source, deque()).append((scope, job, size, result))
            self._admit_some()
        return result

    def admit_all(self) -> None:
        """For a store that is about to close, and finishes what it was given."""
        if self._rest is not None:
            self._rest.cancel()
        while self._waiting:
            self._admit(next(iter(self._waiting)))

    def _admit_some(self) -> None:
        while self._waiting and self._rest is None:
            source, limit = next(iter(self._waiting)), ADMITTED_BYTES
            if self._company(source):
                limit = min(limit, int(self._store.shortest_commit * _BYTES_PER_SECOND))
            if self._admitted > limit:
                return
            self._admit(source)

    def _admit(self, source: Hashable) -> None:
        writes = self._waiting.pop(source)
        scope, job, size, result = writes.popleft()
        if writes:
            self._waiting[source] = writes
        self._admitted += size
        self._store.write(scope, job, result, partial(self._stored, source, size, monotonic()))

    def _company(self, source: Hashable) -> int:
        """0 if it has none. Lone writes count double, as they share its writer."""
        (lone, wrote_at), since = self._last_lone, monotonic() - _COMPANY_SECONDS
        return 2 if wrote_at > since and lone != source else self._store.sibling_wrote_at > since

    def _stored(self, source: Hashable, size: int, began: float) -> None:
        self._admitted -= size
        self._finished(source, size)
        if self._rest is None and (company := self._company(source)):
            seconds = company * (monotonic() - began - self._store.shortest_commit)
            self._rest = self._loop.call_later(min(seconds, _LONGEST_REST), self._rested)
        self._admit_some()
        if size > _CHECKPOINT_BYTES and not self._admitted:
            self._store.checkpoint()

    def _rested(self) -> None:
        self._rest = None
        self._admit_some()

    def _finished(self, source: Hashable, size: int) -> None:
        self._unfinished -= size
        if held := self._by_source.pop(source) - size:
            self._by_source[source] = held
