"""Bounds for each key, on a session. `test_rights.py` tries the other doors."""

import asyncio

import pytest
from msgpack import packb

from broker import RemoteError, connect
from broker.server.access.meters import Rate, stored_bytes
from broker.server.queues import tickets
from broker.server.streams.context import Moment
from station_protocol.errors import (
    Forbidden,
    InvalidRequest,
    NotFound,
    TooLarge,
    TooMany,
    Unauthorized,
    Unconfirmed,
)
from station_protocol.grants import Bounds
from station_protocol.operations.messages import Say
from station_protocol.operations.streams import Append, Batch
from station_protocol.urls import parse_url
from tests.processes import until
from tests.server.mesh.conftest import mesh, mesh_database, nats  # noqa: F401


@pytest.fixture
def clock(station):
    """The seconds by which rates refill, which pass only when a test says so."""
    now = [0.0]
    station._backend.meters.now = lambda: now[0]
    return now


def test_a_rate_holds_one_seconds_worth():
    now = [0.0]
    rate = Rate(10, "events", lambda: now[0])
    assert [rate.take_up_to(7), rate.take_up_to(7), rate.take_up_to(1)] == [7, 3, 0]
    now[0] += 0.5
    assert rate.take_up_to(100) == 5
    now[0] += 60
    with pytest.raises(TooMany, match="11 at once can never pass"):
        rate.take(11)
    assert rate.take_up_to(100) == 10


async def test_events_past_the_bound_are_refused_and_counted(station, join, clock):
    url = await station.create_key("sensor", max_events=10)
    one, two, reader = await join(url), await join(url), await join(station)
    sub = await reader.subscribe("t")
    await one.publish_many("t", range(25))
    with pytest.raises(Unconfirmed, match=r"10 events a second \(--max-events\)") as refusal:
        await one.flush()
    assert refusal.value.count == 15
    await two.open_stream("s", ["s.>"])
    for call in (two.request("t", 1, timeout=30), two.stream("s").append("s.a", 1)):
        with pytest.raises(TooMany, match="--max-events") as refusal:
            await call
        assert refusal.value.details == {"bound": "events_per_second", "limit": 10}
    clock[0] += 1
    await two.publish("t", "later")
    assert [(await sub.get(30)).payload for _ in range(11)] == [*range(10), "later"]


async def test_sends_past_the_bound_are_refused_but_not_a_repeat(station, join, clock):
    node = await join(await station.create_key("bot", max_sends=2))
    room = await node.open_room("ops")
    sends = [room.say(text) for text in "abc"]
    first, _, third = await asyncio.gather(*sends, return_exceptions=True)
    assert isinstance(third, TooMany) and "--max-sends" in third.message
    repeat = Say("ops", "a", message_id=first.message.message_id)
    assert (await node._connection.call(repeat)).duplicate
    clock[0] += 1
    await room.say("d")
    page = await room.read(after_seq=0)
    said = [each.text for each in page.messages if each.type == "message"]
    assert said == ["a", "b", "d"]


async def test_a_larger_append_under_a_refused_ones_number_is_no_repeat(station, join, clock):
    node = await join(await station.create_key("sensor", max_events=10))
    one, many = (Append("s", [Batch("s.a", packb([0] * n))], "0" * 32, 1) for n in (1, 100))
    with pytest.raises(NotFound):
        await node._connection.call(one)
    await node.open_stream("s")
    with pytest.raises(TooMany, match="--max-events"):
        await node._connection.call(many)


async def test_stored_bytes_count_all_three_kinds_and_come_back(station, join, clock):
    url = await station.create_key("bot", max_stored=100_000)
    node, other = await join(url, "ada"), await join(station)
    room, stream = await node.open_room("ops"), await node.open_stream("s", ["s.>"])
    await other.put(b"o" * 200_000)
    await node.put(b"a" * 40_000)
    await stream.append("s.a", b"r" * 40_000)
    await room.say("m" * 15_000)
    for write in (node.put, lambda data: stream.append("s.a", data), room.say):
        with pytest.raises(TooLarge, match=r"100000 stored bytes \(--max-stored\)"):
            await write("x" * 6000 if write == room.say else b"x" * 6000)
    await stream.purge()
    await node.put(b"b" * 30_000)


