"""Each part of a mesh fails in turn. No loss is silent, and the mesh heals by itself."""

import asyncio
from itertools import count

import psutil
import pytest

from broker import Unavailable
from broker.server.mesh.nats_client import NatsConnection
from station_protocol.limits import KIB, MIB
from station_protocol.operations.console import ListMesh
from tests.processes import until
from tests.server.mesh.reading import drained, flush, heals

BRISK = {"heartbeat_seconds": 0.5, "silence_seconds": 4}
PATIENT = {"silence_seconds": 90}
WELL = {"store": True, "backplane": True}


async def test_clients_spread_over_the_stations(mesh, join):
    stations = await mesh.stations()
    for _ in range(200):
        await join(mesh.url(*stations))
        if all(station.stats().connections for station in stations):
            return
    pytest.fail("a station got none of 200 clients")


@pytest.mark.long
async def test_killing_a_station_under_load_loses_and_doubles_nothing(mesh, join):
    doomed = await mesh.process(heartbeat_seconds=0.5)
    others = await mesh.stations(2)
    url = mesh.url(doomed, *others)
    for station in others:  # So that all these clients begin at the doomed one.
        station._state().server.quic.accepting = False
    writers = [await join(url, name, transport="quic") for name in ("ada", "bob", "cyd")]
    asker = await join(url, "dee", transport="quic")
    assert not any(station.stats().connections for station in others)
    for station in others:
        station._state().server.quic.accepting = True
    bystander = await join(others[0], "eve")
    news = await bystander.subscribe("news")
    moved = await asker.subscribe("news")

    questions = await asker.open_room("questions")
    asking = asyncio.create_task(questions.say("Anyone?", wait_reply_seconds=60))
    acknowledged, stop = {node.name: [] for node in writers}, asyncio.Event()

    async def write(node):
        room = await node.open_room("load")
        for number in count():
            sent = await room.say(f"{node.name} {number}")
            acknowledged[node.name].append((sent.message.seq, sent.message.text))
            if stop.is_set():
                return

    writing = asyncio.gather(*map(write, writers))
    await until(lambda: min(map(len, acknowledged.values())) >= 10)
    await doomed.kill()
    target = max(map(len, acknowledged.values())) + 10
    await until(lambda: min(map(len, acknowledged.values())) >= target, timeout=20)
    stop.set()
    await writing

    await bystander.room("questions").say("Here.")
    assert (await asyncio.wait_for(asking, 20)).reply.text == "Here."
    log, room = [], await bystander.open_room("load")
    while (page := await room.read(limit=200)).messages:
        log += [(each.seq, each.text) for each in page.messages if each.kind == "remark_made"]
    assert log == sorted(each for own in acknowledged.values() for each in own)
    await until(lambda: news.interruptions and moved.interruptions)
    await heals(bystander, moved)
    mesh_now = await (await join(others[0].owner_url))._connection.call(ListMesh())
    assert [each.state for each in mesh_now] == ["lost", "up"]


async def test_with_nats_down_local_topics_and_rooms_go_on(mesh, join):
    nats = mesh.own_nats()
    stations = await mesh.stations(2)
    ada, bob = await join(stations[0], "ada"), await join(stations[1], "bob")
    guest = await join(await stations[1].create_key("guest"))
    near, far = await ada.subscribe("news"), await bob.subscribe("news")
    rooms = [await node.open_room("demo") for node in (ada, bob)]
    entries = await bob.subscribe("agents.room.demo")

    nats.kill()
    await mesh.until_health(stations, store=True, backplane=False)
    await until(lambda: near.interruptions and far.interruptions)
    late = await bob.subscribe("late")
    assert late.interruptions == 1
    await ada.publish("news", "local")
    await flush(ada, bob)
    assert (await drained(near), await drained(far)) == (["local"], [])
    asking = asyncio.create_task(rooms[0].say("Still there?", wait_reply_seconds=30))
    while (await entries.get(10)).payload["text"] != "Still there?":
        pass
    await rooms[1].say("Yes.")
    assert (await asking).reply.text == "Yes."
    await stations[0].revoke_key("guest")
    await until(lambda: not guest.connected)
    stations.append(await mesh.station())
    cyd = await join(stations[2], "cyd")

    nats.start()
    await mesh.until_health(stations, **WELL)
    for publisher in (ada, cyd):
        await heals(publisher, far)
        await heals(publisher, late)
    assert entries.interruptions == 0


@pytest.mark.parametrize("cause", ["no NATS", "another NATS"])
@pytest.mark.parametrize("stops", [False, True], ids=["runs on", "stops"])
async def test_events_of_a_station_that_never_joins_show_as_an_interruption(
    mesh, join, caplog, cause, stops
):
    bob = await join(await mesh.station())
    early = await bob.subscribe("news")
    nats = mesh.own_nats()
    if cause == "no NATS":
        nats.kill()
    apart = await mesh.station(**(PATIENT if stops else BRISK))
    ada = await join(apart)

    async def is_told(subscription):
        await ada.publish("news", "missed")
        await ada.flush()
        if stops:
            await apart.close()
        await until(lambda: subscription.interruptions, 10)

    await is_told(early)
    if not stops:
        await is_told(await bob.subscribe("news"))
    assert (early.interruptions, early.pending) == (1, 0)
    assert caplog.text.count("cannot be reached through NATS") == 1


async def test_a_frozen_nats_is_given_up_and_its_sockets_closed(mesh, join):
    nats = mesh.own_nats()
    stations = await mesh.stations(2, publish_window=16 * MIB, **BRISK)
    ada, bob = [await join(station) for station in stations]
    subscription = await bob.subscribe("news")

    def sockets():
        every = psutil.Process().net_connections("tcp")
        return {each.laddr for each in every if each.raddr and each.raddr.port == nats.port}

    before = sockets()
    assert len(before) == 2
    nats.freeze()
    for _ in range(12):
        await ada.publish("news", bytes(MIB))
    await ada.flush()
    await until(lambda: subscription.interruptions and not sockets() & before)
    await mesh.until_health(stations, store=True, backplane=False)
    nats.thaw()
    await heals(ada, subscription)


