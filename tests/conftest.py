import asyncio
import gc
from contextlib import AsyncExitStack

import pytest

from broker import Station, connect
from tests.processes import Child, StationProcess

pytest_plugins = ["tests.store_fixtures"]


def pytest_collection_finish():
    """Or each full collection of garbage would walk through every library and test again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Keeps each test, and the processes that it starts, away from the account's own station."""
    for name in ("STATION_URL", "STATION_NAME", "STATION_ENGINE", "STATION_TRANSPORT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("STATION_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
async def exits():
    """An exit stack that closes after the test. No callback on the loop may have failed."""
    failures = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: failures.append(context))
    async with AsyncExitStack() as stack:
        yield stack
    assert not failures


@pytest.fixture
async def station(tmp_path, exits):
    return await exits.enter_async_context(Station(tmp_path / "data", port=0))


@pytest.fixture
async def join(exits):
    """`await join(station_or_url, name=…)` gives a node that is closed after the test."""

    async def join(where, name=None, **options):
        url = getattr(where, "url", where)
        return await exits.enter_async_context(connect(url, name=name, **options))

    return join


@pytest.fixture
async def process(tmp_path, exits):
    """A station in a process of its own, to kill, freeze and restart."""
    return await exits.enter_async_context(StationProcess(tmp_path / "process"))


@pytest.fixture
async def child(exits):
    """`await child(source, *arguments)` runs Python in a process that ends with the test."""

    async def child(source, *arguments):
        return await exits.enter_async_context(Child("-c", source, *arguments))

    return child
