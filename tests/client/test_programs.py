"""Ordinary programs, which block, fork, freeze or forget to close, each in a process of its own.

Their times and counts are cut short. With `FULL_SIZE=1` they are not, and the limits are the usual.
"""

import asyncio
import os
import signal
from textwrap import dedent, indent
from time import monotonic

import pytest

from broker import InvalidRequest, Limits, Station
from tests.processes import Child, StationProcess, until

MIB = 1 << 20
FULL_SIZE = bool(os.environ.get("FULL_SIZE"))
LINKS = {"aioquic": "quic", "qh3": "quic", "tcp": "tcp", "local": "local"}

on_both_engines = pytest.mark.parametrize("link", ["aioquic", "qh3"], indirect=True)

_PROGRAM = """
import asyncio, json, logging, sys, time
import broker

def tell(*values):
    print(json.dumps(values))

async def main(url):
    node = await broker.connect(url, {options})
{body}

asyncio.run(main(sys.argv[1]))
"""


def sized(short, full):
    return full if FULL_SIZE else short


def limits(**short):
    return sized(short, {})


@pytest.fixture(params=LINKS)
def link(request, monkeypatch):
    monkeypatch.setenv("STATION_TRANSPORT", LINKS[request.param])
    monkeypatch.setenv("STATION_ENGINE", "aioquic" if request.param == "aioquic" else "qh3")


@pytest.fixture
async def station(tmp_path, exits):
    quick = Limits(**limits(heartbeat_seconds=0.1, silence_seconds=1))
    return await exits.enter_async_context(Station(tmp_path / "data", port=0, limits=quick))


@pytest.fixture
def program(child):
    """`await program(station, body)` runs the body with a `node`, which it does not close."""

    def program(station, body, options=""):
        source = _PROGRAM.format(body=indent(dedent(body), "    "), options=options)
        return child(source, station.url)

    return program


async def read(subscription, count):
    return [(await subscription.get(60)).payload for _ in range(count)]


def links_of(station):
    return list(station._running.server.sessions._links)


@on_both_engines
async def test_a_loop_that_publishes_and_sleeps_sends_each_event_at_once(
    link, station, join, program
):
    events, count = await (await join(station)).subscribe("t"), sized(15, 200)
    await program(
        station,
        f"""
        for number in range({count}):
            await node.publish("t", [number, time.monotonic()])
            time.sleep(0.1)
        time.sleep(100)
        """,
    )
    delays = []
    for expected in range(count):
        number, sent = (await events.get(30)).payload
        assert number == expected
        delays.append(monotonic() - sent)
    # An event that left only with the next one would take 0.1 s.
    assert sized(min, max)(delays[1:]) < 0.09


@on_both_engines
@pytest.mark.long
async def test_a_reader_that_blocks_on_each_event_keeps_its_link(link, station, join, program):
    count, node = sized(2000, 20_000), await join(station)
    reader = await program(
        station,
        f"""
        events, read = await node.subscribe("t"), 0
        tell()
        async for event in events:
            time.sleep(0.001)
            read += 1
            if read + events.dropped == {count}:
                tell(read, events.pending, events.interruptions)
        """,
    )
    await reader.line()
    links = links_of(station)
    for number in range(count):
        await node.publish("t", number)
    read, *others = await reader.json()
    assert (read >= 256, others) == (True, [0, 0])
    assert links_of(station) == links


async def test_a_program_goes_on_after_blocking_for_longer_than_its_link_lasts(
    link, station, join, program
):
    node = await join(station)
    events, requests = await node.subscribe("t"), await node.subscribe("svc")
    blocked = await program(
        station,
        f"""
        time.sleep({sized(1.4, 20)})
        for number in range(10):
            await node.publish("t", number)
        await node.flush()
        time.sleep({sized(1.4, 20)})
        tell(await node.request("svc", 1), node.unconfirmed)
        """,
    )
    await until(lambda: station.stats().held_sessions, 60)
    assert await read(events, 10) == list(range(10))
    await (await requests.get(60)).reply(2)
    assert await blocked.json() == [2, 0]


