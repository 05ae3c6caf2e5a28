"""What must hold on each pairing of a client's engine with a station's."""

import asyncio
import gc
import itertools
import os
import random
import socket

import psutil
import pytest

from broker import Station, Unauthorized, connect
from broker.transport.quic import listener, paths, udp
from station_protocol.frames import CONTROL_STREAM, Ping
from station_protocol.framing import encode
from station_protocol.limits import MIB
from station_protocol.urls import parse_url
from tests.processes import until

ENGINES = ("aioquic", "qh3")


@pytest.fixture(params=itertools.product(ENGINES, ENGINES), ids="-to-".join)
def engines(request, monkeypatch):
    monkeypatch.setenv("STATION_ENGINE", request.param[0])
    monkeypatch.setenv("STATION_TRANSPORT", "quic")
    return request.param


@pytest.fixture
async def station(engines, tmp_path, exits):
    return await exits.enter_async_context(Station(tmp_path / "data", port=0, engine=engines[1]))


async def echo(node, payload):
    async with await node.subscribe("echo") as subscription:
        await node.publish("echo", payload)
        return (await subscription.get(20)).payload


def link_of(node):
    return node._connection.session.link


async def test_events_requests_and_the_largest_payload_cross(station, join):
    ada, bob = await join(station, "ada"), await join(station, "bob")
    largest = os.urandom(ada.limits.payload_bytes)
    assert await echo(ada, largest) == largest
    requests = await bob.subscribe("svc.add")
    asking = asyncio.create_task(ada.request("svc.add", [1, 2]))
    request = await requests.get(5)
    await request.reply(sum(request.payload))
    assert (await asking, request.sender) == (3, ada.id)


async def test_a_burst_to_a_reader_that_keeps_reading_loses_none(station, join):
    reader, writer = await join(station), await join(station)
    subscription = await reader.subscribe("burst")
    sent = [number.to_bytes(128) for number in range(10_000)]

    async def read():
        return [(await subscription.get(20)).payload for _ in sent]

    reading = asyncio.create_task(read())
    for payload in sent:
        await writer.publish("burst", payload)
    assert await reading == sent
    assert subscription.dropped == 0


async def test_a_link_that_ends_frees_its_buffers_at_once(station, join, exits):
    gc.disable()
    exits.callback(gc.enable)
    link, me = link_of(await join(station)), psutil.Process()
    link.write(CONTROL_STREAM, bytes(64 * MIB))  # So large that glibc maps it alone.
    before = me.memory_info().rss
    link.close()
    assert before - me.memory_info().rss > 48 * MIB


async def test_what_is_published_just_before_leaving_arrives(station, join):
    subscription = await (await join(station)).subscribe("last")
    async with connect(station.url) as node:
        await node.publish("last", bytes(300_000))
    assert len((await subscription.get(5)).payload) == 300_000
    assert node.unconfirmed == 0
    await until(lambda: station.stats().connections == 1, 5)


async def test_more_transfers_than_an_engine_has_streams(station, join):
    node = await join(station)
    content = os.urandom(700_000)
    large = await node.put(content)
    small = await node.put(b"small")
    assert await node.get(large) == content
    assert await asyncio.gather(*(node.get(small) for _ in range(140))) == [b"small"] * 140


async def test_a_wrong_pin_is_refused_before_the_key_is_sent(station, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "broker.server.sessions.login.Login.on_data", lambda *data: seen.append(data)
    )
    pin = parse_url(station.url).pins[0]
    with pytest.raises(Unauthorized, match=f"has the pin {pin}"):
        await connect(station.url.replace(pin, "0" * 64))
    assert not seen


async def test_both_directions_use_the_packet_size_that_the_path_showed(station, join, monkeypatch):
    sizes = {True: set(), False: set()}
    send = udp.Udp.send

    def spy(self, datagrams, peer, source):
        sizes[self._connected].update(map(len, datagrams))
        send(self, datagrams, peer, source)

    node = await join(station)
    monkeypatch.setattr(udp.Udp, "send", spy)
    await echo(node, bytes(500_000))
    assert all(15_000 < max(each) <= paths.LOOPBACK_PACKET for each in sizes.values())


