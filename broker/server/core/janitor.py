"""Work that nobody waits for: what is due because time passes, or because the store has changed.

Every station of a mesh sweeps. Each step of a sweep looks again in its scope, so it is done once.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from math import inf
from typing import Any, TypeVar

from broker.server.core.waits import Watch, deadline_in
from station_protocol.errors import StationError

log = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS = 0.5


class Background:
    """Owns tasks. One may fail with the store without harm, and any other failure is logged."""

    def __init__(self) -> None:
        self._running: set[asyncio.Future[Any]] = set()

    def __bool__(self) -> bool:
        return bool(self._running)

    def start(self, work: Awaitable[T]) -> asyncio.Future[T]:
        self._running.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._finished)
        return task

    async def settle(self) -> None:
        """Wait for the work that is running now. Cancelling leaves it running."""
        if self._running:
            await asyncio.wait(self._running)

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await self.settle()

    def _finished(self, task: asyncio.Future[Any]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, StationError):
            log.error("background work failed", exc_info=error)


class Janitor:
    """`sweep()` returns in how many seconds it is due again, or None. One that fails is retried."""

    def __init__(self, sweep: Callable[[], Awaitable[float | None]]) -> None:
        self.sweep = sweep
        self._due = inf
        self._sooner = Watch()
        self._background = Background()

    def start(self, first: float | None = 0) -> None:
        self.expect(first)
        self._background.start(self._run())

    def expect(self, seconds: float | None = 0) -> None:
        """Sweep in that many seconds, at the latest."""
        if seconds is not None and (due := deadline_in(seconds)) < self._due:
            self._due = due
            self._sooner.wake()

    async def close(self) -> None:
        """A sweep under way is cancelled, and leaves the rest for the next start."""
        await self._background.close()

    async def _run(self) -> None:
        while True:
            if await self._sooner.sleep(None if self._due == inf else self._due):
                continue
            self._due = inf
            try:
                self.expect(await self.sweep())
            except Exception as error:
                if not isinstance(error, StationError):
                    log.exception("a sweep failed")
                self.expect(_RETRY_SECONDS)