@on_both_engines
async def test_the_reply_of_a_responder_that_blocked_arrives(link, station, join, program):
    responder = await program(
        station,
        f"""
        requests = await node.subscribe("svc")
        tell()
        async for event in requests:
            time.sleep({sized(1.5, 17)})
            await event.reply("late")
            await node.flush()
        """,
    )
    await responder.line()
    assert await (await join(station)).request("svc", timeout=30) == "late"


@pytest.mark.parametrize("leaving", ["subscription", "node"])
async def test_a_member_that_closes_amid_a_burst_loses_nothing_uncounted(process, join, leaving):
    publisher, *nodes = [await join(process) for _ in range(3)]
    leaver, stayer = [await node.subscribe("t", group="g", capacity=1000) for node in nodes]

    async def publish():
        for number in range(1000):
            await publisher.publish("t", number)
            if number % 10 == 0:
                await asyncio.sleep(0)
        await publisher.flush()

    publishing = asyncio.create_task(publish())
    numbers = await read(leaver, 1)
    await (leaver if leaving == "subscription" else nodes[0]).close()
    await publishing
    await nodes[1].flush()
    numbers += await read(leaver, leaver.pending) + await read(stayer, stayer.pending)
    assert sorted(numbers) == list(range(1000))


async def test_a_group_with_a_busy_member_and_a_free_one_drops_nothing(station, join, program):
    node = await join(station)
    busy = await (await join(station)).subscribe("t", group="g")
    free = await program(
        station,
        """
        events, read = await node.subscribe("t", group="g"), 0
        tell()
        while read < 1744:
            read += len(await events.get_many())
        tell(read, events.dropped)
        """,
    )
    await free.line()
    for number in range(2000):
        await node.publish("t", number)
        if number % sized(10, 1) == 0:
            await asyncio.sleep(0.001)
    assert await free.json() == [1744, 0]
    assert (busy.pending, busy.dropped) == (256, 0)


async def test_a_forked_child_that_returns_without_closing_delivers(station, join, child):
    events = await (await join(station)).subscribe("t")
    source = """
        import multiprocessing, sys, broker

        def work():
            node = broker.sync.connect(sys.argv[1])
            for number in range(100):
                node.publish("t", number)

        multiprocessing.get_context("fork").Process(target=work).start()
        """
    await child(dedent(source), station.url)
    assert await read(events, 100) == list(range(100))


@on_both_engines
async def test_a_program_that_ends_without_closing_delivers(link, station, join, program):
    events = await (await join(station)).subscribe("t")
    await program(station, 'for n in range(200): await node.publish("t", [n, bytes(10_000)])')
    assert [number for number, _ in await read(events, 200)] == list(range(200))


async def test_a_loop_that_just_stops_says_how_many_events_are_in_doubt(station, child):
    source = """
        import asyncio, logging, sys, broker

        async def main():
            node = await broker.connect(sys.argv[1])
            await node.publish_many("t", range(200))

        logging.basicConfig(stream=sys.stdout)
        asyncio.new_event_loop().run_until_complete(main())
        """
    assert (
        "200 events may not have reached" in await (await child(dedent(source), station.url)).line()
    )


async def test_a_node_from_an_earlier_asyncio_run_refuses_each_call(station, child):
    source = """
        import asyncio, sys, broker

        async def start():
            node = await broker.connect(sys.argv[1])
            events = await node.subscribe("t")
            await node.publish("u", b"")
            return node, events

        node, events = asyncio.run(start())
        for call in [lambda: node.publish("u", b"")] * 3 + [node.flush, node.rooms, events.get]:
            try:
                print(asyncio.run(call()))
            except broker.StationError as error:
                print(error)
        """
    process = await child(dedent(source), station.url)
    for _ in range(6):
        assert "connect inside the same asyncio.run()" in await process.line()


