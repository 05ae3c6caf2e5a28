import asyncio
import json

from broker.cli import main
from station_protocol.urls import parse_url


async def test_a_data_directory_means_its_own_station(mesh, join, capfd):
    async def cli(*words, number):
        data = str(mesh.directory / f"station-{number}")
        assert await asyncio.to_thread(main, [*words, "--data", data]) == 0
        return capfd.readouterr().out

    stations = await mesh.stations()
    for number, station in enumerate(stations):
        node = await join(station)
        for _ in range(number):
            await node.publish("a", b"")
        await node.flush()
    for number in [0, 1, 2] * 3:
        assert json.loads(await cli("stats", "--json", number=number))["published"] == number
    assert len(parse_url(await cli("url", number=2)).addresses) == 3
    assert len(parse_url(await cli("keys", "create", "new", number=2)).addresses) == 3
