"""A UDP relay on loopback that mistreats what passes through it, in both directions."""

import asyncio
import socket
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from station_protocol.urls import Address, parse_url

_HOST = "127.0.0.1"
_LONGEST_HOLD = 0.03


@dataclass(frozen=True)
class Weather:
    """The first four are the chance for each datagram."""

    loss: float = 0
    reordering: float = 0
    duplication: float = 0
    corruption: float = 0
    delay: float = 0
    largest: int = 1472


class Relay:
    """Clients dial `url`. Like a NAT, it gives each of them a port of its own."""

    def __init__(self, station_url: str, chance: Random) -> None:
        self.weather = Weather()
        self.harmed: Counter[str] = Counter()
        self._chance = chance
        self._loop = asyncio.get_running_loop()
        self._front = self._open(self._from_client)
        self._backs: dict[Address, socket.socket] = {}
        url = parse_url(station_url)
        self._station = url.addresses[0]
        self.url = replace(url, addresses=(self._front.getsockname(),)).reveal()

    def change_address(self) -> None:
        """Forget each client's port, so that the station sees it come from a new one."""
        self.harmed["moved"] += len(self._backs)
        while self._backs:
            self._shut(self._backs.popitem()[1])

    def close(self) -> None:
        self.change_address()
        self._shut(self._front)

    def _from_client(self, data: bytes, client: Address) -> None:
        if client not in self._backs:
            self._backs[client] = self._open(lambda back, _: self._pass(back, self._front, client))
        self._pass(data, self._backs[client], self._station)

    def _pass(self, data: bytes, via: socket.socket, to: Address) -> None:
        weather, delay = self.weather, self.weather.delay
        if self._harms("too large", len(data) > weather.largest):
            return
        if self._harms("lost", weather.loss):
            return
        if self._harms("corrupted", weather.corruption):
            spoilt = bytearray(data)
            spoilt[self._chance.randrange(len(data))] ^= 1 << self._chance.randrange(8)
            data = bytes(spoilt)
        if self._harms("held back", weather.reordering):
            delay += self._chance.uniform(0, _LONGEST_HOLD)
        if self._harms("duplicated", weather.duplication):
            self._loop.call_later(self._chance.uniform(0, _LONGEST_HOLD), _send, via, data, to)
        if self._harms("delayed", delay > 0):
            self._loop.call_later(delay, _send, via, data, to)
        else:
            _send(via, data, to)

    def _harms(self, how: str, odds: float) -> bool:
        hit = odds > 0 and self._chance.random() < odds
        self.harmed[how] += hit
        return hit

    def _open(self, receive: Callable[[bytes, Address], None]) -> socket.socket:
        port = socket.socket(type=socket.SOCK_DGRAM)
        port.setblocking(False)
        port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        port.bind((_HOST, 0))
        self._loop.add_reader(port.fileno(), partial(_drain, port, receive))
        return port

    def _shut(self, port: socket.socket) -> None:
        self._loop.remove_reader(port.fileno())
        port.close()


def _drain(port: socket.socket, receive: Callable[[bytes, Address], None]) -> None:
    with suppress(BlockingIOError):
        for _ in range(64):
            receive(*port.recvfrom(65_535))


def _send(via: socket.socket, data: bytes, to: Address) -> None:
    with suppress(OSError):  # The port may have been shut while the datagram was held.
        via.sendto(data, to)
