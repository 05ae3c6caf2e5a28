"""Sharing the event loop with a program that never lets go of it.

An `await` that has its result at hand does not give the loop a turn. A program that only meets
such calls, and blocks between them, would starve its own link. So each of them looks at the clock.
In a burst that would cost a tenth of the speed, so a timer thread stands in for the clock.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep

from broker.transport.clock import Clock
from station_protocol.errors import InvalidRequest

SLICE_SECONDS = 0.005
"""How long the program may keep the loop before one of our calls gives it a turn."""
BLOCKED_SECONDS = 0.02
_CATCH_UP_SHARE, _LONGEST_CATCH_UP = 0.25, 0.25
BURST_EVENTS = 128
_BURST_SECONDS = 0.015


InBurst = Callable[[bool], None]
"""Tells a hot path whether it may skip the clock. It is called on any thread."""


class _BurstTimer:
    """Ends each burst after a moment, even if the loop is blocked. Its thread ends with them."""

    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._bursts: list[InBurst] = []
        self._running = False
        self._lock = threading.Lock()

    def begin(self, in_burst: InBurst) -> None:
        with self._lock, suppress(RuntimeError):  # No thread starts as the interpreter ends.
            if not self._running:
                threading.Thread(target=self._run, name="station-bursts", daemon=True).start()
                self._running = True
            self._bursts.append(in_burst)
            in_burst(True)

    def _run(self) -> None:
        while True:
            sleep(_BURST_SECONDS)
            with self._lock:
                if not self._bursts:
                    self._running = False
                    return
                while self._bursts:
                    self._bursts.pop()(False)


_burst_timer = _BurstTimer()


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

    def begin_burst(self, in_burst: InBurst) -> None:
        """Many events are about to be published or read. A virtual clock has no thread."""
        if self.now is monotonic:
            _burst_timer.begin(in_burst)

    async def share(self) -> None:
        """For calls that need not save a few nanoseconds."""
        if self.overdue():
            await self.take_turn()

    def _turned(self) -> None:
        self.due = 0.0
        self.on_turn()
