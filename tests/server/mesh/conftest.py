import asyncio
from dataclasses import replace
from itertools import count

import psycopg
import pytest

from broker import Limits, Station
from station_protocol.urls import parse_url
from tests.processes import StationProcess
from tests.servers import Nats


class Mesh:
    """Starts stations on one database and one NATS. Each one's `url` names it alone."""

    def __init__(self, directory, store, nats, exits):
        self.directory, self.store, self.nats = directory, store, nats
        self._exits = exits
        self._numbers = count()

    async def station(self, **limits):
        station = Station(self._data(), port=0, limits=Limits(**limits), **self._options())
        return await self._exits.enter_async_context(station)

    async def stations(self, number=3, **limits):
        return [await self.station(**limits) for _ in range(number)]

    async def process(self, **limits):
        process = StationProcess(self._data(), limits, **self._options())
        return await self._exits.enter_async_context(process)

    def own_nats(self, config=""):
        """A server for this test alone, to set up or to break."""
        self.nats = self._exits.enter_context(Nats(config))
        return self.nats

    @staticmethod
    def url(*stations):
        urls = [parse_url(station.url) for station in stations]
        addresses = tuple(url.addresses[0] for url in urls)
        return replace(urls[0], addresses=addresses, pins=tuple(u.pins[0] for u in urls)).reveal()

    @staticmethod
    async def until_health(stations, **expected):
        async with asyncio.timeout(30):
            for station in stations:
                while await station._backend.health() != expected:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)

    def _data(self):
        return self.directory / f"station-{next(self._numbers)}"

    def _options(self):
        return {"store": self.store, "backplane": self.nats.url}


@pytest.fixture(scope="session")
def nats():
    with Nats() as server:
        yield server


@pytest.fixture(scope="session")
def mesh_database(postgres):
    return postgres.new_database()


@pytest.fixture
def mesh(tmp_path, mesh_database, nats, exits):
    with psycopg.connect(mesh_database, autocommit=True) as session:  # Cheaper than a new one.
        session.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return Mesh(tmp_path, mesh_database, nats, exits)


@pytest.fixture
async def nodes(mesh, join):
    """One at each of three stations."""
    names = ("ada", "bob", "cyd")
    return [await join(*each) for each in zip(await mesh.stations(), names, strict=True)]
