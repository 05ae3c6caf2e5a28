"""When frames leave. This is the one place that decides it, at both ends.

The first frame in a turn of the loop leaves at once. Those that follow it are a backlog: they are
gathered, and leave together as the turn ends. While turns keep bringing several, the first waits
too, so that a flood is not sent as one small packet and one large.
"""

from collections.abc import Callable
from math import inf

from broker.transport.clock import Clock

SLICE_SECONDS = 0.005
"""How long a turn should last at most."""
_BUSY_SECONDS = 0.02


class Turn:
    def __init__(self, clock: Clock, send: Callable[[], object]) -> None:
        self.send = send
        """Sends all that was gathered."""
        self.now = clock.now
        self.due = 0.0
        """When this turn should be over; 0 if nobody is watching for its end."""
        self.gather_until = 0.0
        """A frame leaves at once if `now()` has reached this. Either way, `count` it."""
        self.has_gathered = False
        self.overrun = 0.0
        """By how many seconds, in all, turns have outlasted their slice."""
        self._frames = 0
        self._hurry_until = 0.0
        self._call_soon = clock.call_soon

    def count(self, frames: int = 1) -> None:
        now = self.now()
        self._frames += frames
        if now >= self._hurry_until:
            self.gather_until = inf
        if not self.due:
            self.due = now + SLICE_SECONDS
            self._call_soon(self._end)

    def hurry(self, seconds: float) -> None:
        """Gather nothing for that long, because the loop may not turn again soon."""
        self.gather_until, self._hurry_until = 0, self.now() + seconds

    def send_at_end(self) -> None:
        self.has_gathered = True
        if not self.due:
            self.watch()

    def watch(self) -> None:
        self.due = self.now() + SLICE_SECONDS
        self._call_soon(self._end)

    def _end(self) -> None:
        now = self.now()
        if now > self.due:
            self.overrun += now - self.due
        try:
            while self.has_gathered:
                self.has_gathered = False
                self.send()
        finally:
            self.due = 0.0
            if self._frames:
                is_busy = self._frames > 1 and now >= self._hurry_until
                self.gather_until, self._frames = now + _BUSY_SECONDS if is_busy else 0, 0
