import pytest

from tests.rooms.harness import Site


@pytest.fixture
async def site(store):
    async with Site(store) as started:
        yield started
