"""Each test that takes `world` runs on every kind of link."""

import asyncio
from random import Random

import pytest

from broker import Limits, Node, Station
from broker.client.connection.connection import Connection
from broker.client.connection.endpoints import locator
from broker.client.connection.login import Dialler
from broker.transport.clock import Clock
from chaos.simulation.network import Route
from chaos.simulation.virtual import VirtualTime
from station_protocol.urls import parse_url
from tests.processes import until

LINKS = {
    "memory": ("memory", None),
    "aioquic": ("quic", "aioquic"),
    "qh3": ("quic", "qh3"),
    "tcp": ("tcp", None),
    "local": ("local", None),
}


class Deaf:
    """Stands before a link's receiver, and loses all that arrives."""

    def __init__(self, link):
        self.on_lost, self.lost = link.receiver.on_lost, 0
        link.receiver = self

    def on_data(self, stream, data, end):
        self.lost += len(data)


class World:
    """A real station, and nodes whose links can be harmed."""

    def __init__(self, link, directory, exits):
        self.transport, self._engine = LINKS[link]
        self.station = self._store = None
        self.transports = {}
        """By connection: what it is to dial next. With None it reaches nothing."""
        self._directory, self._exits = directory, exits

    async def start(self, short=None, **limits):
        """Real links get the `short` times. In memory the defaults hold, on a virtual clock."""
        short = short if short and self.transport != "memory" else {}
        self.limits = Limits(**limits | short)
        port = self.station.address[1] if self.station else 0
        if self.station is None:
            self._exits.push_async_callback(lambda: self.station.close())
        else:
            await self.station.close()
        station = Station(self._directory, port=port, engine=self._engine, limits=self.limits)
        self._store = None
        await station.start()
        self.station, self._store = station, station._backend.store
        return station

    async def join(self, name=None, url=None, overflow="drop"):
        url = url or (self.station or await self.start()).url

        async def locate():
            while (transport := self.transports[connection]) is None:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            if transport == "memory":
                route = Route(parse_url(url), self._sessions, Clock.real(), Random(1))
                return await route.locate()
            return await locator(url, transport, self._engine)()

        connection = Connection(Dialler(locate, name), 10, overflow, Clock.real())
        self.transports[connection] = self.transport
        await connection.start()
        node = await self._exits.enter_async_context(Node(connection))
        assert node.transport == self.transport
        return node

    def lose_input(self, node):
        """Until its link is cut, what the station sends to it is lost on the way."""
        return Deaf(node._connection.latest.link)

    def lose_output(self, node):
        session = self._sessions()._by_token[node._connection.welcome.session]
        return Deaf(session._attachment.link)

    def cut(self, node):
        node._connection.latest.link.close()

    async def take_away(self, node):
        """Cut its link, and let it make no other."""
        held = self.station.stats().connections
        self.transports[node._connection] = None
        self.cut(node)
        await until(lambda: self.station.stats().connections < held)

    def bring_back(self, node, transport=None):
        self.transports[node._connection] = transport or self.transport

    def store_is_busy(self):
        return self._store is None or self._store._reads or not self._store._idle.is_set()

    def _sessions(self):
        return self.station._running and self.station._running.server.sessions


@pytest.fixture(params=LINKS)
async def world(request, tmp_path, exits, monkeypatch):
    world = World(request.param, tmp_path / "data", exits)
    if request.param == "memory":
        time = VirtualTime(asyncio.get_running_loop().time(), world.store_is_busy)
        monkeypatch.setattr("broker.transport.clock.monotonic", lambda: time.now)
        exits.enter_context(time.running())
    return world
