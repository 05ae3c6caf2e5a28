"""Fixtures for tests that need a store."""

import shutil
from contextlib import closing

import pytest

from broker.server.store.open import open_store
from broker.server.store.sqlite.database import SqliteDatabase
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


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty")
    with closing(SqliteDatabase(folder / "made")) as database:
        database.open(print)
        database.backup(folder / "backup")
    return folder / "backup"


@pytest.fixture(autouse=True)
def quick_start(request, monkeypatch):
    """A new store begins as the backup of an empty one, which spares it all the migrations."""

    def open_(self, heard):
        if not any(self._directory.glob("*.db")):
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            for file in empty.iterdir():
                shutil.copy(file, self._directory)
        real(self, heard)

    if request.path.parent.name not in ("store", "chaos"):
        empty, real = request.getfixturevalue("empty_store"), SqliteDatabase.open
        monkeypatch.setattr(SqliteDatabase, "open", open_)


@pytest.fixture
async def store(tmp_path, store_url):
    opened = await open_store(tmp_path / "data", store_url)
    yield opened
    await opened.close()
