import asyncio
from contextlib import closing
from random import Random

import pytest

from broker import Limits, Station, Unreachable
from broker.client.connection.endpoints import locator
from broker.transport import dialer
from chaos.relay import Relay, Weather


@pytest.mark.parametrize("engine", ["aioquic", "qh3"])
async def test_a_path_that_narrows_under_a_quiet_link_is_noticed(engine, tmp_path, exits, join):
    """Heartbeats still cross, so without a look at the path the event would be stuck for ever."""
    limits = Limits(heartbeat_seconds=0.1, silence_seconds=1)
    station = await exits.enter_async_context(Station(tmp_path / "data", port=0, limits=limits))
    relay = exits.enter_context(closing(Relay(station.url, Random(1))))
    node, publisher = await join(relay.url, engine=engine, transport="quic"), await join(station)
    events = await node.subscribe("a")
    relay.weather = Weather(largest=1200)
    await publisher.publish("a", bytes(1300))
    assert (await events.get(20)).payload == bytes(1300)
    assert events.interruptions == 0


@pytest.mark.parametrize("in_crowd", [False, True])
async def test_a_crowd_dials_a_busy_station_only_once(station, monkeypatch, in_crowd):
    monkeypatch.setattr(dialer, "_AGAIN_SECONDS", 0.05)
    links = []

    async def greet(link, _endpoint):
        links.append(link)
        await asyncio.Future()

    _, endpoints = await locator(station.url, "quic", None)()
    with pytest.raises(Unreachable):
        await dialer.dial(endpoints, greet, 0.8, in_crowd=in_crowd)
    assert (len(links) == 1) == in_crowd