@pytest.mark.parametrize(("patch", "words"), [("", "thread=False"), ("thread=False", "echoed")])
async def test_under_gevent_the_blocking_client_works_or_says_how_it_would(
    station, child, patch, words
):
    source = f"""
        from gevent import monkey; monkey.patch_all({patch})
        import sys, broker
        try:
            with broker.sync.connect(sys.argv[1], timeout=3 * {sized(10, 1)}) as node:
                events = node.subscribe("t")
                node.publish("t", "echoed")
                print(events.get(20).payload)
        except broker.InvalidRequest as error:
            print(error)
        """
    url = station.url.replace("127.0.0.1", "localhost")  # A name is looked up on a thread.
    assert words in await (await child(dedent(source), url)).line()


@on_both_engines
async def test_a_payload_larger_than_a_window_wedges_nothing(link, tmp_path, exits, join):
    larger = Station(tmp_path / "data", port=0, limits=Limits(payload_bytes=4 * MIB))
    node = await join(await exits.enter_async_context(larger))
    events = await node.subscribe("t")
    for payload in (bytes(3 * MIB), 1, 2):
        await node.publish("t", payload)
    assert await read(events, 3) == [bytes(3 * MIB), 1, 2]


@pytest.mark.parametrize(
    ("impossible", "words"),
    [
        ({"payload_bytes": 17 * MIB}, "at most 16 MiB"),
        ({"memory_bytes": MIB}, "four largest payloads"),
        ({"publish_window": 0}, "publish_window"),
        ({"heartbeat_seconds": "5"}, "heartbeat_seconds"),
    ],
)
def test_impossible_limits_are_refused_at_the_start(tmp_path, impossible, words):
    with pytest.raises(InvalidRequest, match=words):
        Station(tmp_path, limits=Limits(**impossible))


async def test_a_reply_does_not_overtake_what_was_published_before_it(link, station, join):
    asker, responder = await join(station), await join(station)
    events, requests = await asker.subscribe("t"), await responder.subscribe("svc")

    async def ask():
        await asker.request("svc", timeout=30)
        return events.pending

    for count in range(1, 11):
        asking = asyncio.create_task(ask())
        request = await requests.get(30)
        await responder.publish("t", bytes(50_000))
        await request.reply(None)
        assert await asking == count


async def test_frozen_readers_stay_within_the_memory_and_it_is_given_back(
    tmp_path, exits, join, program
):
    memory, each = sized(32, 512) * MIB, sized(40, 300)
    station = StationProcess(tmp_path / "data", limits(silence_seconds=100), memory=memory)
    await exits.enter_async_context(station)
    readers = await program(
        station,
        """
        nodes = [await broker.connect(url) for _ in range(16)]
        subscriptions = [await node.subscribe(f"t.{n}") for n, node in enumerate(nodes)]
        tell()
        await asyncio.to_thread(input)
        for node in nodes:
            await node.flush()
        tell(*(each.pending + each.dropped for each in subscriptions))
        await asyncio.to_thread(input)
        for node in nodes:
            await node.close()
        """,
    )
    await readers.line()
    node = await join(station, transport="local")
    readers.freeze()
    before = peak = station.memory()
    for _ in range(each):
        for reader in range(16):
            await node.publish(f"t.{reader}", bytes(256 * 1024))
        peak = max(peak, station.memory())
    await node.flush()
    # A small budget's reserve is less than the buffers of 17 links.
    assert memory / 2 < peak - before < memory + sized(24, 0) * MIB
    readers.thaw()
    readers.tell()
    assert await readers.json() == [each] * 16
    # qh3 keeps a link's send buffer, of up to two windows, until the link ends.
    await until(lambda: station.memory() - before < sized(20, 16 * 8) * MIB)
    readers.tell()
    await until(lambda: station.memory() - before < 20 * MIB)


