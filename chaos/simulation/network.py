"""A client's way to a station in memory, and what can go wrong with it."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from broker.server.sessions.sessions import Sessions
from broker.transport.clock import Clock
from broker.transport.dialer import Endpoint, Target
from broker.transport.link import Link
from chaos.simulation.links import MemoryLink, pair
from station_protocol.errors import Unreachable
from station_protocol.frames import NO_PIN, Buffer
from station_protocol.urls import Url


class RoughLink(MemoryLink):
    """As on QUIC, a frame may come in parts, and one stream may overtake another."""

    def __init__(self, chance: Random, clock: Clock, delay: float) -> None:
        super().__init__(clock, delay)
        self._chance = chance
        self._stalls = 0

    def stall(self, seconds: float) -> None:
        self._count_stalls(1)
        self.clock.call_later(seconds, partial(self._count_stalls, -1))

    def sever(self) -> None:
        """Some of what is on its way still arrives, and then nothing more."""
        for _ in range(0 if self.stalled else self._chance.randint(0, len(self._unsent))):
            if self._unsent:
                self.peer._receive(self._unsent.popleft())
        self._count_stalls(1)

    def _queue(self, stream: int, pieces: Sequence[Buffer], end: bool) -> None:
        if self.closed:
            return
        data, unsent, luck = b"".join(pieces), self._unsent, self._chance.random()
        if luck < 0.1 and len(data) > 1:
            cut = self._chance.randrange(1, len(data))
            unsent.append((stream, data[:cut], False))
            data = data[cut:]
        place = len(unsent)
        while luck > 0.7 and place and unsent[place - 1][0] != stream:
            place -= 1
        unsent.insert(place, (stream, data, end))

    def _count_stalls(self, change: int) -> None:
        self._stalls += change
        self.stalled = self._stalls > 0
        self.transmit()


class Route:
    """The one endpoint of a client."""

    transport = "memory"
    target = Target("memory", 0, ("memory", 0))

    def __init__(
        self, url: Url, station: Callable[[], Sessions | None], clock: Clock, chance: Random
    ) -> None:
        self.delay = chance.choice((0.0001, 0.001, 0.01))
        self.down_until = 0.0
        self.on_open: Callable[[], None] = lambda: None
        self._url, self._station, self._clock, self._chance = url, station, clock, chance
        self._links: list[RoughLink] = []

    @property
    def links(self) -> list[RoughLink]:
        """The client's ends, of those that are open at either end."""
        self._links = [link for link in self._links if not (link.closed and link.peer.closed)]
        return self._links

    async def locate(self) -> tuple[Url, list[Endpoint]]:
        return self._url, [self]

    async def open(self, answered: Callable[[], None]) -> Link:
        await asyncio.sleep(2 * self.delay)
        if self._clock.now() < self.down_until:
            await asyncio.Future()
        if (sessions := self._station()) is None:
            raise Unreachable("nothing is listening")
        near, far = pair(self._clock, self.delay, partial(RoughLink, self._chance))
        self._links.append(near)
        sessions.pending_logins.add(far, "memory")
        sessions.accept(far, NO_PIN)
        answered()
        self.on_open()
        return near

    def cut(self, *, client_sees: bool, station_sees: bool) -> None:
        for link in self.links:
            link.sever()
            link.peer.sever()
            if client_sees:
                link.close("it was cut")
            if station_sees:
                link.peer.close("it was cut")

    def stall(self, seconds: float, *, up: bool = True, down: bool = True) -> None:
        for link in self.links:
            for end in [link] * up + [link.peer] * down:
                end.stall(seconds)

    def go_down(self, seconds: float) -> None:
        """Nothing crosses, and no new link can be made."""
        self.down_until = max(self.down_until, self._clock.now() + seconds)
        self.stall(seconds)
