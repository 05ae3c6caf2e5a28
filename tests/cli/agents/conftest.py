import pytest

from broker.cli.client import Client


@pytest.fixture
async def room(station, join):
    """Bob's, with ada in it."""
    async with Client(name="ada").connect() as ada:
        await ada.open_room("demo")
    return await (await join(station, "bob")).open_room("demo")