@pytest.mark.timeout(200)
async def test_a_frozen_reader_of_a_trickle_is_shown_and_stays_listed_with_its_loss(
    tmp_path, exits, join, program, monkeypatch
):
    monkeypatch.setattr("broker.server.routing.readers.STALLED_SECONDS", sized(0.2, 2.0))
    quick = Limits(**limits(heartbeat_seconds=0.1, silence_seconds=1.5, resume_seconds=0.3))
    station = await exits.enter_async_context(Station(tmp_path / "data", port=0, limits=quick))
    reader = await program(station, 'await node.subscribe("t"); tell(); await asyncio.Future()')
    await reader.line()
    node, states, sent = await join(station), [], 0
    reader.freeze()
    while inboxes := station.stats().inboxes:
        states.append(inboxes[0].state)
        await node.publish("t", sent := sent + 1)
        await asyncio.sleep(0.01)
    assert [state for state in dict.fromkeys(states) if state != "behind"] == [
        "ok",
        "stalled",
        "away",
    ]
    assert states.index("stalled") <= sized(50, 300)
    stats = station.stats()
    (lost,) = stats.lost
    assert (lost.pattern, lost.state, lost.dropped) == ("t", "lost", stats.routed)
    assert stats.delivered + stats.dropped == stats.routed
    assert sent - 50 < stats.routed <= sent


async def test_the_counters_add_up_and_leave_room_entries_out(station, join):
    ada, bob = await join(station, "ada"), await join(station, "bob")
    await bob.subscribe("t")
    room = await ada.open_room("hall")
    await bob.subscribe((await bob.open_room("hall")).topic)
    entries = station.stats().room_entries
    for number in range(1000):
        await ada.publish("t", number)
    for number in range(20):
        await room.say(str(number))
    await ada.flush()
    await bob.flush()
    await until(lambda: station.stats().dropped == 744)
    stats = station.stats()
    assert (stats.published, stats.routed, stats.delivered) == (1000, 1000, 256)
    assert stats.room_entries - entries == 20


async def test_a_responding_command_finishes_what_it_has_taken_on_sigterm(
    station, join, exits, tmp_path, monkeypatch
):
    monkeypatch.setenv("STATION_URL", station.url)
    began = tmp_path / "began"
    command = f"sh -c 'touch {began}; sleep {sized(0.3, 3)}; cat'"
    responder = Child("-m", "broker", "reply", "svc", "--command", command)
    await exits.enter_async_context(responder)
    await until(lambda: station.stats().subscriptions)
    node = await join(station)
    asking = asyncio.gather(*(node.request("svc", word, timeout=30) for word in ("one", "two")))
    await until(began.exists)
    responder.process.send_signal(signal.SIGTERM)
    assert await asking == ["one", "two"]
    await asyncio.wait_for(responder.process.wait(), 30)


async def test_a_view_that_is_not_contiguous_is_stored_and_published(station, join):
    node, view = await join(station), memoryview(b"a-b-c-")[::2]
    assert await node.get(await node.put(view)) == b"abc"
    events = await node.subscribe("t")
    await node.publish("t", view)
    assert await read(events, 1) == [b"abc"]


@pytest.mark.parametrize("link", sized(["qh3"], LINKS), indirect=True)
@pytest.mark.long
async def test_a_bare_loop_that_waits_loses_none_in_bounded_memory(link, process, program):
    peak = 'int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024'
    reader = await program(
        process,
        f"""
        events, before, wrong = await node.subscribe("t"), {peak}, 0
        tell()
        for number in range(200_000):
            wrong += json.loads((await events.get(30)).payload)["n"] != number
        tell(wrong, events.dropped, {peak} - before)
        """,
    )
    await reader.line()
    before = process.memory()
    publisher = await program(
        process,
        f"""
        before = {peak}
        for number in range(200_000):
            await node.publish("t", json.dumps(dict(n=number, text="x" * 300)))
        await node.flush()
        tell({peak} - before)
        """,
        'overflow="wait"',
    )
    wrong, dropped, grown = await reader.json()
    assert (wrong, dropped) == (0, 0)
    # All the events together are 62 MiB.
    assert max(grown, *await publisher.json(), (process.memory() - before) // MIB) < 24
