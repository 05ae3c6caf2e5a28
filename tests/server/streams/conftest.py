import asyncio

import psycopg
import pytest

from broker import Station, Unavailable
from tests.processes import until


class Clock:
    """The station's clocks, which a test may put forward or stop."""

    def __init__(self, station):
        self._streams, self._ahead = station._backend.streams, 0
        self._base = self._streams._clock
        self._streams._clock = lambda: self._base() + self._ahead
        self._streams.runner.steady = self._streams._now

    def stop(self):
        now = self._base()
        self._base = lambda: now

    async def advance(self, seconds):
        await until(lambda: not self._streams._groups._beginning)
        await self._streams._store.write("", lambda _: None)  # What has begun is stored by now.
        self._ahead += seconds
        self._streams.waits.wake(None)
        await self._streams.sweep()


@pytest.fixture(scope="session")
def streams_database(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    if request.param == "sqlite":
        return None
    url = request.getfixturevalue("streams_database")
    with psycopg.connect(url, autocommit=True) as session:  # Cheaper than a new database.
        session.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture
async def station(tmp_path, store_url, exits):
    """Each test that uses it runs on both databases."""
    return await exits.enter_async_context(Station(tmp_path / "data", port=0, store=store_url))


@pytest.fixture
async def lone(tmp_path, exits):
    """On SQLite alone, for what does not depend on the database."""
    return await exits.enter_async_context(Station(tmp_path / "data", port=0))


@pytest.fixture
def clock(station):
    return Clock(station)


@pytest.fixture
async def node(station, join):
    return await join(station, "ada")


@pytest.fixture
async def jobs(node):
    return await node.open_stream("jobs", ["jobs.>"])


@pytest.fixture
def lose_answers(monkeypatch):
    """Makes the station do each kind of call once, and then answer that its store failed."""

    def lose_answers(station, *kinds):
        table, left = station._backend.table, set(kinds)
        real = table.call

        def call(caller, op, *more):
            result = real(caller, op, *more)
            if type(op) not in left:
                return result
            left.remove(type(op))

            async def lost():
                await result
                raise Unavailable("the commit got no answer")

            return asyncio.ensure_future(lost())

        monkeypatch.setattr(table, "call", call)
        return left

    return lose_answers
