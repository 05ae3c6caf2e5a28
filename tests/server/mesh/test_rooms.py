"""Rooms, presence and keys are one and the same at three stations."""

import asyncio

import pytest

from broker import Conflict, Station, StationError, Unauthorized
from tests.processes import until


async def meet(nodes):
    return [await node.open_room("demo") for node in nodes]


async def test_races_have_one_winner(mesh, join):
    stations = await mesh.stations()
    rooms = await meet([await join(stations[n % 3], f"racer{'abcdef'[n]}") for n in range(6)])
    twins = await meet([await join(station, "ada") for station in stations])
    for turn in range(3):
        last = (await rooms[0].say("go")).message.seq
        for options in (
            {"after_seq": last, "require_read": True},
            {"kind": "lane_claimed", "lane": f"part/{turn}"},
        ):
            tries = (room.say("mine", **options) for room in rooms)
            outcomes = await asyncio.gather(*tries, return_exceptions=True)
            assert sum(isinstance(outcome, Conflict) for outcome in outcomes) == 5
            assert sum(not isinstance(outcome, Exception) for outcome in outcomes) == 1
        sent = await asyncio.gather(*(r.say("once", idempotency_key=f"k{turn}") for r in twins * 2))
        assert len({each.message.seq for each in sent}) == 1
        assert [each.duplicate for each in sent].count(False) == 1


async def test_presence_and_rings(nodes):
    ada, bob, cyd = nodes

    async def states():
        return {agent.name: agent.state for agent in await ada.agents()}

    assert await states() == {"ada": "online", "bob": "online", "cyd": "online"}
    await bob.set_contact_policy("open")
    assert (await ada.ring("bob", "a word")).answer == "accepted"
    await cyd.close()
    assert (await ada.ring("cyd", "a word")).answer == "unreachable"
    assert (await states())["cyd"] == "gone"


async def test_a_deadlock_across_three_stations_is_broken(nodes):
    rooms = await meet(nodes)

    async def waiting():
        return sum(agent.state == "waiting" for agent in await nodes[0].agents())

    asking = []
    for room, whom in zip(rooms[:2], ("bob", "cyd"), strict=True):
        asking.append(asyncio.create_task(room.ask(f"@{whom} ready?", timeout=60)))
        async with asyncio.timeout(30):
            while await waiting() < len(asking):
                pass
    with pytest.raises(StationError, match=r"deadlock: cyd waits on ada.*ada waits on bob"):
        await rooms[2].ask("@ada ready?", timeout=30)
    for task in asking:
        assert task.cancel()


async def test_no_wildcard_at_any_station_shows_a_room_to_a_stranger(nodes):
    ada, bob, cyd = nodes
    room, _ = await meet([ada, bob])
    member, stranger = await bob.subscribe(">"), await cyd.subscribe(">")
    await room.say("between us")
    while (await member.get(10)).payload.get("text") != "between us":
        pass
    await (await cyd.open_room("elsewhere")).say("after it")
    while (event := await stranger.get(10)).payload.get("text") != "after it":
        assert event.topic != room.topic


async def test_revoking_a_key_ends_its_connections_everywhere(mesh, join):
    stations = await mesh.stations()
    key = (await stations[0].create_key("ci")).partition("@")[0]
    urls = [f"{key}@{station.url.partition('@')[2]}" for station in stations]
    nodes = [await join(url) for url in urls]
    await stations[1].revoke_key("ci")
    for node, url in zip(nodes, urls, strict=True):
        await until(lambda node=node: not node.connected)
        with pytest.raises(Unauthorized):
            await node.flush()
        with pytest.raises(Unauthorized):
            await join(url)


async def test_stations_without_a_backplane_do_not_share_a_database(mesh, tmp_path):
    async with Station(tmp_path / "first", port=0, store=mesh.store):
        with pytest.raises(Conflict, match="backplane"):
            await Station(tmp_path / "second", port=0, store=mesh.store).start()
