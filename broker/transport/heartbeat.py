"""Our own keep-alive: QUIC and TCP leave a vanished peer unnoticed for a minute or more."""

from collections.abc import Callable
from math import remainder

from broker.transport.link import Link
from station_protocol.limits import Limits

_LAST_CHANCE = 0.05
_ANSWER_SECONDS = 0.005
_SLOTS = 20
"""An interval has this many moments at which links beat, so that one waking serves many."""


class Heartbeat:
    """Calls `beat` at each interval, under traffic too, and ends a link that has gone silent."""

    def __init__(self, link: Link, limits: Limits, beat: Callable[[], None]) -> None:
        self.silent = False
        """Whether the time of silence has run out."""
        self._link = link
        self._limits = limits
        self._beat = beat
        self._is_answering = False
        self._timer = link.clock.call_later(self._interval(), self._tick)

    def stop(self) -> None:
        self._timer.cancel()

    def answer(self) -> None:
        """Beat in a moment, when the same packet can carry QUIC's acknowledgement."""
        if not self._is_answering:
            self._timer.cancel()
            self._timer = self._link.clock.call_later(_ANSWER_SECONDS, self._tick)
            self._is_answering = True

    def _interval(self) -> float:
        seconds = self._limits.heartbeat_seconds
        return seconds - remainder(self._link.clock.now(), seconds / _SLOTS)

    def _tick(self) -> None:
        link, silence = self._link, self._limits.silence_seconds
        left = link.heard_at + silence - link.clock.now()
        if left <= 0 and self.silent:
            link.close(f"nothing was heard for {silence:g} s")
            return
        # If it was our own process that stood still, the proof of life is waiting in the socket.
        self.silent = left <= 0
        # After an answer, it leaves the peer time to ask again.
        interval = self._limits.heartbeat_seconds * 1.1 if self._is_answering else self._interval()
        delay, self._is_answering = min(interval, max(left, _LAST_CHANCE)), False
        self._timer = link.clock.call_later(delay, self._tick)
        self._beat()