async def test_with_postgres_down_topics_go_on_and_sends_fail_clearly(mesh, postgres, join):
    stations = await mesh.stations()
    ada, bob = await join(stations[0], "ada"), await join(stations[1], "bob")
    rooms = [await node.open_room("demo") for node in (ada, bob)]
    await rooms[0].say("before")
    await asyncio.to_thread(postgres.stop)
    try:
        await mesh.until_health(stations, store=False, backplane=True)
        subscription = await bob.subscribe("news")
        await ada.publish("news", "flowing")
        assert (await subscription.get(10)).payload == "flowing"
        with pytest.raises(Unavailable, match="PostgreSQL"):
            await rooms[0].say("refused")
    finally:
        await asyncio.to_thread(postgres.start)
    await mesh.until_health(stations, **WELL)
    await rooms[0].say("after")
    page = await rooms[1].read()
    assert [each.text for each in page.messages if each.type == "message"][-2:] == [
        "before",
        "after",
    ]
    assert subscription.interruptions == 0


@pytest.mark.parametrize("followed", [True, False], ids=["gap", "tail"])
async def test_one_lost_packet_shows(mesh, join, monkeypatch, followed):
    ada, bob = [await join(station) for station in await mesh.stations(2, **BRISK)]
    subscription = await bob.subscribe("news")
    send, lost = NatsConnection.send, asyncio.Event()

    async def lossy(connection, to, data):
        if b"doomed" in data:
            lost.set()
        else:
            await send(connection, to, data)

    monkeypatch.setattr(NatsConnection, "send", lossy)
    await ada.publish("news", "doomed")
    await lost.wait()
    if followed:
        await flush(ada, bob)
        assert subscription.interruptions
    await until(lambda: subscription.interruptions)
    await heals(ada, subscription)


async def test_a_slow_consumer_that_nats_cuts_off_shows_it(mesh, join):
    nats = mesh.own_nats("max_payload: 64KB\nmax_pending: 128KB")
    fast = await mesh.station(publish_window=32 * MIB, **PATIENT)
    slow = await mesh.process(**PATIENT)
    ada, bob = await join(fast), await join(slow)
    subscription = await bob.subscribe("news")
    slow.freeze()
    for _ in range(16):
        await ada.publish("news", bytes(MIB))
    await until(lambda: "Slow Consumer" in (nats.directory / "log").read_text())
    slow.thaw()
    await until(lambda: subscription.interruptions)
    await heals(ada, subscription)


async def test_a_slow_station_slows_a_publisher_and_past_the_bound_drops_are_counted(mesh, join):
    slow = await mesh.process(**PATIENT)
    near = await mesh.station(publish_window=64 * KIB, inbox_bytes=512 * KIB, **PATIENT)
    bob, ada = await join(slow), await join(near)
    crowd = [await join(near, f"crowd{letter}") for letter in "abc"]
    subscription = await bob.subscribe("news", capacity=1000)

    async def publish(node, events, size):
        for _ in range(events):
            await node.publish("news", bytes(size))
            await asyncio.sleep(0)  # A frame for each, as one run may be larger than the window.
        await node.flush()

    slow.freeze()
    publishing = asyncio.create_task(publish(ada, 100, 16 * KIB))
    await until(lambda: near.stats().published)
    await crowd[0].publish("unrelated", "not held up")
    await crowd[0].flush()
    assert near.stats().published < 16
    slow.thaw()
    await publishing
    await bob.flush()
    assert (len(await drained(subscription)), subscription.dropped) == (100, 0)

    slow.freeze()
    publishing = asyncio.gather(*(publish(node, 1, 300 * KIB) for node in crowd))
    await until(lambda: near.stats().published == 104)
    slow.thaw()
    await publishing
    await bob.flush()
    assert (subscription.pending, subscription.dropped, subscription.interruptions) == (1, 2, 0)


@pytest.mark.long
async def test_a_frozen_station_is_given_up_and_taken_back(mesh, join):
    frozen = await mesh.process()
    ada, bob = await join(await mesh.station(**BRISK)), await join(frozen)
    far = await bob.subscribe("far")
    frozen.freeze()
    near = await ada.subscribe("near")
    assert near.interruptions == 1
    await ada.publish("far", "missed")
    await ada.flush()
    frozen.thaw()
    await until(lambda: far.interruptions)
    await heals(ada, far)
    await heals(bob, near)


@pytest.mark.long
async def test_what_a_frozen_station_held_never_follows_its_publishers_later_events(mesh, join):
    frozen, other = await mesh.process(**PATIENT), await mesh.station(**PATIENT)
    subscription = await (await join(other)).subscribe("t")
    other._state().server.quic.accepting = False
    publisher = await join(mesh.url(frozen, other), transport="quic")
    other._state().server.quic.accepting = True
    frozen.freeze()
    await until(lambda: psutil.Process(frozen.process.pid).status() == psutil.STATUS_STOPPED)
    await publisher.publish("t", "earlier")
    session = publisher._connection.session
    await until(lambda: session.replay.written and not session.link.backlog())
    session.link.close()
    await publisher.publish("t", "later")
    assert (await subscription.get(30)).payload == "later"
    frozen.thaw()
    await until(lambda: subscription.dropped or subscription.pending, 10)
    assert (subscription.pending, subscription.dropped, publisher.unconfirmed) == (0, 1, 1)
