"""Giving the event loop its turns, in a program that never lets go of it.

An `await` that has its result at hand does not give the loop a turn. A program that only meets
such calls, and blocks between them, would starve its own link. So each of them looks at the clock.
"""

import asyncio
from collections.abc import Callable
from threading import Timer
from time import monotonic
from weakref import WeakKeyDictionary

from broker.transport.clock import Clock
from broker.transport.turn import SLICE_SECONDS, Turn
from station_protocol.errors import InvalidRequest

_BLOCKED_SECONDS = 0.02
_CATCH_UP_SHARE, _LONGEST_CATCH_UP = 0.25, 0.25
FLOOD_EVENTS = 512
_FLOOD_SECONDS = 0.015


class Flood:
    """In a flood, the clock would cost a fifth of each event. A timer then stands in for it."""

    __slots__ = ("is_on",)

    def __init__(self) -> None:
        self.is_on = False

    def begin(self) -> None:
        """For a moment. The timer is a thread's, so it also rings while the program blocks."""
        if not self.is_on:
            timer = Timer(_FLOOD_SECONDS, setattr, (self, "is_on", False))
            timer.daemon = self.is_on = True
            try:
                timer.start()
            except RuntimeError:  # No thread starts as the interpreter ends.
                self.is_on = False


_floods: WeakKeyDictionary[asyncio.AbstractEventLoop, Flood] = WeakKeyDictionary()


class ProgramTurn(Turn):
    """A hot path goes on while `flood.is_on` or `now() < due`, and otherwise asks `overdue`."""

    def __init__(self, clock: Clock, send: Callable[[], None], behind: Callable[[], bool]) -> None:
        """`behind` says whether the link needs more than a turn: it is down, or has a backlog."""
        super().__init__(clock, send)
        self.loop = asyncio.get_running_loop()
        self.flood = _floods.setdefault(self.loop, Flood())
        self.yielding = 0
        """How many of the program's calls are letting the loop turn just now."""
        self._behind = behind

    def check_loop(self) -> None:
        if asyncio.get_running_loop() is not self.loop:
            raise InvalidRequest(
                "this node belongs to the event loop on which it connected, and this is another; "
                "connect inside the same asyncio.run(), or use broker.sync"
            )

    def overdue(self) -> bool:
        """Whether the caller must `await take_turn()`."""
        if self.due:
            return self.now() >= self.due
        self.check_loop()
        self.watch()
        return False

    def expect(self, events: int) -> None:
        """About that many will now be published or read. A virtual clock has no timer."""
        if events >= FLOOD_EVENTS and self.now is monotonic:
            self.flood.begin()

    async def take_turn(self) -> None:
        """After a long block, the link also gets part of that time to catch up. Safe to cancel."""
        self.check_loop()
        blocked = self.now() - self.due + SLICE_SECONDS if self.due else 0
        self.yielding += 1
        try:
            await asyncio.sleep(0)
            if blocked >= _BLOCKED_SECONDS:
                await asyncio.sleep(0)  # What the first turn read may need an answer.
                until = self.now() + min(blocked * _CATCH_UP_SHARE, _LONGEST_CATCH_UP)
                while self._behind() and self.now() < until:  # noqa: ASYNC110
                    await asyncio.sleep(0.001)
                self.hurry(min(blocked / 10, _BLOCKED_SECONDS))
        finally:
            self.yielding -= 1
        self.overdue()
