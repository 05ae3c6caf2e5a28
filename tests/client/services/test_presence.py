import asyncio
import random

import pytest

from broker import Forbidden, connect, sync
from broker.server.core import online
from station_protocol.grants import Grants
from station_protocol.operations.presence import Roll
from station_protocol.participants import Author


async def changes(watch, count):
    taken = [await watch.get(30) for _ in range(count)]
    return [(each.name, each.state) for each in taken]


async def test_a_key_sees_those_whom_it_could_hear(stations, join):
    here, there = stations
    sensor = await here.create_key("sensor", publish=["sensors.a"])
    till = await here.create_key("till", publish=["sales.>"])
    panel = await join(await here.create_key("panel", subscribe=["sensors.>"]))
    watcher = await join(here, "watcher")
    async with watcher.watch_presence() as everyone, panel.watch_presence() as sensors:
        first = await everyone.get(30)
        assert (first.id, first.name, first.state, first.initial) == (
            panel.id,
            "panel",
            "online",
            True,
        )
        for url in (till, sensor):
            async with connect(url.replace(here.url.split("@")[1], there.url.split("@")[1])):
                pass
        visits = [(name, state) for name in ("till", "sensor") for state in ("online", "offline")]
        assert await changes(everyone, 4) == visits
        assert await changes(sensors, 2) == visits[2:]
    assert [each async for each in sensors] == []
    with pytest.raises(Forbidden, match="--subscribe"):
        await (await join(sensor)).watch_presence().get(30)


async def test_a_participant_is_online_while_it_has_any_session(station, join):
    watcher = await join(station)
    async with watcher.watch_presence() as watch:
        twins = [await join(station), await join(station)]
        await twins[0].close()
        await join(station, "marker")
        assert sorted(await changes(watch, 2)) == [("local", "online"), ("marker", "online")]
        await twins[1].close()
        assert await changes(watch, 1) == [("local", "offline")]


async def test_a_station_that_joins_or_dies_brings_or_takes_its_nodes(mesh, join):
    first = await mesh.process(silence_seconds=3, heartbeat_seconds=1)
    early = await join(first, "early")
    second = await mesh.station(silence_seconds=3, heartbeat_seconds=1)
    watch = (await join(second, "watcher")).watch_presence()
    assert await changes(watch, 1) == [("early", "online")]
    await first.kill()
    assert await changes(watch, 1) == [("early", "offline")]
    await early._connection.abort()


async def test_a_blocking_watch_outlives_a_restart(process):
    with sync.connect(process.url, name="w") as watcher, watcher.watch_presence() as watch:
        with sync.connect(process.url, name="goes"):
            assert next(watch).name == "goes"
            await process.kill()
        await process.start()
        change = await asyncio.to_thread(watch.get, 30)
        assert (change.name, change.state, change.initial) == ("goes", "offline", False)


@pytest.mark.parametrize("seed", range(20))
async def test_a_watcher_of_any_pace_ends_up_with_the_truth(monkeypatch, seed):
    monkeypatch.setattr(online, "PAGE_CHANGES", 3)
    monkeypatch.setattr(online, "REMEMBERED_DEPARTURES", 4)
    chance, log, roll = random.Random(seed), online.Online(), Roll()
    present, shown = {}, set()

    def read():
        page = log.read(Grants(), roll.cursor)
        for change in roll.take(page):
            assert (change.name in shown) == (change.state == "offline")
            shown.symmetric_difference_update([change.name])
        return page.changes or page.afresh

    for session in range(300):
        if present and chance.random() < len(present) / 20:
            del present[gone := chance.choice(list(present))]
            log.leave(online.HERE, gone)
        else:
            name = present[session] = str(chance.randrange(12))
            log.come(
                online.HERE, online.Stay(Author(name, name, "agent"), Grants(), True, True, session)
            )
        if chance.random() < (seed + 1) / 25:
            read()
    while read():
        pass
    assert shown == set(present.values())
    assert len(log._log) <= len(present) + 8


async def test_the_list_of_agents_and_the_watch_agree_across_stations(stations, join):
    here, there = stations
    watcher = await join(here, "watcher")

    async def states():
        return {agent.name: agent.state for agent in await watcher.agents()}

    async with watcher.watch_presence() as watch:
        far = await join(there, "far")
        assert await changes(watch, 1) == [("far", "online")]
        assert await states() == {"watcher": "online", "far": "online"}
        await far.close()
        assert await changes(watch, 1) == [("far", "offline")]
        assert (await states()).get("far", "gone") == "gone"
