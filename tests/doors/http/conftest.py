import pytest

from broker import Limits, Station
from tests.doors.http.clients import Script, Socket


@pytest.fixture
def limits():
    """Parametrize it to change the station's limits."""
    return {}


@pytest.fixture
async def station(tmp_path, exits, limits, caplog):
    station = Station(tmp_path / "data", port=0, http="127.0.0.1:0", limits=Limits(**limits))
    async with station:
        yield station
        await exits.aclose()
    assert [each.message for each in caplog.get_records("call") if each.levelname == "ERROR"] == []


@pytest.fixture
def script(station, exits):
    """`await script(name, url)` is an HTTP client, by default with the `local` key."""

    def script(name=None, url=None, **options):
        client = Script(station.http_url, url or station.url, name, **options)
        return exits.enter_async_context(client)

    return script


@pytest.fixture
async def stranger(station, exits):
    return await exits.enter_async_context(Script(station.http_url))


@pytest.fixture
async def ada(script):
    """The opener of the room `demo`."""
    ada = await script("ada")
    await ada("POST", "/rooms", name="demo", purpose="ship it")
    return ada


@pytest.fixture
async def bob(script, ada):
    """The second member of `demo`, whose join is seq 2."""
    bob = await script("bob")
    await bob("POST", "/rooms/demo/join")
    return bob


@pytest.fixture
def dial(station, exits):
    return lambda: exits.enter_async_context(Socket(station))
