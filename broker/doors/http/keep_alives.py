"""One timer for the keep-alives of all open waits: waking the loop costs more than a write."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class KeepAlives:
    """It runs only while something is being kept alive."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._senders: set[Callable[[], None]] = set()
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def sending(self, send: Callable[[], None]) -> Iterator[None]:
        if not self._senders:
            self._arm()
        self._senders.add(send)
        try:
            yield
        finally:
            self._senders.remove(send)
            if not self._senders and self._timer is not None:
                self._timer.cancel()

    def _arm(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self.seconds, self._tick)

    def _tick(self) -> None:
        self._arm()
        for send in self._senders:
            send()
