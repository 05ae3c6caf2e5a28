"""Connecting, losing the link, and coming back."""

import asyncio
import logging
import socket

import psutil
import pytest

from broker import (
    Conflict,
    InvalidRequest,
    Limits,
    Station,
    TooMany,
    Unauthorized,
    Unconfirmed,
    Unreachable,
    connect,
)
from broker.client.connection.outbox import BACKLOG_BYTES
from broker.transport.link import LinkLost
from station_protocol.frames import Ping
from station_protocol.operations.stats import GetStats
from station_protocol.urls import parse_url
from tests.processes import StationProcess, until

QUICK = {"heartbeat_seconds": 0.2, "silence_seconds": 1.5}
MIB = 1 << 20

READER = """
import asyncio, json, sys
from broker import connect

async def main(url):
    async with connect(url) as node:
        subscription, numbers = await node.subscribe("t"), []
        print("subscribed")
        async def read():
            async for event in subscription:
                numbers.append(int.from_bytes(event.payload[:4]))
        reading = asyncio.create_task(read())
        await asyncio.to_thread(input)
        await node.flush()
        await subscription.close()
        await reading
        print(json.dumps({
            "received": len(numbers), "ordered": numbers == sorted(set(numbers)),
            "dropped": subscription.dropped, "interruptions": subscription.interruptions,
        }))

asyncio.run(main(sys.argv[1]))
"""


@pytest.fixture
async def quick(tmp_path, exits):
    return await exits.enter_async_context(StationProcess(tmp_path / "quick", QUICK))


def vanish(node):
    """Cut the node's link as a dead network would: the station hears nothing more of it."""
    link = node._connection.session.link
    link._udp.send = lambda *_: None
    link.close()


async def test_with_no_url_a_client_finds_the_station_of_this_machine(home, monkeypatch):
    with pytest.raises(Unreachable, match="station serve"):
        await connect()
    async with Station(home / "data", port=0) as station:
        async with connect() as node:
            assert (node.name, len(node.id)) == ("local", 64)
        monkeypatch.setenv("STATION_URL", await station.create_key("ci"))
        monkeypatch.setenv("STATION_NAME", "ada")
        async with connect() as first, connect() as second:
            assert (first.name, first.id) == ("ada", second.id)
        assert [(each.author.name, each.key) for each in await station.list_names()] == [
            ("ada", "ci")
        ]


async def test_a_name_belongs_to_the_identity_that_first_used_it(station, tmp_path, monkeypatch):
    await (await connect(station.url, name="ada")).close()
    monkeypatch.setenv("STATION_HOME", str(tmp_path / "another machine"))
    with pytest.raises(Conflict, match="ada"):
        await connect(station.url, name="ada")
    await station.release_name("ada")
    await (await connect(station.url, name="ada")).close()


async def test_a_wrong_key_is_refused_without_being_repeated(station):
    key = parse_url(station.url).key
    wrong = key[:-4] + "AAAA"
    with pytest.raises(Unauthorized, match="key") as refusal:
        await connect(station.url.replace(key, wrong))
    assert wrong not in str(refusal.value)


async def test_revoking_a_key_ends_its_node_at_once(station, join):
    url = await station.create_key("guest")
    node = await join(url)
    reading = asyncio.create_task((await node.subscribe("t")).get())
    await station.revoke_key("guest")
    for work in (reading, node.publish("t", 1), connect(url)):
        with pytest.raises(Unauthorized, match="revoked"):
            await asyncio.wait_for(work, 10)


async def test_a_port_in_use_and_a_directory_in_use_are_refused(station, tmp_path):
    with pytest.raises(Conflict, match=f"UDP port 127.0.0.1:{station.address[1]} is in use"):
        await Station(tmp_path / "other", port=station.address[1]).start()
    with pytest.raises(Conflict, match="another station is already using"):
        await Station(tmp_path / "data", port=0).start()
    async with Station(tmp_path / "other", port=0) as second:
        assert second.url != station.url


async def test_an_unknown_engine_is_refused(station):
    with pytest.raises(InvalidRequest, match="auto, aioquic or qh3"):
        await connect(station.url, engine="quiche")


async def test_the_limit_on_connections_is_named(tmp_path, join):
    async with Station(tmp_path / "one", port=0, limits=Limits(connections=1)) as station:
        await join(station)
        with pytest.raises(TooMany, match="limit of 1 connections"):
            await connect(station.url)


