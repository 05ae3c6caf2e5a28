"""Dialling: every address and transport, one deadline, and the real reason for a failure."""

import asyncio
import random
import socket
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, NamedTuple, Protocol, TypeVar
from weakref import WeakValueDictionary

from broker.transport.link import Link, LinkLost
from station_protocol.errors import StationError, Unreachable
from station_protocol.urls import Address, format_address

T = TypeVar("T")

HEAD_START_SECONDS = 1.0
"""How long one transport is tried alone, before the next is tried beside it."""
_NEXT_ADDRESS_SECONDS = 0.25
_AGAIN_SECONDS = 2.0
_SLOWING_ROUNDS = 2
REDIALS_AT_ONCE = 32
"""From one loop to one station. With more, the loop's own delay would pass for the network's."""
_redials: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()


class Target(NamedTuple):
    """One station: its host as the URL names it, and a socket address of that host."""

    host: str
    family: int
    peer: Any


class Endpoint(Protocol):
    """One way to reach one station."""

    @property
    def target(self) -> Target: ...

    @property
    def transport(self) -> str: ...

    async def open(self, answered: Callable[[], None]) -> Link:
        """A link whose handshake is done. It calls `answered` at the first sign of a station.

        `LinkLost` says that another try may do better. Any other error is a definite refusal.
        """


Greet = Callable[[Link, Endpoint], Awaitable[T]]


async def dial(
    endpoints: Sequence[Endpoint], greet: Greet[T], timeout: float, *, in_crowd: bool = False
) -> T:
    """The result of the first `greet` to succeed. Earlier endpoints get a head start.

    Attempts overlap, because a slow one cannot be told from a dead one. `in_crowd` says that many
    others may be dialling too: then a station that has answered is only busy, and a second attempt
    would add to its work. Cancelling leaves no socket or task behind.
    """
    if not in_crowd:
        return await _dial(endpoints, greet, timeout, in_crowd)
    station = (asyncio.get_running_loop(), frozenset(each.target for each in endpoints))
    async with _redials.setdefault(station, asyncio.Semaphore(REDIALS_AT_ONCE)):
        return await _dial(endpoints, greet, timeout, in_crowd)


async def _dial(
    endpoints: Sequence[Endpoint], greet: Greet[T], timeout: float, in_crowd: bool
) -> T:
    race = _Race(endpoints, greet, in_crowd)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                won = await race.run()
                await race.stop(but=won)
                return won.result()
    except BaseException:
        await race.stop()
        raise
    await race.stop()
    for refusal in race.refusals:
        if not isinstance(refusal, Unreachable):
            raise refusal
    where = ",".join(dict.fromkeys(format_address(each.target.peer) for each in endpoints))
    raise Unreachable(
        f"cannot reach a station at {where} within {timeout:g} s ({race.why}); "
        "check that it runs there, and run `station doctor`"
    )


class _Race(Generic[T]):
    def __init__(self, endpoints: Sequence[Endpoint], greet: Greet[T], in_crowd: bool) -> None:
        self.refusals: list[StationError] = []
        self.why = "no answer"
        self._greet = greet
        self._in_crowd = in_crowd
        self._now = asyncio.get_running_loop().time
        self._attempts: dict[asyncio.Task[T], Endpoint] = {}
        self._links: dict[object, Link] = {}
        self._answered: dict[object, Target] = {}
        self._rounds: Counter[Endpoint] = Counter()
        self._due: dict[Endpoint, float] = {}
        transports = list(dict.fromkeys(each.transport for each in endpoints))
        for order, transport in enumerate(transports):
            start = self._now() + order * HEAD_START_SECONDS
            for place, endpoint in enumerate(e for e in endpoints if e.transport == transport):
                self._due[endpoint] = start + place * _NEXT_ADDRESS_SECONDS

    async def run(self) -> asyncio.Task[T]:
        while self._due:
            endpoint = min(self._due, key=self._due.__getitem__)
            pause = self._due[endpoint] - self._now()
            if pause <= 0:
                self._begin(endpoint)
            elif not self._attempts:
                await asyncio.sleep(pause)
            else:
                await asyncio.wait(self._attempts, timeout=pause, return_when="FIRST_COMPLETED")
            for task in [each for each in self._attempts if each.done()]:
                if (error := task.exception()) is None:
                    return task
                self._failed(task, error)
        # A station that said no knows more than an address where there was none.
        raise min(self.refusals, key=lambda error: isinstance(error, Unreachable))

    async def stop(self, but: object = None) -> None:
        for task in self._attempts:
            task.cancel()
        for each, link in list(self._links.items()):
            if each is not but:
                link.close()
        if len(self._attempts) > (but is not None):
            await asyncio.gather(*self._attempts, return_exceptions=True)

    def _begin(self, endpoint: Endpoint) -> None:
        self._rounds[endpoint] += 1
        rounds = self._rounds[endpoint]
        self._due[endpoint] = self._now() + _AGAIN_SECONDS * min(rounds, _SLOWING_ROUNDS)
        # A station that has answered on one transport gets a round more before another is tried.
        if not (endpoint.target in self._answered.values() and (self._in_crowd or rounds == 1)):
            self._attempts[asyncio.create_task(self._attempt(endpoint))] = endpoint

    async def _attempt(self, endpoint: Endpoint) -> T:
        task = asyncio.current_task()
        link = await endpoint.open(lambda: self._answered.update({task: endpoint.target}))
        self._links[task] = link
        if link.closed:
            raise LinkLost("the link was lost right after its handshake")
        return await self._greet(link, endpoint)

    def _failed(self, task: asyncio.Task[T], error: BaseException) -> None:
        endpoint = self._attempts.pop(task)
        self._answered.pop(task, None)
        if link := self._links.pop(task, None):
            link.close()
        if not isinstance(error, StationError):
            raise error
        if endpoint not in self._due:
            return
        if isinstance(error, LinkLost):
            self.why = error.message
            self._due[endpoint] = self._now() + _NEXT_ADDRESS_SECONDS
            return
        self.refusals.append(error)
        del self._due[endpoint]
        if not isinstance(error, Unreachable):  # That station would say the same on any transport.
            self._due = {e: due for e, due in self._due.items() if e.target != endpoint.target}
        # The next in line need not wait for a refused one, but an earlier transport keeps its lead.
        for each in self._due:
            if each.transport != next(iter(self._due)).transport:
                break
            if not self._rounds[each]:
                self._due[each] = self._now()
                break


async def resolve(addresses: Sequence[Address]) -> list[Target]:
    """In random order of address, so that clients spread over the stations of a mesh."""

    async def look_up(host: str, port: int) -> list[Target]:
        try:
            found = socket.getaddrinfo(host, port, 0, socket.SOCK_DGRAM, 0, socket.AI_NUMERICHOST)
        except (OSError, UnicodeError):
            found = []
            with suppress(OSError, UnicodeError):
                loop = asyncio.get_running_loop()
                found = await loop.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        return [Target(host, family, peer) for family, *_, peer in found]

    shuffled = random.sample(addresses, len(addresses))
    found = await asyncio.gather(*(look_up(*address) for address in shuffled))
    targets = list(dict.fromkeys(target for group in found for target in group))
    if not targets:
        raise Unreachable(f"cannot resolve the host {shuffled[0][0]!r}; check the URL")
    return targets
