"""Does what is due because time passes, or because the store has changed.

Every station of a mesh sweeps. Each step of a sweep looks again in its scope, so it is done once.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from math import inf

from broker.server.core.waits import Watch, deadline_in
from station_protocol.errors import StationError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5


class Janitor:
    """`sweep()` returns in how many seconds it is due again, or None. One that fails is retried."""

    def __init__(self, sweep: Callable[[], Awaitable[float | None]]) -> None:
        self.sweep = sweep
        self._due = inf
        self._sooner = Watch()
        self._task: asyncio.Task[None] | None = None

    def start(self, first: float | None = 0) -> None:
        self.expect(first)
        self._task = asyncio.create_task(self._run())

    def expect(self, seconds: float | None = 0) -> None:
        """Sweep in that many seconds, at the latest."""
        if seconds is not None and (due := deadline_in(seconds)) < self._due:
            self._due = due
            self._sooner.wake()

    async def close(self) -> None:
        """A sweep under way is cancelled, and leaves the rest for the next start."""
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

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