async def test_failed_and_cancelled_connects_leak_nothing(tmp_path):
    async with Station(tmp_path / "data", port=0) as station:
        url, port = station.url, station.address[1]
    me = psutil.Process()
    before = len(me.net_connections("udp")), len(asyncio.all_tasks())
    with pytest.raises(Unreachable, match="nothing is listening"):
        await connect(url)
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", port))
        with pytest.raises(Unreachable, match=r"within 0.1 s \(no answer\)"):
            await connect(url, timeout=0.1)
    async with Station(tmp_path / "data", port=port):
        for turns in range(0, 60, 3):
            connecting = asyncio.create_task(connect(url, name="ada"))
            for _ in range(turns):
                await asyncio.sleep(0)
            connecting.cancel()
            await asyncio.wait([connecting])
            if not connecting.cancelled():
                await connecting.result().close()
        async with connect(url) as node:
            await node.flush()
    assert (len(me.net_connections("udp")), len(asyncio.all_tasks())) == before


async def test_a_dead_address_in_the_url_does_not_stop_a_client(station, join):
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        url = station.url.replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        assert all(node.connected for node in await asyncio.gather(*map(join, [url] * 8)))


async def test_after_a_kill_only_the_subscriptions_still_open_come_back(process, join):
    node = await join(process)
    kept, closed = await node.subscribe("a"), await node.subscribe("b")
    session = node._connection.session
    await process.kill()
    session.send(Ping())
    await until(lambda: not node.connected)
    await closed.close()
    await node.publish("a", "buffered")
    await process.start()
    assert (await kept.get(20)).payload == "buffered"
    assert (kept.interruptions, node.unconfirmed) == (1, 0)
    owner = await join(process.owner_url)
    assert [inbox.pattern for inbox in (await owner._call(GetStats())).inboxes] == ["a"]


async def test_a_restarted_station_tells_a_client_that_it_has_forgotten_it(process, join):
    node = await join(process)
    subscription = await node.subscribe("t")
    link, reasons = node._connection.session.link, []
    link._udp.on_refused = lambda: None
    close = link.close
    link.close = lambda reason="": (reasons.append(reason), close(reason))
    await process.restart()
    await node.flush()
    assert "no longer knows" in reasons[0]
    assert subscription.interruptions == 1


async def test_on_sigterm_clients_are_told_and_nothing_is_in_doubt(process, join):
    node = await join(process)
    subscription, session = await node.subscribe("t"), node._connection.session
    await node.publish("t", 1)
    await subscription.get(5)
    assert await process.terminate() == 0
    assert session.error.message == "the station is stopping"
    assert (node.unconfirmed, subscription.interruptions) == (0, 1)


async def test_a_new_link_takes_the_place_of_one_that_the_station_thinks_alive(station, join):
    node = await join(station, "ada")
    subscription = await node.subscribe("t")
    vanish(node)
    await node.publish("t", "still")
    assert (await subscription.get(5)).payload == "still"
    assert (station.stats().connections, subscription.interruptions) == (1, 0)
    assert [(each.name, each.state) for each in await node.agents()] == [("ada", "online")]


async def test_events_sent_to_a_station_that_then_dies_are_counted_and_not_sent_again(quick, join):
    node = await join(quick)
    subscription = await node.subscribe("t")
    await node.publish("u", "confirmed")
    await node.flush()
    quick.freeze()
    for number in range(5):
        await node.publish("t", number)
    await until(lambda: not node.connected)
    assert (node.unconfirmed, subscription.interruptions) == (0, 0)
    await quick.restart()
    with pytest.raises(Unconfirmed, match="5 published events") as doubt:
        await node.flush()
    assert doubt.value.count == node.unconfirmed == 5
    await node.flush()
    assert (subscription.pending, subscription.interruptions) == (0, 1)


async def test_while_the_link_is_down_publish_buffers_and_then_waits(process, join, caplog):
    node = await join(process, timeout=1)
    await process.terminate()
    taken = 0
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.5):
            while True:
                await node.publish("t", bytes(MIB))
                taken += 1
    assert taken == BACKLOG_BYTES // MIB
    with caplog.at_level(logging.WARNING):
        await node.close()
    assert node.unconfirmed == taken
    assert f"{taken} unconfirmed events" in caplog.text


async def test_a_burst_to_a_reader_in_another_process_loses_none(process, join, child):
    reader, node = await child(READER, process.url), await join(process)
    await reader.line()
    for number in range(10_000):
        await node.publish("t", number.to_bytes(4).ljust(128))
    await node.flush()
    reader.tell()
    assert await reader.json() == {
        "received": 10_000,
        "ordered": True,
        "dropped": 0,
        "interruptions": 0,
    }


