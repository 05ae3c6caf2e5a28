"""Large payloads between processes on one host."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from random import Random
from textwrap import dedent

import msgspec
import pytest

from broker import Limits, Station
from broker.transport import shared
from station_protocol import frames
from station_protocol.framing import pack
from tests.processes import until
from tests.raw import RawClient

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares memory")

MIB = 1 << 20
NOISE = Random(1).randbytes(MIB)


def frame(number, size=MIB):
    return (number.to_bytes(4) + NOISE)[:size]


def files(process):
    for path in Path(f"/proc/{process}/fd").iterdir():
        with suppress(OSError):
            if "memfd:quic-station" in str(path.readlink()):
                yield path


def segments():
    """The size of each that this process has open."""
    return list({path.stat().st_ino: path.stat().st_size for path in files("self")}.values())


@pytest.fixture(autouse=True)
def local(monkeypatch):
    monkeypatch.setenv("STATION_TRANSPORT", "local")
    monkeypatch.setattr(shared, "IDLE_SECONDS", 0.1)


@pytest.fixture
def crossed(monkeypatch):
    """The bytes that have been read from local sockets in this process."""
    from broker.transport.local import LocalLink

    sizes, real = [], LocalLink.buffer_updated
    monkeypatch.setattr(LocalLink, "buffer_updated", lambda *a: (sizes.append(a[1]), real(*a)))
    return sizes


async def test_large_payloads_pass_by_the_socket_and_reach_each_transport(station, join, crossed):
    node = await join(station)
    stream = await node.open_stream("t")
    readers = [await join(station, transport=each) for each in ("local", "local", "quic", "tcp")]
    inboxes = [await reader.subscribe("t.*") for reader in readers]
    payloads = [frame(1), {"image": frame(2, 300_000)}, "x" * 70_000, frame(3, 65_536), frame(4)]
    for payload in payloads:
        await node.publish("t.a", payload, {"camera": "1"})
        for inbox in inboxes:
            event = await inbox.get(30)
            assert (event.payload == payload, event.headers) == (True, {"camera": "1"})
    await node.publish_many("t.b", batch := [frame(number, 16_384) for number in range(20)])
    for inbox in inboxes:
        assert [(await inbox.get(30)).payload for _ in batch] == batch
    await readers[0].serve("echo", lambda event: event.payload[::-1])
    assert await node.request("echo", frame(5), timeout=30) == frame(5)[::-1]
    await node.flush()
    assert sum(crossed) < 20_000
    assert (await stream.last("t.a")).payload == frame(4)
    await until(lambda: not segments())


async def test_nothing_changes_after_the_send_though_few_segments_serve(station, join, monkeypatch):
    monkeypatch.setattr(shared, "IDLE_SECONDS", 60)
    node, buffer = await join(station), bytearray()
    events, kept = await (await join(station)).subscribe("t"), []
    for number in range(50):
        buffer[:] = frame(number, 200_000 - 1000 * number)
        await node.publish("t", buffer)
        buffer[:4] = b"late"
        kept.append((await events.get(30)).payload)
    assert kept == [frame(number, 200_000 - 1000 * number) for number in range(50)]
    assert 0 < len(segments()) < 6


async def test_a_reader_maps_nothing_that_serves_another_topic(station, join, child, monkeypatch):
    monkeypatch.setattr(shared, "IDLE_SECONDS", 60)
    node, reader = await join(station), await child(dedent(READER), station.url)
    await reader.line()
    await node.publish("t", frame(1))
    await node.flush()
    await until(lambda: not station.stats().waiting_bytes)
    await node.publish("secret", b"secret" * 170_000)
    await node.flush()
    held = list(files(reader.process.pid))
    assert held and not any(b"secret" in path.read_bytes() for path in held)


async def test_a_session_that_resumes_loses_and_repeats_none(station, join):
    node, reader = await join(station), await join(station)
    events = await reader.subscribe("t")
    for number in range(30):
        await node.publish("t", frame(number))
        if number % 5 == 2:
            (node if number % 2 else reader)._connection.latest.link.close()
    assert [(await events.get(30)).payload == frame(each) for each in range(30)] == [True] * 30
    assert (events.dropped, events.interruptions, node.unconfirmed) == (0, 0, 0)


READER = """
    import asyncio, json, sys, broker.transport.shared

    broker.transport.shared.IDLE_SECONDS = 60

    async def main():
        node = await broker.connect(sys.argv[1])
        events, seen = await node.subscribe("t"), []
        print("ready")
        await asyncio.to_thread(input)
        await node.flush()
        seen = [await events.get() for _ in range(events.pending)]
        numbers = [int.from_bytes(each.payload[:4]) for each in seen]
        print(json.dumps([numbers, events.dropped, events.interruptions]))

    asyncio.run(main())
    """


async def test_a_frozen_reader_stays_within_the_memory_and_holds_up_nobody(
    tmp_path, exits, join, child
):
    station = Station(tmp_path / "data", port=0, limits=Limits(memory_bytes=32 * MIB))
    node = await join(await exits.enter_async_context(station))
    events, reader = await node.subscribe("t"), await child(dedent(READER), station.url)
    await reader.line()
    reader.freeze()
    for number in range(100):
        await node.publish("t", frame(number))
        assert (await events.get(30)).payload == frame(number)
        assert sum(segments()) <= 32 * MIB
    reader.thaw()
    reader.tell()
    numbers, dropped, interruptions = await reader.json()
    assert (numbers == sorted(numbers), len(numbers) + dropped, interruptions) == (True, 100, 0)
    await until(lambda: not segments())


async def test_a_reader_whose_session_ended_sees_nothing_that_was_sent_to_others(
    station, join, child, monkeypatch
):
    monkeypatch.setattr(shared, "IDLE_SECONDS", 60)
    node, reader = await join(station), await child(dedent(READER), station.url)
    await reader.line()
    reader.freeze()
    await node.publish("t", frame(1))
    await node.flush()
    (session,) = [s for s in station._running.server.sessions._tokens if s.uncredited > MIB]
    session.end().close()
    await (await join(station)).subscribe("t")
    await node.publish("t", frame(2))
    await node.flush()
    assert len(segments()) == 1
    reader.thaw()
    reader.tell()
    assert await reader.json() == [[], 0, 1]


async def test_what_a_killed_publisher_sent_arrives_and_its_memory_goes(station, join, child):
    source = """
        import sys, time, broker
        node = broker.sync.connect(sys.argv[1])
        node.publish("t", bytes(1 << 20))
        node.flush()
        print("sent")
        time.sleep(100)
        """
    reader = await child(dedent(READER), station.url)
    await reader.line()
    reader.freeze()
    publisher = await child(dedent(source), station.url)
    await publisher.line()
    await publisher.kill()
    reader.thaw()
    reader.tell()
    assert await reader.json() == [[0], 0, 0]
    await until(lambda: not segments())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_another_process_never_sees_a_stamp_half_written():
    with shared._created(4096) as descriptor:
        segment, stamps = shared._Segment.of(descriptor), (2**63 + 254, 2**62 + 256)
    segment.stamp = stamps[0]
    if not (writer := os.fork()):
        for _ in range(100_000):
            segment.stamp, segment.stamp = stamps
        os._exit(0)
    seen = set()
    while not os.waitpid(writer, os.WNOHANG)[0]:
        seen.update(segment.stamp for _ in range(1000))
    assert seen <= set(stamps)


async def test_without_it_the_socket_carries_all(station, join, crossed, monkeypatch):
    sharing = await join(station)
    with monkeypatch.context() as lacking:
        lacking.delattr(os, "memfd_create")
        lacking.setattr(shared, "_is_supported", shared._is_supported.__wrapped__)
        plain = await join(station)
    for one, other in ((sharing, plain), (plain, sharing)):
        async with await other.subscribe("t") as events:
            await one.publish("t", frame(1))
            assert (await events.get(30)).payload == frame(1)
    assert 3 * MIB < sum(crossed) < 4 * MIB


@pytest.mark.parametrize("lie", [{"descriptor": 1}, {"inode": 1}, {"stamp": 4}, {"size": MIB}])
async def test_a_frame_that_names_no_filled_segment_is_refused(station, exits, lie):
    raw = await exits.enter_async_context(RawClient(station.url, transport="local"))
    await raw.log_in()
    pool = shared.Pool(raw.link.clock, Limits())
    exits.callback(pool.close)
    named = pool.share(frames.Publish("t", bytes(pack([bytes(70_000)]))), b"")
    raw.send(msgspec.structs.replace(named, **lie), frames.PUBLISH_STREAM)
    assert "segment" in (await raw.next(frames.Goodbye)).message
