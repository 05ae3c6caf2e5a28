"""When frames leave. This is the one place that decides it, at both ends.

The first frame in a turn of the loop leaves at once. Those that follow it are a backlog: they are
gathered, and leave together as the turn ends. While turns keep bringing several, the first waits
too, so that a flood is not sent as one small packet and one large.
"""

from collections.abc import Callable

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
        self.frames = 0
        self.has_gathered = False
        self.hurry_until = 0.0
        """Until then nothing is gathered, because the loop may not turn again for long."""
        self.overrun = 0.0
        """By how many seconds, in all, turns have outlasted their slice."""
        self._busy_until = 0.0
        self._call_soon = clock.call_soon

    def leaves_now(self) -> bool:
        """Count a frame. If it is not to leave now, the caller gathers it for `send`."""
        now = self.now()
        self.frames += 1
        if not self.due:
            self.due = now + SLICE_SECONDS
            self._call_soon(self._end)
        if (self.frames == 1 and now >= self._busy_until) or now < self.hurry_until:
            return True
        self.has_gathered = True
        return False

    def send_at_end(self) -> None:
        self.has_gathered = True
        if not self.due:
            self.watch()

    def watch(self) -> None:
        self.due = self.now() + SLICE_SECONDS
        self._call_soon(self._end)

    def _end(self) -> None:
        now, due, self.due = self.now(), self.due, 0.0
        if now > due:
            self.overrun += now - due
        if self.has_gathered:
            self.has_gathered = False
            self.send()
        if self.frames:
            self._busy_until = now + _BUSY_SECONDS if self.frames > 1 else 0
            self.frames = 0
