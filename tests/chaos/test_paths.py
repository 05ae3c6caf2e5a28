from contextlib import closing
from random import Random

import pytest

from broker import Limits, Station
from chaos.relay import Relay, Weather
from tests.processes import until


@pytest.mark.parametrize("engine", ["aioquic", "qh3"])
async def test_a_path_that_narrows_under_a_quiet_link_is_noticed(engine, tmp_path, exits, join):
    """Heartbeats still cross, so without a look at the path the event would be stuck for ever."""
    limits = Limits(heartbeat_seconds=0.1, silence_seconds=1)
    station = await exits.enter_async_context(Station(tmp_path / "data", port=0, limits=limits))
    relay = exits.enter_context(closing(Relay(station.url, Random(1))))
    node, publisher = await join(relay.url, engine=engine), await join(station)
    events = await node.subscribe("a")
    relay.weather = Weather(largest=1200)
    await until(lambda: events.interruptions and node.connected)
    await publisher.publish("a", bytes(1300))
    assert (await events.get(20)).payload == bytes(1300)
