"""Fixtures for tests that need a store."""

import pytest

from broker.server.store.open import open_store
from tests.servers import Postgres


@pytest.fixture(scope="session")
def postgres():
    """A server that all tests of this process share. One that stops it must start it again."""
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    """What `open_store` takes: None, then the URL of an empty database."""
    return None if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture
async def store(tmp_path, store_url):
    opened = await open_store(tmp_path / "data", store_url)
    yield opened
    await opened.close()
