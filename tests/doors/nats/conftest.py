"""The two servers that one set of cases runs against, and ways to connect to either."""

import asyncio

import nats
import pytest

from broker import Station
from tests.doors.nats.clients import Wire, nats_url
from tests.processes import PATIENCE
from tests.servers import Nats, free_port


class _Ours:
    def __init__(self, data_dir):
        self.station = Station(data_dir, port=0, nats=("127.0.0.1", free_port()))

    async def start(self):
        await self.station.start()
        self.url = nats_url(self.station)

    async def stop(self):
        await self.station.close()


class _Theirs:
    def __init__(self, exits):
        self.server = exits.enter_context(Nats('authorization { token: "secret", timeout: 60 }'))
        self.url = self.server.url.replace("//", "//secret@")

    async def start(self):
        await asyncio.to_thread(self.server.start)

    async def stop(self):
        await asyncio.to_thread(self.server.stop)


@pytest.fixture(params=["station", "nats-server"])
async def server(request, tmp_path, exits):
    server = _Ours(tmp_path / "data") if request.param == "station" else _Theirs(exits)
    await server.start()
    exits.push_async_callback(server.stop)
    return server


@pytest.fixture
async def start(tmp_path, exits):
    """`await start(**options)` gives a station with a NATS port."""

    async def start(name="data", **options):
        station = Station(tmp_path / name, port=0, nats="127.0.0.1:0", **options)
        return await exits.enter_async_context(station)

    return start


@pytest.fixture
async def station(start):
    return await start()


@pytest.fixture
async def client(exits):
    """`await client(url)` gives a nats-py client. `errors` holds what it was told."""

    async def client(url, **options):
        errors = []

        async def note(error):
            errors.append(str(error))

        usual = {"allow_reconnect": False, "connect_timeout": PATIENCE}
        connection = await nats.connect(url, error_cb=note, **usual | options)
        connection.errors = errors
        exits.push_async_callback(connection.close)
        return connection

    return client


@pytest.fixture
async def wire(exits):
    """`await wire(url, **connect_options)` gives a bare socket that has logged in."""

    async def wire(url, *, log_in=True, **options):
        connection = await Wire.open(url)
        exits.callback(connection.close)
        if log_in:
            assert await connection.say(connection.connect(**options)) == b""
        return connection

    return wire
