"""Our own keep-alive: the engines leave a crashed peer unnoticed for a minute or more."""

import asyncio
from collections.abc import Callable
from time import monotonic

from broker.transport.quic.link import Link
from station_protocol.limits import Limits

_LAST_CHANCE = 0.05


class Heartbeat:
    """Calls `beat` at each interval, under traffic too, and ends a link that has gone silent."""

    def __init__(self, link: Link, limits: Limits, beat: Callable[[], None]) -> None:
        self._link = link
        self._limits = limits
        self._beat = beat
        self._loop = asyncio.get_running_loop()
        self._doubted = False
        self._timer = self._loop.call_later(limits.heartbeat_seconds, self._tick)

    def stop(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        silence = self._limits.silence_seconds
        left = self._link.heard_at + silence - monotonic()
        if left <= 0 and self._doubted:
            self._link.close(f"nothing was heard for {silence:g} s")
            return
        # If it was our own process that stood still, the proof of life is waiting in the socket.
        self._doubted = left <= 0
        delay = min(self._limits.heartbeat_seconds, max(left, _LAST_CHANCE))
        self._timer = self._loop.call_later(delay, self._tick)
        self._beat()
