"""One timer for the keep-alives of all open waits: waking the loop costs more than a write."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Pulse:
    """It runs only while something is beating."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._beats: set[Callable[[], None]] = set()
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def beating(self, beat: Callable[[], None]) -> Iterator[None]:
        if not self._beats:
            self._arm()
        self._beats.add(beat)
        try:
            yield
        finally:
            self._beats.remove(beat)
            if not self._beats and self._timer is not None:
                self._timer.cancel()

    def _arm(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self.seconds, self._tick)

    def _tick(self) -> None:
        self._arm()
        for beat in self._beats:
            beat()