async def test_a_path_that_drops_large_packets_gets_none(station, join, monkeypatch):
    lost = []
    send = udp.Udp.send

    def narrow(self, datagrams, peer, source):
        lost.extend(each for each in datagrams if len(each) > 1200)
        if fitting := [each for each in datagrams if len(each) <= 1200]:
            send(self, fitting, peer, source)

    monkeypatch.setattr(udp.Udp, "send", narrow)
    assert await echo(await join(station), bytes(100_000)) == bytes(100_000)
    assert set(lost) == {paths.probe(paths.LOOPBACK_PACKET), paths.probe(paths.ETHERNET_PACKET)}


async def test_plain_sends_work_where_offloading_does_not(engines, tmp_path, join, monkeypatch):
    monkeypatch.setattr(udp, "LINUX", False)
    async with Station(tmp_path / "plain", port=0, engine=engines[1]) as station:
        assert await echo(await join(station), bytes(200_000)) == bytes(200_000)


async def test_a_client_gets_in_through_a_retry(station, join, monkeypatch):
    retries = []
    encode = listener.encode_quic_retry
    monkeypatch.setattr(listener, "RETRY_AT", 0)
    monkeypatch.setattr(listener, "encode_quic_retry", lambda *a: retries.append(a) or encode(*a))
    assert await echo(await join(station), b"hello") == b"hello"
    assert retries


async def test_junk_datagrams_end_no_connection(station, join):
    node = await join(station)
    subscription = await node.subscribe("watch")
    chance = random.Random(1)
    live_cid = next(iter(next(iter(station._state().server.quic.routes.values())).cids))
    heads = [b"", b"\xc0\0\0\0\1", b"\xc3\0\0\0\1\x08", b"\xc0\0\0\0\0", b"\x40" + live_cid]
    with socket.socket(type=socket.SOCK_DGRAM) as junk:
        for _ in range(300):
            size = chance.choice([0, 1, 5, 21, 22, 60, 1200, 1500, 9000])
            junk.sendto(chance.choice(heads) + chance.randbytes(size), station.address)
            await asyncio.sleep(0)
    assert await echo(node, b"still here") == b"still here"
    assert subscription.interruptions == 0


@pytest.mark.parametrize(("bound", "dialled"), [("0.0.0.0", "127.0.0.2"), ("::1", "[::1]")])
async def test_the_answer_comes_from_the_address_that_was_dialled(
    engines, tmp_path, join, bound, dialled
):
    options = {"host": bound, "port": 0, "advertise": dialled, "engine": engines[1]}
    async with Station(tmp_path / "wide", **options) as station:
        assert await echo(await join(station), bytes(100_000)) == bytes(100_000)


async def test_the_backlog_counts_what_is_written_and_not_sent(station, join):
    node = await join(station)
    await node.flush()
    link = link_of(node)
    before = link.backlog()
    link.write(CONTROL_STREAM, encode(Ping()))
    assert link.backlog() == before + len(encode(Ping()))
    await node.flush()
    assert link.backlog() == 0


async def test_on_loopback_a_young_link_does_not_pace_lone_frames(station, join):
    async def most_held_back():
        link = link_of(node := await join(station))
        await node.flush()
        await asyncio.sleep(0.05)
        held = []
        for _ in range(30):
            link.send_now(CONTROL_STREAM, (encode(Ping()),))
            held.append(link.backlog())
        return max(held)

    # On a busy machine an acknowledgement may still be due, and a frame then leaves with that.
    for _ in range(10):
        if not await most_held_back():
            return
    pytest.fail("every link held a frame back")


async def test_an_engine_that_raises_ends_its_own_link_alone(station, join):
    victim, bystander = await join(station), await join(station)
    hit, spared = await victim.subscribe("a"), await bystander.subscribe("a")
    broken, whole = link_of(victim), link_of(bystander)
    broken.quic.datagrams = None
    await victim.flush()
    assert (broken.closed, whole.closed) == (True, False)
    assert (hit.interruptions, spared.interruptions) == (0, 0)
    assert await echo(victim, b"back") == b"back"