async def test_connections_past_the_bound_are_refused_until_one_closes(station, join):
    url = await station.create_key("fleet", max_connections=2)
    first = await join(url)
    async with connect(url, name="second"):
        with pytest.raises(TooMany, match=r"2 connections \(--max-connections\)"):
            await join(url)
        await join(station)
        first._connection.session.link.close()
        await first.rooms()
    await join(url)


async def test_a_worker_is_one_connection_and_no_node_has_many_links(station, join):
    url = await station.create_key("worker", max_connections=1)
    node = await join(url)
    jobs = await node.open_stream("jobs")
    await jobs.append("jobs.a", 1)
    assert (await jobs.consume("workers").get(30)).payload == 1
    with pytest.raises(TooMany, match="--max-connections"):
        await join(url)
    third = await node._connection.sibling()
    try:
        with pytest.raises(TooMany, match="--max-connections"):
            await node._connection.sibling()
    finally:
        await third.close()


async def test_bounds_change_under_open_connections(station, join, clock):
    url = await station.create_key("sensor")
    node = await join(url)
    await station.set_key_bounds("sensor", max_events=10)
    assert await station.set_key_bounds("sensor", max_connections=1) == Bounds(1, 10)
    with pytest.raises(TooMany, match="--max-connections"):
        await join(url)
    await node.publish_many("t", range(25))
    with pytest.raises(Unconfirmed, match=r"^15 published.*--max-events"):
        await node.flush()
    assert await station.set_key_bounds("sensor", max_events=0) == Bounds(1)
    (session := node._connection.session).link.close()
    assert await node._connection.ready() is session, "it is resumed"
    await node.publish_many("t", range(25))
    await node.flush()
    assert (await station.list_keys())[-1].bounds == Bounds(1)
    assert (await station.audit())[-1].detail == "connections 1"
    with pytest.raises(Forbidden, match="cannot have bounds"):
        await station.set_key_bounds("owner", max_connections=1)


async def test_another_station_hears_of_new_bounds_or_reads_them_after_an_outage(mesh):  # noqa: F811
    here, there = await mesh.stations(2)
    secret, backend = parse_url(await here.create_key("sensor")).key, there._backend
    meter = backend.meters.of(await backend.access.admit(secret))
    await here.set_key_bounds("sensor", max_events=10)
    await until(lambda: meter)
    meter.set_bounds(Bounds())
    backend.store._tell_others_news(None, None)
    await until(lambda: meter)


async def test_an_expiry_ends_the_connection_by_itself(station, join):
    node = await join(await station.create_key("guest"))
    await station.rotate_key("guest", expires_in=0.05)
    await until(lambda: node._connection.error is not None)
    assert isinstance(node._connection.error, Unauthorized)
    assert "expired" in node._connection.error.message


@pytest.mark.parametrize("bound", [0, -1, 1.5, "many"])
async def test_a_bound_is_a_whole_number_above_zero(station, bound):
    with pytest.raises(InvalidRequest, match="events_per_second"):
        await station.create_key("k", max_events=bound)


async def test_results_and_dead_letters_count_as_stored(station, join):
    queue = await (await join(station)).open_queue("q")
    node, runs = await join(await station.create_key("worker", max_stored=2500)), []

    async def answer(job):
        runs.append(job.seq)
        return b"x" * job.payload if job.payload else None

    async def result(size):
        return await (await queue.submit("q.a", size)).result(30)

    async with await node.queue("q").work(answer):
        assert await result(1000) == await result(1000) == b"x" * 1000
        with pytest.raises(RemoteError, match=r"not kept.*--max-stored"):
            await result(1000)
        assert await result(0) is None
    assert runs == [1, 2, 3, 4]

    store = station._backend.store
    await store.streams.write("q", lambda tx: tickets.tidy(Moment(tx, 0, 0), "q", 4))
    assert not await store.streams.read(lambda tx: tx.all("SELECT 1 FROM stream_runs"))
    assert await stored_bytes(store, "local") > 0
