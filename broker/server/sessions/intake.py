"""One session's way in. It takes turns with the others, however much it sends."""

from collections import deque
from collections.abc import Callable, Iterator

from broker.transport.clock import Clock, Timer
from station_protocol.limits import MIB

TURN_SECONDS = 0.004
QUEUED_BYTES = 4 * MIB
"""More than a publisher's window, so that one who keeps to it never meets this."""

_LONG_STEP_SECONDS = 0.02
_QUEUE_ENTRY_BYTES = 400

Steps = Iterator[None]
"""The work that some input causes. Each `yield` is a place where others may go first."""


class Intake:
    """Works at once until its turn is used up. The rest waits, in order, for the loop's next turn.

    While too much waits, the link is paused.
    """

    def __init__(self, clock: Clock, pause: Callable[[bool], None]) -> None:
        self._clock = clock
        self._pause = pause
        self.deadline = 0.0
        """Until then, the steps at work need not yield."""
        self._left = TURN_SECONDS
        self._resting: Timer | None = None
        self._queue: deque[tuple[Steps, int]] = deque()
        self._queued_bytes = 0

    def take(self, steps: Steps, size: int) -> None:
        if self._resting is None:
            now = self._clock.now
            self.deadline = now() + self._left
            for _ in steps:
                if now() > self.deadline:
                    break
            else:
                self._left = self.deadline - now()
                return
            self._rest()
        self._queue.append((steps, size + _QUEUE_ENTRY_BYTES))
        self._queued_bytes += size + _QUEUE_ENTRY_BYTES
        if self._queued_bytes > QUEUED_BYTES:
            self._pause(True)

    def close(self) -> None:
        if self._resting is not None:
            self._resting.cancel()
        self._queue.clear()
        self._pause(False)

    def _rest(self) -> None:
        if self._clock.now() > self.deadline + _LONG_STEP_SECONDS:
            # Others need several turns of the loop for one answer.
            self._resting = self._clock.call_later(TURN_SECONDS, self._resume)
        else:
            self._resting = self._clock.call_soon(self._resume)

    def _resume(self) -> None:
        now = self._clock.now
        self._resting, self.deadline = None, now() + TURN_SECONDS
        while self._queue:
            steps, size = entry = self._queue.popleft()
            if any(now() > self.deadline for _ in steps):
                self._queue.appendleft(entry)
                self._rest()
                return
            self._queued_bytes -= size
            if self._queued_bytes <= QUEUED_BYTES < self._queued_bytes + size:
                self._pause(False)
        self._left = self.deadline - now()
