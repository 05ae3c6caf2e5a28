"""A relay on loopback that mistreats what passes through it, in both directions."""

import asyncio
import socket
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from station_protocol.urls import Address, parse_url

_HOST = "127.0.0.1"
_LONGEST_HOLD = 0.03
_READ_BYTES = 16_384
_RETRANSMISSION_SECONDS = 0.2


@dataclass(frozen=True)
class Weather:
    """The first four are the chance for each datagram, and on TCP for each read."""

    loss: float = 0
    reordering: float = 0
    duplication: float = 0
    corruption: float = 0
    delay: float = 0
    largest: int = 1472
    tcp: bool = True
    """Whether TCP suffers it too."""


class Relay:
    """Clients dial `url`, on UDP or on TCP. Like a NAT, it gives each of them a port of its own.

    On TCP it does what a fault would look like above the kernel: a loss is a pause, and a
    forgotten port is silence.
    """

    def __init__(self, station_url: str, chance: Random) -> None:
        self.weather = Weather()
        self.harmed: Counter[str] = Counter()
        self._chance = chance
        self._loop = asyncio.get_running_loop()
        self._front, self._listener = _bind_both()
        self._read(self._front, self._from_client)
        self._loop.add_reader(self._listener.fileno(), self._accept)
        self._tunnels: set[asyncio.Task[None]] = set()
        self._moves = 0
        self._backs: dict[Address, socket.socket] = {}
        url = parse_url(station_url)
        self._station = url.addresses[0]
        self.url = replace(url, addresses=(self._front.getsockname(),)).reveal()

    def change_address(self) -> None:
        """Forget each client's port, so that the station sees it come from a new one."""
        self.harmed["moved"] += len(self._backs) + len(self._tunnels)
        self._moves += 1
        while self._backs:
            self._shut(self._backs.popitem()[1])

    def close(self) -> None:
        self.change_address()
        self._shut(self._front)
        self._shut(self._listener)
        for tunnel in self._tunnels:
            tunnel.cancel()

    # TCP

    def _accept(self) -> None:
        with suppress(OSError):
            tunnel = asyncio.create_task(self._tunnel(self._listener.accept()[0]))
            self._tunnels.add(tunnel)
            tunnel.add_done_callback(self._tunnels.discard)

    async def _tunnel(self, client: socket.socket) -> None:
        with ExitStack() as ends, suppress(OSError):
            near, to_near = await asyncio.open_connection(sock=client)
            ends.callback(to_near.close)
            far, to_far = await asyncio.open_connection(*self._station)
            ends.callback(to_far.close)
            await asyncio.gather(self._pump(near, to_far), self._pump(far, to_near))

    async def _pump(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        moves = self._moves
        under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(4096)

        async def take() -> None:
            with suppress(OSError):
                while data := await source.read(_READ_BYTES):
                    await under_way.put((self._loop.time() + self._on_tcp().delay, data))
            await under_way.put((0, b""))

        async def give() -> None:
            while True:
                due, data = await under_way.get()
                if self._harms("delayed", due > self._loop.time()):
                    await asyncio.sleep(due - self._loop.time())
                while self._harms("lost", self._on_tcp().loss):  # noqa: ASYNC110
                    await asyncio.sleep(_RETRANSMISSION_SECONDS)
                if moves == self._moves and not sink.is_closing():
                    sink.write(self._spoilt(data, self._on_tcp().corruption) if data else b"")
                    with suppress(OSError):
                        await sink.drain()
                    if not data:
                        sink.close()
                if not data:
                    return

        await asyncio.gather(take(), give())

    def _on_tcp(self) -> Weather:
        return self.weather if self.weather.tcp else Weather()

    # UDP

    def _from_client(self, data: bytes, client: Address) -> None:
        if client not in self._backs:
            port = self._backs[client] = socket.socket(type=socket.SOCK_DGRAM)
            port.bind((_HOST, 0))
            self._read(port, lambda back, _: self._pass(back, self._front, client))
        self._pass(data, self._backs[client], self._station)

    def _pass(self, data: bytes, via: socket.socket, to: Address) -> None:
        weather, delay = self.weather, self.weather.delay
        if self._harms("too large", len(data) > weather.largest):
            return
        if self._harms("lost", weather.loss):
            return
        data = self._spoilt(data, weather.corruption)
        if self._harms("held back", weather.reordering):
            delay += self._chance.uniform(0, _LONGEST_HOLD)
        if self._harms("duplicated", weather.duplication):
            self._loop.call_later(self._chance.uniform(0, _LONGEST_HOLD), _send, via, data, to)
        if self._harms("delayed", delay > 0):
            self._loop.call_later(delay, _send, via, data, to)
        else:
            _send(via, data, to)

    def _spoilt(self, data: bytes, odds: float) -> bytes:
        if not self._harms("corrupted", odds):
            return data
        spoilt = bytearray(data)
        spoilt[self._chance.randrange(len(data))] ^= 1 << self._chance.randrange(8)
        return bytes(spoilt)

    def _harms(self, how: str, odds: float) -> bool:
        hit = odds > 0 and self._chance.random() < odds
        self.harmed[how] += hit
        return hit

    def _read(self, port: socket.socket, receive: Callable[[bytes, Address], None]) -> None:
        port.setblocking(False)
        port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        self._loop.add_reader(port.fileno(), partial(_drain, port, receive))

    def _shut(self, port: socket.socket) -> None:
        self._loop.remove_reader(port.fileno())
        port.close()


def _bind_both() -> tuple[socket.socket, socket.socket]:
    """One port number on UDP and on TCP, since a client may dial either."""
    while True:
        with ExitStack() as ports:
            tcp = ports.enter_context(socket.create_server((_HOST, 0)))
            udp = ports.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            with suppress(OSError):
                udp.bind(tcp.getsockname())
                tcp.setblocking(False)
                ports.pop_all()
                return udp, tcp


def _drain(port: socket.socket, receive: Callable[[bytes, Address], None]) -> None:
    with suppress(BlockingIOError):
        for _ in range(64):
            receive(*port.recvfrom(65_535))


def _send(via: socket.socket, data: bytes, to: Address) -> None:
    with suppress(OSError):  # The port may have been shut while the datagram was held.
        via.sendto(data, to)
