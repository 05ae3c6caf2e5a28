import psycopg
import pytest

from tests.server.rooms.harness import Site


@pytest.fixture(scope="session")
def database(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    """These tests are many, and emptying one database is far cheaper than making one for each."""
    if request.param == "sqlite":
        return None
    url = request.getfixturevalue("database")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture
async def site(store):
    async with Site(store) as started:
        yield started
