import asyncio
from contextlib import closing
from random import Random

import pytest

from broker import Limits, Station
from broker.server.uplink import bridge
from chaos.relay import Relay
from tests.server.mesh.conftest import mesh, mesh_database, nats  # noqa: F401


class Tree:
    """Starts stations in this process. Each keeps its directory and its port across restarts."""

    def __init__(self, directory, exits):
        self.directory, self._exits = directory, exits
        self._ports, self._options = {}, {}

    async def start(self, name, **options):
        options = self._options[name] = self._options.get(name, {}) | options
        station = Station(self.directory / name, port=self._ports.get(name, 0), **options)
        await self._exits.enter_async_context(station)
        self._ports[name] = station.address[1]
        return station

    async def leaf(self, above, name, limits=None, **rights):
        url = await above.create_key(name, leaf=True, **rights)
        station = await self.start(name, uplink=url, limits=limits or Limits())
        await self.until(station, state="up")
        return station

    async def relayed(self, above, name, **options):
        """A leaf, and the relay through which it dials."""
        url = await above.create_key(name, leaf=True)
        relay = self._exits.enter_context(closing(Relay(url, Random(1))))
        station = await self.start(name, uplink=relay.url, **options)
        await self.until(station, state="up")
        return station, relay

    @staticmethod
    async def until(station, named=None, **expected):
        """Wait for a station's first uplink, or a `named` one. An `error` need only be a part."""

        def fits(uplink):
            return all(
                value in (uplink.error or "")
                if key == "error" and value
                else getattr(uplink, key) == value
                for key, value in expected.items()
            )

        for _ in range(3000):
            found = [each for each in await station.uplinks() if named in (None, each.name)]
            if found and fits(found[0]):
                return found[0]
            await asyncio.sleep(0.01)
        pytest.fail(f"{found} never came to have {expected}")


@pytest.fixture
def tree(tmp_path, exits, monkeypatch):
    # On a loaded machine, a subscription may take longer to spread than a station would wait.
    monkeypatch.setattr(bridge, "SETTLE_SECONDS", 20)
    return Tree(tmp_path, exits)


@pytest.fixture
async def centre(tree):
    return await tree.start("centre")
