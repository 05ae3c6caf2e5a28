"""How far a publisher with `overflow="wait"` may run ahead of its slowest reader.

It follows its events with flushes, which the station answers once they have found room. The window
starts at about one inbox, grows while that is prompt, and shrinks when it is not. So a fast reader
is kept busy, and many publishers together leave a slow one little to hold.
"""

from collections.abc import Callable
from math import inf

from station_protocol.limits import KIB, MIB

NARROWEST, WIDEST = 16 * KIB, 2 * MIB
_PROMPT_SECONDS = 0.1
"""How much longer than the quickest so far an answer may take."""


class Pacer:
    def __init__(self, now: Callable[[], float]) -> None:
        self.window = NARROWEST
        self._now = now
        self._ahead = self._unflushed = 0
        self._quickest = inf

    @property
    def full(self) -> bool:
        return self._ahead >= self.window

    @property
    def needs_flush(self) -> bool:
        return self._unflushed >= self.window // 4

    def add(self, cost: int) -> None:
        self._ahead += cost
        self._unflushed += cost

    def flush(self) -> Callable[[], None]:
        """A flush follows all that was added. Returns what to call when it has been answered."""
        cost, self._unflushed, sent = self._unflushed, 0, self._now()

        def answered() -> None:
            took = self._now() - sent
            self._quickest = min(self._quickest, took)
            if took > self._quickest + _PROMPT_SECONDS:
                self.window = max(NARROWEST, self.window - cost)
            elif 2 * self._ahead >= self.window:
                self.window = min(WIDEST, self.window + cost)
            self._ahead -= cost

        return answered
