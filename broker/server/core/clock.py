"""The station's two clocks: one for what happened when, and one for deadlines."""

import time
from collections.abc import Callable

_STEP_MS = 1000


class Clock:
    """`steady()` is the wall clock without its steps, so that a ttl is elapsed time."""

    def __init__(
        self, wall: Callable[[], float] = time.time, monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        self._wall = wall
        self._monotonic = monotonic
        self._origin = self._wall() - self._monotonic()
        self._stepped = 0

    def now(self) -> int:
        """Unix milliseconds."""
        return int(self._wall() * 1000)

    def steady(self) -> int:
        return self.now() - self.stepped()

    def stepped(self) -> int:
        """How many milliseconds the wall clock has been set forward, in all."""
        drift = round((self._wall() - self._monotonic() - self._origin) * 1000)
        if abs(drift - self._stepped) > _STEP_MS:  # Less is the time between the two readings.
            self._stepped = drift
        return self._stepped

    def carry_on(self, stepped: int) -> None:
        """Count the steps of an earlier run too, by whose clock the stored deadlines were set."""
        self._origin -= stepped / 1000
        self._stepped += stepped
