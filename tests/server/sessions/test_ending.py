"""When a session cannot be resumed, and who may resume one."""

import asyncio

import pytest

from broker import NoResponders, Unauthorized, Unconfirmed, Unreachable
from tests.processes import until


async def test_a_session_whose_time_runs_out_is_an_interruption_and_a_count(world):
    station = await world.start(short={"resume_seconds": 0.3})
    node, responder = await world.join(), await world.join()
    events = await node.subscribe("t")
    await responder.subscribe("svc")
    await responder.publish("t", "read late")
    await until(lambda: events.pending)
    world.lose_output(node)
    await node.publish_many("t", range(5))
    asking = asyncio.create_task(node.request("svc", timeout=1000))
    await asyncio.sleep(0)
    await world.take_away(node)
    await node.publish("t", "buffered")
    if world.transport == "memory":
        await asyncio.sleep(119)
        assert (station.stats().held_sessions, events.interruptions) == (1, 0)
    with pytest.raises(Unreachable, match="may or may not have been served"):
        await asking
    await until(lambda: not station.stats().held_sessions)
    assert station.stats().subscriptions == 1
    world.bring_back(node)
    with pytest.raises(Unconfirmed, match="5 published events"):
        await node.flush()
    await node.flush()
    assert [each.payload for each in await events.get_many()] == ["read late", "buffered"]
    assert (events.interruptions, node.unconfirmed) == (1, 5)


async def test_a_restarted_station_begins_a_new_session(world):
    node = await world.join()
    events = await node.subscribe("t")
    await world.start()
    await node.publish("t", "after")
    assert (await events.get(20)).payload == "after"
    assert (events.interruptions, node.unconfirmed) == (1, 0)


async def test_a_revoked_key_resumes_nothing(world):
    station = await world.start()
    node, reader = await world.join(url=await station.create_key("guest")), await world.join()
    events, own = await reader.subscribe("t"), await node.subscribe("u")
    world.lose_output(node)
    await node.publish("t", "too late")
    await world.take_away(node)
    await station.revoke_key("guest")
    await until(lambda: not station.stats().held_sessions)
    world.bring_back(node)
    with pytest.raises(Unauthorized, match="revoked"):
        await own.get(20)
    await reader.flush()
    assert (events.pending, node.unconfirmed) == (0, 1)


@pytest.mark.parametrize("other", ["key", "identity", "no identity"])
async def test_a_token_is_useless_with_another_key_or_identity(world, other):
    station = await world.start()
    owner = await world.join(None if other == "key" else "ada")
    events = await owner.subscribe("t")
    url = await station.create_key("guest") if other == "key" else None
    stranger = await world.join("bob" if other == "identity" else None, url)
    await owner.publish("t", "the owner's")
    await owner.flush()
    dialler, token = stranger._connection.dialler, owner._connection.welcome.session
    login = await dialler.log_in(token, 10)
    login.link.close()
    assert (login.welcome.offset, login.early) == (None, [])
    assert login.welcome.session != token
    await owner.flush()
    assert (events.pending, events.interruptions) == (1, 0)


async def test_held_sessions_are_bounded_and_the_oldest_goes_first(world):
    station = await world.start(connections=2)
    nodes = []
    for _ in range(3):
        nodes.append((node := await world.join(), await node.subscribe("t")))
        await world.take_away(node)
    assert (station.stats().held_sessions, station.stats().subscriptions) == (2, 2)
    for node, _ in nodes[:2]:
        world.bring_back(node)
        await node.flush()
    assert [events.interruptions for _, events in nodes[:2]] == [1, 0]


async def test_a_clean_close_holds_nothing_even_just_after_a_cut(world):
    station = await world.start()
    for is_cut in (False, True):
        node = await world.join()
        await node.subscribe("t")
        if is_cut:
            world.cut(node)
        await node.publish("t", 1)
        await node.close()
        await until(lambda: not station.stats().connections)
        assert (station.stats().held_sessions, station.stats().subscriptions) == (0, 0)
    assert (station.stats().published, station.stats().lost) == (2, [])


async def test_presence_shows_a_silent_crash_while_its_session_is_still_held(world):
    station = await world.start(short={"heartbeat_seconds": 0.1, "silence_seconds": 0.5})
    ada, bob = await world.join("ada"), await world.join("bob")
    world.transports[ada._connection] = None
    link = ada._connection.latest.link
    link.send_now = link.send_later = lambda *_, **__: None
    await asyncio.sleep(world.limits.silence_seconds + 0.1)
    if world.transport != "memory":
        await until(lambda: station.stats().held_sessions and not ada.connected)
    states = {each.name: each.state for each in await bob.agents()}
    assert states == {"ada": "gone", "bob": "online"}
    world.bring_back(ada)
    assert {each.state for each in await ada.agents()} == {"online"}


async def test_an_asker_is_told_when_its_responder_does_not_come_back(world, monkeypatch):
    monkeypatch.setattr("broker.server.sessions.session.REDIAL_SECONDS", 0.05)
    asker, responder = await world.join(), await world.join()
    requests = await responder.subscribe("svc")
    asking = asyncio.create_task(asker.request("svc", timeout=60))
    await requests.get(20)
    await world.take_away(responder)
    with pytest.raises(NoResponders, match="went away"):
        await asking


async def test_held_sessions_keep_at_most_half_the_memory_and_the_fullest_goes_first(world):
    station = await world.start(payload_bytes=100_000, memory_bytes=400_000)
    publisher, sizes, readers = await world.join(), (80_000, 100_000, 70_000), []
    for number in range(3):
        readers.append((node := await world.join(), await node.subscribe(f"t{number}")))
        await world.take_away(node)
    for number, size in enumerate(sizes):
        await publisher.publish(f"t{number}", bytes(size))
    await until(lambda: station.stats().held_sessions == 2)
    for node, _ in readers:
        world.bring_back(node)
        await node.flush()
    assert [(each.pending, each.interruptions) for _, each in readers] == [(1, 0), (0, 1), (1, 0)]
