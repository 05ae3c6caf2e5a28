"""Sharing the event loop with a program that never lets go of it.

An `await` that has its result at hand does not give the loop a turn. A program that only meets
such calls, and blocks between them, would starve its own link. So each of them looks at the clock.
"""

import asyncio
from collections.abc import Callable

from broker.transport.clock import Clock
from station_protocol.errors import InvalidRequest

SLICE_SECONDS = 0.005
"""How long the program may keep the loop before one of our calls gives it a turn."""
BLOCKED_SECONDS = 0.02
_CATCH_UP_SHARE, _LONGEST_CATCH_UP = 0.25, 0.25


class LoopShare:
    def __init__(self, clock: Clock) -> None:
        self.due = 0.0
        """When the loop must have its next turn; 0 if it has had one since we last looked.

        A hot path asks `overdue` only if `now() >= due`.
        """
        self.hurry_until = 0.0
        """The program has just blocked, and may again: until then, send each event at once."""
        self.yielding = 0
        self.on_turn: Callable[[], None] = lambda: None
        self.behind: Callable[[], bool] = lambda: False
        """Whether the link needs more than a turn: it is down, or has bytes to send."""
        self.now = clock.now
        self._call_soon = clock.call_soon
        self._loop = asyncio.get_running_loop()

    def check_loop(self) -> None:
        if asyncio.get_running_loop() is not self._loop:
            raise InvalidRequest(
                "this node belongs to the event loop on which it connected, and this is another; "
                "connect inside the same asyncio.run(), or use broker.sync"
            )

    def overdue(self) -> bool:
        """Whether the caller must `await take_turn()`. If not, `on_turn` is called at the next."""
        if self.due:
            return self.now() >= self.due
        self.check_loop()
        self.due = self.now() + SLICE_SECONDS
        self._call_soon(self._turned)
        return False

    async def take_turn(self) -> None:
        """After a long block, the link also gets part of that time to catch up. Safe to cancel."""
        self.check_loop()
        blocked = self.now() - self.due + SLICE_SECONDS if self.due else 0
        self.yielding += 1
        try:
            await asyncio.sleep(0)
            if blocked >= BLOCKED_SECONDS:
                await asyncio.sleep(0)  # What the first turn read may need an answer.
                until = self.now() + min(blocked * _CATCH_UP_SHARE, _LONGEST_CATCH_UP)
                while self.behind() and self.now() < until:  # noqa: ASYNC110
                    await asyncio.sleep(0.001)
                self.hurry_until = self.now() + min(blocked / 10, BLOCKED_SECONDS)
        finally:
            self.yielding -= 1
        self.overdue()

    async def share(self) -> None:
        """For calls that need not save a few nanoseconds."""
        if self.overdue():
            await self.take_turn()

    def _turned(self) -> None:
        self.due = 0.0
        self.on_turn()