@pytest.mark.parametrize("size", [16_000, 1_000_000])
@pytest.mark.long
async def test_a_frozen_subscriber_neither_grows_the_station_nor_hurts_others(
    tmp_path, exits, join, child, size
):
    patient = StationProcess(tmp_path / "patient", {"silence_seconds": 100})
    process = await exits.enter_async_context(patient)
    frozen, node = await child(READER, process.url), await join(process)
    await frozen.line()
    prompt = await node.subscribe("t")
    before = peak = process.memory()
    frozen.freeze()
    step = 2_000_000 // size
    for start in range(0, 250 * step, step):
        for number in range(start, start + step):
            await node.publish("t", number.to_bytes(4).ljust(size))
        for number in range(start, start + step):
            assert int.from_bytes((await prompt.get(30)).payload[:4]) == number
        peak = max(peak, process.memory())
    assert peak - before < 100 * MIB
    frozen.thaw()
    frozen.tell()
    report = await frozen.json()
    assert report["received"] + report["dropped"] == 250 * step
    assert report["dropped"] > 0
    assert (report["ordered"], report["interruptions"], prompt.dropped) == (True, 0, 0)


async def test_a_session_lost_before_subscribe_returns_is_an_interruption(station, join):
    node, publisher = await join(station), await join(station)
    session = node._connection.session
    session._handle = lambda _: None  # So events come, and the answer does not.
    subscribing = asyncio.create_task(node.subscribe("t"))
    await until(lambda: station.stats().subscriptions)
    await publisher.publish("t", "before the gap")
    await until(lambda: node._connection.subscriptions.open[1].events)
    session.end(LinkLost("for the test"))
    subscription = await subscribing
    assert (subscription.pending, subscription.interruptions) == (1, 1)


async def test_many_nodes_of_one_program_take_turns_to_come_back(station, join, monkeypatch):
    monkeypatch.setattr("broker.transport.dialer.REDIALS_AT_ONCE", 2)
    nodes, strangers = [await join(station, transport="tcp") for _ in range(8)], []
    for node in nodes:
        node._connection.latest.link.close()
    while not all(node.connected for node in nodes):
        strangers.append(len(station._running.server.sessions.pending_logins))
        await asyncio.sleep(0)
    assert 0 < max(strangers) <= 2


async def test_a_session_lost_while_subscriptions_come_back_is_an_interruption_too(station, join):
    node = await join(station)
    subscription, connection = await node.subscribe("t"), node._connection
    register = connection.subscriptions._register

    def register_and_lose_the_session(session, each):
        connection.subscriptions._register = register
        answer = register(session, each)
        answer.add_done_callback(lambda _: connection.latest.end(LinkLost("again")))
        return answer

    connection.subscriptions._register = register_and_lose_the_session
    connection.session.end(LinkLost("for the test"))
    await node.flush()
    assert subscription.interruptions == 2


async def test_a_flush_outwaits_an_outage_until_its_own_time_out(station, join, monkeypatch):
    node = await join(station)
    await station.close()
    await until(lambda: not node.connected)
    monkeypatch.setattr("broker.client.topics.topics.PATIENCE_SECONDS", 0.01)
    with pytest.raises(Unreachable):
        await node.flush()
    with pytest.raises(TimeoutError, match="flush"):
        await node.flush(0.2)


async def test_an_embedded_station_refuses_bad_arguments_as_its_doors_do(station, tmp_path):
    for call in (
        station.create_key("ci", trusted="no"),
        station.create_key("ci", human=None),
        station.create_key("ci", publish=5),
        station.revoke_key(None),
        station.release_name(5),
    ):
        with pytest.raises(InvalidRequest):
            await call
    assert "ci" not in [key.name for key in await station.list_keys()]
    for retention in ("7d", float("inf"), float("nan"), 0):
        with pytest.raises(InvalidRequest, match="retention"):
            Station(tmp_path / "other", retention=retention)


async def test_buffered_events_that_a_restarted_station_refuses_are_counted(process, join):
    node = await join(process)
    await process.terminate()
    await node.publish("t", bytes(2000))
    process.options["limits"] = {"payload_bytes": 1000}
    await process.start()
    await until(lambda: node.unconfirmed)
    with pytest.raises(Unconfirmed, match="1 published events"):
        await node.flush()
