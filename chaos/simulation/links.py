"""A pair of links in one process, for tests and simulations. It needs nothing but a clock."""

from collections import deque
from collections.abc import Callable, Sequence

from broker.transport.clock import Clock
from broker.transport.link import Link
from station_protocol.frames import Buffer

_CLOSE = (-1, b"", True)


class MemoryLink(Link):
    """What it writes reaches its `peer` after `delay`, unless it is `stalled`."""

    transport = "memory"
    peer: "MemoryLink"

    def __init__(self, clock: Clock, delay: float) -> None:
        super().__init__(clock)
        self.delay = delay
        self.stalled = False
        """While this is set nothing crosses, not even the close. `transmit` sets it going again."""
        self._paused = self._scheduled = False
        self._unsent: deque[tuple[int, Buffer, bool]] = deque()

    def transmit(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self.clock.call_later(self.delay, self._cross)

    def backlog(self) -> int:
        return sum(len(data) for _, data, _ in self._unsent)

    def pause(self, paused: bool) -> None:
        self._paused = paused
        self.peer.transmit()

    def _queue(self, stream: int, pieces: Sequence[Buffer], end: bool) -> None:
        if not self.closed:
            self._unsent += [(stream, piece, end) for piece in pieces]

    def _shut(self) -> None:
        self._unsent = deque([_CLOSE])
        self.transmit()

    def _cross(self) -> None:
        self._scheduled = False
        while self._unsent and not (self.stalled or self.peer._paused):
            self.peer._receive(self._unsent.popleft())

    def _receive(self, record: tuple[int, Buffer, bool]) -> None:
        self.allowance -= len(record[1])
        if record is _CLOSE or self.allowance < 0:
            self.close("closed by peer")
            return
        self.heard_at = self.clock.now()
        try:
            self.receiver.on_data(*record)
        except Exception as error:
            self.fail(error)


def pair(
    clock: Clock, delay: float = 0, kind: Callable[[Clock, float], MemoryLink] = MemoryLink
) -> tuple[MemoryLink, MemoryLink]:
    one, other = kind(clock, delay), kind(clock, delay)
    one.peer, other.peer = other, one
    return one, other
