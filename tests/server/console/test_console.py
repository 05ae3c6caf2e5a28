"""What the owner sees of topics and connections, and what that costs the others."""

import asyncio
import sqlite3
from contextlib import closing

import nats
import pytest

from broker import Damaged, Forbidden, NoResponders, NotFound, Station, StationError, connect
from broker.server.console import console, topics
from station_protocol.operations import console as ops
from station_protocol.operations.stats import GetStats
from tests.processes import until


@pytest.fixture
def look(station, exits):
    async def look(op):
        async with connect(station.owner_url, name="looker") as owner:
            return await owner._connection.call(op)

    return look


async def eventually(look, op, holds):
    async with asyncio.timeout(30):
        while not holds(found := await look(op)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return found


async def test_topics_are_counted_as_a_bounded_tree_only_while_somebody_looks(
    station, look, join, monkeypatch
):
    monkeypatch.setattr(topics, "TRACKED_TOPICS", 50)
    monkeypatch.setattr(topics, "IDLE_SECONDS", 3600)
    ada, bob = await join(station.url, name="ada"), await join(station.url, name="bob")
    await bob.subscribe("*.hall")
    await bob.subscribe("quiet.>")
    await ada.publish("unseen", 1)
    await ada.flush()
    await look(ops.WatchTopics("nothing"))
    for topic in ["temp.hall"] * 3 + [f"many.{n}" for n in range(3000)]:
        await ada.publish(topic, 1)
    await ada.flush()

    many, quiet, temp = await look(ops.ListTopics())
    assert (many.name, many.events, many.below, many.subscribers) == ("many", 3000, 50, [])
    assert (quiet.name, quiet.events, quiet.subscribers) == ("quiet", 0, ["bob"])
    assert (temp.events, temp.publishers, temp.subscribers) == (3, ["ada"], ["bob"])
    assert many.rate == pytest.approx(1000 * temp.rate, rel=0.1)
    monkeypatch.setattr(topics, "IDLE_SECONDS", 0.01)
    *_, rest = listed = await look(ops.ListTopics("many", 5))
    assert (len(listed), rest.name, rest.events) == (6, "many.(the rest)", 2995)
    await eventually(look, GetStats(), lambda _: station._backend.dispatcher.tap is None)


async def test_a_watch_shows_a_sample_as_text_and_is_no_subscriber(station, look, join):
    ada = await join(station.url, name="ada")
    await look(ops.WatchTopics("a.*"))
    for payload in ({"n": 2**63}, "<b>", b"\xff", {1: float("nan")}, bytes(100_000)):
        await ada.publish("a.b", payload, headers={"k": "v"})
    await ada.publish("a.b.c", "too deep")
    with pytest.raises(NoResponders):
        await ada.request("a.c", "anyone?")
    events = (await look(ops.WatchTopics("a.*"))).events
    texts = ['{"n":9223372036854775808}', '"<b>"', r"b'\xff'", "{1: nan}"]
    assert [each.text for each in events[:4]] == texts
    assert (events[0].sender, events[0].headers) == ("ada", {"k": "v"})
    assert [(each.cut, each.request) for each in events[4:]] == [(True, False), (False, True)]

    for number in range(5000):
        await ada.publish("a.b", number)
    await ada.flush()
    sample = await look(ops.WatchTopics("a.*", after=6))
    assert (sample.seen, (await look(GetStats())).subscriptions) == (5006, 0)
    assert 0 < len(sample.events) <= 100


async def test_connections_are_told_apart_and_one_can_be_ended(station, look, join):
    key = await station.create_key("plant")
    near, far = await join(station.url), await join(key, transport="quic")
    events = await far.subscribe("a.>")
    found = {each.key: each for each in await look(ops.ListConnections())}
    assert (found["plant"].transport, found["plant"].inboxes[0].pattern) == ("quic", "a.>")
    assert found["plant"].address.startswith("127.0.0.1:")
    assert [each.key for each in await look(ops.ListConnections("A.>"))] == ["plant"]

    for op in (ops.EndConnection(found["plant"].id), ops.ListConnections(), ops.ListTopics()):
        with pytest.raises(Forbidden):
            await near._connection.call(op)
    await look(ops.EndConnection(found["plant"].id))
    with pytest.raises(StationError, match="owner ended this connection"):
        await anext(events)
    with pytest.raises(NotFound):
        await look(ops.EndConnection(found["plant"].id))


async def test_a_loss_stays_listed_after_its_subscriber_has_closed(station, look, join):
    ada = await join(station.url, name="ada")
    async with connect(station.url, name="slow") as slow:
        events = await slow.subscribe("a")
        for number in range(2800):
            await ada.publish("a", number)
        await eventually(look, GetStats(), lambda _: events.dropped == 2544)
    (gone,) = (await eventually(look, GetStats(), lambda stats: stats.lost)).lost
    assert (gone.node, gone.dropped, gone.state, bool(gone.ended_at)) == ("slow", 2544, "closed", 1)
    (trouble,) = await look(ops.ListTrouble())
    assert (trouble.kind, trouble.subject) == ("subscription", gone.connection)


async def test_rates_are_kept_before_anybody_looks(monkeypatch, station, look, join):
    monkeypatch.setattr(console, "SAMPLE_SECONDS", 0.01)
    await (await join(station.url)).publish("a", 1)
    history = await eventually(look, ops.GetHistory(), lambda all: sum(r.published for r in all))
    assert sum(each.dropped for each in history) == 0


async def test_a_nats_client_is_listed_and_ended(tmp_path, exits, join):
    station = await exits.enter_async_context(Station(tmp_path, port=0, nats="127.0.0.1:0"))
    client = await nats.connect(station.nats_url, allow_reconnect=False)
    exits.push_async_callback(client.close)
    owner = (await join(station.owner_url))._connection
    (found,) = await owner.call(ops.ListConnections("nats"))
    assert found.address.startswith("127.0.0.1:")
    await owner.call(ops.EndConnection(found.id))
    await until(lambda: not client.is_connected)


async def test_damage_to_the_store_is_trouble(station, look, join, tmp_path):
    room = await (await join(station)).open_room("demo")
    seq = (await room.say("amount=100")).message.seq
    with closing(sqlite3.connect(tmp_path / "data" / "station.db")) as store, store:
        store.execute("UPDATE entries SET body = replace(body, 'amount=100', 'amount=900')")
    with pytest.raises(Damaged):
        await room.read(after_seq=seq - 1)
    (trouble,) = await look(ops.ListTrouble())
    assert trouble.kind == "station"
    assert "station verify" in trouble.problem
