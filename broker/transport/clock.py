"""Time as an argument, so that sessions run as well on a virtual clock; and the choice of loop."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from time import monotonic
from typing import Protocol, Self


class Timer(Protocol):
    def cancel(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Clock:
    now: Callable[[], float]
    call_soon: Callable[[Callable[[], object]], Timer]
    call_later: Callable[[float, Callable[[], object]], Timer]

    @classmethod
    def real(cls) -> Self:
        """The running loop's timers. Its own time will not do: uvloop's stands still in a turn."""
        loop = asyncio.get_running_loop()
        return cls(monotonic, loop.call_soon, loop.call_later)


class Alarm:
    """A timer that is set at most once at a time."""

    __slots__ = ("_clock", "timer")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.timer: Timer | None = None

    def set(self, seconds: float, ring: Callable[[], object]) -> None:
        """Does nothing if it is set already."""

        def fire() -> None:
            self.timer = None
            ring()

        if self.timer is None:
            self.timer = self._clock.call_later(seconds, fire)

    def cancel(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None


def new_loop() -> asyncio.AbstractEventLoop:
    """The fastest one that is installed."""
    if find_spec("uvloop"):
        import uvloop

        return uvloop.new_event_loop()
    return asyncio.new_event_loop()
