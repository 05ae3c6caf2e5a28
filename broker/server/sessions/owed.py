"""While a client owes replies, the station looks whether its process is still there."""

from collections.abc import Callable

from broker.transport.clock import Alarm, Clock

_LOOK_SECONDS = 0.25
_PATIENCE_SECONDS = 60.0
"""After this long with no new request, it is taken for a subscriber that does not answer."""


class Owed:
    def __init__(self, clock: Clock) -> None:
        self.replies = 0
        self.look: Callable[[], None] = lambda: None
        self._now, self._alarm = clock.now, Alarm(clock)
        self._asked_at = 0.0

    def add(self, requests: int) -> None:
        self.replies, self._asked_at = max(self.replies, 0) + requests, self._now()
        if self._alarm.timer is None:
            self._alarm.set(_LOOK_SECONDS, self._ring)

    def clear(self) -> None:
        self.replies = 0
        self._alarm.cancel()

    def _ring(self) -> None:
        waited = self._now() - self._asked_at
        if self.replies > 0 and waited < _PATIENCE_SECONDS:
            self._alarm.set(max(_LOOK_SECONDS, waited / 4), self._ring)
            self.look()
        else:
            self.replies = 0
