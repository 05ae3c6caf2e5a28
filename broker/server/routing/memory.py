"""One budget for all the events that wait in a station."""

from collections.abc import Callable
from typing import Protocol

from broker import system
from broker.transport.clock import Alarm, Clock
from station_protocol.limits import MIB

_WORTH_RETURNING = 8 * MIB
_RETURN_SECONDS = 1.0
_EVICT_SECONDS = 0.05


class Holder(Protocol):
    queued_bytes: int

    def shed(self, size: int) -> bool:
        """Discard about that many bytes of events, counted. False if it has none."""


class Budget:
    """Events that are sent and not yet credited cannot be discarded, so windows narrow first."""

    def __init__(self, limit: int, clock: Clock) -> None:
        self.in_windows = self.in_queues = 0
        self.holders: dict[Holder, None] = {}
        self.windows_limit = limit // 4
        """Half of all, since a link keeps a copy of its own."""
        self.held_limit = limit // 2
        """For the windows of the sessions that have no link. A large frame overfills a window."""
        self.on_overfull: Callable[[], None] = lambda: None
        self._limit = limit - limit // 8  # The rest is for buffers, and the allocator's waste.
        self._freed = 0
        self._step = self._return_at = max(limit // 16, _WORTH_RETURNING)
        self._returning, self._evicting = Alarm(clock), Alarm(clock)

    @property
    def used(self) -> int:
        return 2 * self.in_windows + self.in_queues

    @property
    def spent(self) -> bool:
        return self.used > self._limit

    def enforce(self) -> None:
        """The fullest connections lose events until the rest fit."""
        if self.used > self._return_at:  # Freed buffers leave gaps between the events that wait.
            self._return_memory()
        while self.spent and self.holders:
            fullest = max(self.holders, key=lambda holder: holder.queued_bytes)
            if not fullest.shed(fullest.queued_bytes // 8):
                del self.holders[fullest]

    def mind_windows(self) -> None:
        if self.in_windows > self.held_limit:
            self._evicting.set(_EVICT_SECONDS, self.on_overfull)

    def freed(self, size: int) -> None:
        self._freed += size
        if self._freed >= _WORTH_RETURNING:
            self._returning.set(_RETURN_SECONDS, self._return_memory)

    def close(self) -> None:
        self._returning.cancel()
        self._evicting.cancel()

    def _return_memory(self) -> None:
        self._freed, self._return_at = 0, self.used + self._step
        system.return_memory()
