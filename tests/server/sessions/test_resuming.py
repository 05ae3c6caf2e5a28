"""A session outlives its link, and what was on its way takes effect once."""

import asyncio
from itertools import count

import pytest

from broker.client.connection.login import Login
from chaos.simulation.network import Route
from tests.processes import until


async def read(subscription, events):
    return [(await subscription.get(20)).payload for _ in range(events)]


@pytest.mark.parametrize("lost", ["lose_output", "lose_input"])
async def test_publishes_take_effect_once_whether_they_or_their_credit_was_lost(world, lost):
    publisher, reader = await world.join(), await world.join()
    events = await reader.subscribe("t")
    await publisher.publish("t", 0)
    await publisher.flush()
    loss = getattr(world, lost)(publisher)
    await publisher.publish_many("t", range(1, 100))
    await until(lambda: loss.lost)
    world.cut(publisher)
    await publisher.publish("t", 100)
    await publisher.flush()
    await reader.flush()
    assert await read(events, events.pending) == list(range(101))
    assert (publisher.unconfirmed, world.station.stats().published) == (0, 101)


async def test_a_reader_gets_what_was_lost_on_the_way_and_what_came_meanwhile(world):
    publisher, reader = await world.join(), await world.join()
    events = await reader.subscribe("t")
    await publisher.publish("t", 0)
    assert await read(events, 1) == [0]
    world.lose_input(reader)
    await publisher.publish_many("t", range(1, 50))
    await publisher.flush()
    await world.take_away(reader)
    await publisher.publish_many("t", range(50, 100))
    await publisher.flush()
    assert [each.state for each in world.station.stats().inboxes] == ["away"]
    world.bring_back(reader)
    await reader.flush()
    assert await read(events, events.pending) == list(range(1, 100))
    assert (events.dropped, events.interruptions) == (0, 0)


async def test_what_is_discarded_while_a_reader_is_away_is_counted_exactly(world):
    station = await world.start(event_window=4096)
    publisher, reader = await world.join(), await world.join()
    events = await reader.subscribe("t", capacity=10)
    await world.take_away(reader)
    for number in range(100):
        await publisher.publish("t", [number, bytes(1000)])
        await publisher.flush()
    world.bring_back(reader)
    await reader.flush()
    assert (events.pending, events.dropped, events.interruptions) == (10, 90, 0)
    assert [number for number, _ in await read(events, 10)] == list(range(10))
    await until(lambda: station.stats().dropped == 90)
    assert (station.stats().routed, station.stats().delivered) == (100, 10)


async def test_a_request_is_served_once_and_answered_whichever_leg_is_lost(world):
    asker, responder = await world.join(), await world.join()
    requests = await responder.subscribe("svc")

    async def survive(loss, node):
        await until(lambda: loss.lost)
        world.cut(node)

    leaving, arriving = world.lose_output(asker), world.lose_input(responder)
    asking = asyncio.create_task(asker.request("svc", 20, timeout=60))
    await survive(leaving, asker)
    await survive(arriving, responder)
    request = await requests.get(20)
    leaving, arriving = world.lose_output(responder), world.lose_input(asker)
    await request.reply(request.payload + 1)
    await survive(leaving, responder)
    await survive(arriving, asker)
    assert await asking == 21
    await responder.flush()
    assert (requests.pending, asker.unconfirmed, responder.unconfirmed) == (0, 0, 0)


@pytest.mark.parametrize("lost", ["lose_output", "lose_input"])
async def test_subscribing_and_closing_carry_across_a_cut(world, lost):
    node = await world.join()
    old = await node.subscribe("old")
    loss = getattr(world, lost)(node)
    both = asyncio.gather(node.subscribe("new"), old.close())
    await until(lambda: loss.lost)
    world.cut(node)
    new, _ = await both
    await node.publish("new", 1)
    await node.flush()
    assert (new.pending, new.interruptions, old.interruptions) == (1, 0, 0)
    assert [each.pattern for each in world.station.stats().inboxes] == ["new"]


async def test_a_member_that_closes_without_a_link_still_gets_what_was_on_its_way(world):
    publisher, member = await world.join(), await world.join()
    jobs = await member.subscribe("t", group="g")
    world.lose_input(member)
    await publisher.publish_many("t", range(10))
    await publisher.flush()
    world.cut(member)
    await jobs.close()
    assert [event.payload async for event in jobs] == list(range(10))


@pytest.mark.parametrize("to", ["quic", "tcp", "local"])
async def test_a_session_moves_to_another_transport(world, to):
    if world.transport == "memory":
        to = "memory"  # A real link cannot run on the virtual clock.
    node = await world.join("ada")
    events = await node.subscribe("t")
    world.lose_input(node)
    await node.publish("t", "before")
    await world.take_away(node)
    await node.publish("t", "between")
    world.bring_back(node, to)
    assert await read(events, 2) == ["before", "between"]
    assert (node.transport, events.interruptions, node.unconfirmed) == (to, 0, 0)


async def test_a_room_call_that_loses_its_answer_takes_effect_once(world):
    node = await world.join("ada")
    room = await node.open_room("hall")
    loss = world.lose_input(node)
    saying = asyncio.create_task(room.say("once"))
    await until(lambda: loss.lost)
    world.cut(node)
    await saying
    entries = (await room.read(after_seq=0)).messages
    assert [each.text for each in entries if each.type == "message"] == ["once"]


@pytest.mark.parametrize("world", ["memory"], indirect=True)
async def test_a_login_that_is_lost_does_not_make_the_next_ones_stale(world, monkeypatch):
    """No link's end is heard of. Each would wait for the last until the station had given it up."""
    node, log_in, logins = await world.join(), Login.log_in, count()

    async def lose_the_first(login, *arguments):
        login.link.stalled = next(logins) == 0
        await log_in(login, *arguments)

    monkeypatch.setattr(Login, "log_in", lose_the_first)
    monkeypatch.setattr("chaos.simulation.links.MemoryLink._shut", lambda _: None)
    monkeypatch.setattr("chaos.simulation.network.Route.open", never_answering(Route.open))
    world.cut(node)
    await node.flush(19)
    assert next(logins) == 2


def never_answering(open_):
    """As on TCP, where attempts go on overlapping."""
    return lambda route, _answered: open_(route, lambda: None)
