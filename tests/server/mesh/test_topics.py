"""Topics keep one station's promises across three."""

import asyncio
import os

import pytest
from nats import connect as connect_nats

from broker import NoResponders
from broker.server.mesh import messages
from broker.server.mesh.messages import Packet
from station_protocol.limits import KIB, MIB
from tests.processes import until
from tests.server.mesh.reading import drained, flush


async def test_subscribe_holds_on_every_station_when_it_returns(nodes):
    for turn in range(30):
        reader, writer = nodes[turn % 3], nodes[(turn + 1 + turn % 2) % 3]
        subscription = await reader.subscribe(f"turn.{turn}")
        await writer.publish(f"turn.{turn}", turn)
        event = await subscription.get(10)
        assert (event.payload, event.sender, subscription.interruptions) == (turn, writer.id, 0)


async def test_flushing_gives_exact_accounts(nodes):
    ada, bob, cyd = nodes
    idle, roomy = await bob.subscribe("count"), await cyd.subscribe("count", capacity=1000)
    for number in range(1000):
        await ada.publish("count", number)
    await flush(ada, bob, cyd)
    assert (idle.pending, idle.dropped, idle.interruptions) == (256, 744, 0)
    assert await drained(idle) == list(range(256))
    assert await drained(roomy) == list(range(1000))


async def test_events_cross_once_and_only_to_stations_with_a_match(mesh, nodes, exits):
    ada, bob, cyd = nodes
    patterns = ("a.b.c", "a.*.c", "a.>", "*.x")
    subscriptions = [await bob.subscribe(pattern) for pattern in patterns]
    await cyd.subscribe("other")
    spy = await connect_nats(mesh.nats.url)
    exits.push_async_callback(spy.close)
    heard = await spy.subscribe("station.*.*.*")
    for _ in range(2):  # nats-py's first ping can overtake the subscription.
        await spy.flush()
    for topic in ("a.b.c", "a.z.c", "nobody.listens", "a.x", "a.b.c"):
        await ada.publish(topic, topic)
    await flush(ada, bob)
    assert [await drained(each) for each in subscriptions] == [
        ["a.b.c", "a.b.c"],
        ["a.b.c", "a.z.c", "a.b.c"],
        ["a.b.c", "a.z.c", "a.x", "a.b.c"],
        ["a.x"],
    ]
    await spy.flush()
    crossed = []
    for _ in range(heard.pending_msgs):
        message = await heard.next_msg()
        if packet := Packet.parse(message.data):
            runs = [m for m in messages.decode(packet.body) if isinstance(m, messages.Events)]
            crossed += [message.subject for run in runs for _ in range(run.count)]
    assert (len(crossed), len(set(crossed))) == (4, 1)


async def test_a_group_shares_events_across_stations_and_forgets_who_left(nodes):
    members = [await node.subscribe("jobs.*", group="workers") for node in nodes]
    for number in range(90):
        await nodes[0].publish("jobs.new", number)
    await flush(*nodes)
    shares = [await drained(member) for member in members]
    assert [len(share) for share in shares] == [30, 30, 30]
    assert sorted(number for share in shares for number in share) == list(range(90))

    for leave in (members[1].close, nodes[2].close):
        await leave()
    for number in range(10):
        await nodes[0].publish("jobs.new", number)
    await nodes[0].flush()
    assert await drained(members[0]) == list(range(10))


async def test_a_group_passes_over_a_frozen_member_at_another_station(mesh, join, child):
    east, west = await mesh.stations(2, event_window=64 * KIB)
    frozen = await child(_MEMBER, west.url)
    await frozen.line()
    frozen.freeze()
    ada = await join(east)
    awake = await ada.subscribe("jobs", group="workers")
    for _ in range(20):
        await ada.publish("jobs", bytes(16 * KIB))
        await ada.flush()
    await drained(awake)
    for number in range(10):
        await ada.publish("jobs", number)
    await ada.flush()
    assert await drained(awake) == list(range(10))

    frozen.thaw()
    async with asyncio.timeout(30):
        while True:
            await ada.publish("jobs", "anyone?")
            await ada.flush()
            if not await drained(awake):
                break


_MEMBER = """
import asyncio, sys
from broker import connect

async def main():
    async with connect(sys.argv[1]) as node:
        jobs = await node.subscribe("jobs", group="workers")
        print("subscribed")
        async for _ in jobs:
            pass

asyncio.run(main())
"""


async def test_a_reply_reaches_the_asker_alone(nodes):
    ada, bob, cyd = nodes
    with pytest.raises(NoResponders):
        await ada.request("svc.add", [1, 2])
    requests, everything = await bob.subscribe("svc.*", group="svc"), await cyd.subscribe(">")
    asking = asyncio.create_task(ada.request("svc.add", [1, 2], timeout=30))
    request = await requests.get(10)
    await request.reply(sum(request.payload))
    assert await asking == 3
    await flush(ada, bob, cyd)
    assert await drained(everything) == [[1, 2]]

    for subscription in (requests, everything):
        await subscription.close()
    with pytest.raises(NoResponders):
        await ada.request("svc.add", [1, 2])


async def test_grants_hold_across_stations(mesh, join):
    east, west = await mesh.stations(2)
    ada = await join(east)
    reader = await join(await west.create_key("reader", subscribe=["svc.>"]))
    server = await join(await west.create_key("server", serve=["svc.>"]))
    seen = await reader.subscribe("svc.>")
    with pytest.raises(NoResponders):
        await ada.request("svc.add", 1)
    served = await server.subscribe("svc.>")
    await ada.publish("svc.news", "not a request")
    asking = asyncio.create_task(ada.request("svc.add", "a request", timeout=30))
    request = await served.get(10)
    assert request.payload == "a request"
    await request.reply("done")
    assert await asking == "done"
    await flush(ada, reader)
    assert await drained(seen) == ["not a request", "a request"]


@pytest.mark.parametrize("config", ["", "max_payload: 4096"])
async def test_the_largest_payload_crosses(mesh, join, config):
    mesh.own_nats(config)
    ada, bob = [await join(station) for station in await mesh.stations(2)]
    subscription, payload = await bob.subscribe("big"), os.urandom(MIB)
    asking = asyncio.create_task(ada.request("big", payload, timeout=30))
    event = await subscription.get(30)
    assert event.payload == payload
    await event.reply(payload[::-1])
    assert await asking == payload[::-1]


async def test_two_meshes_share_a_nats(mesh, postgres, join):
    ada, bob = [await join(station) for station in await mesh.stations(2)]
    mesh.store = postgres.new_database()
    stranger = await join(await mesh.station())
    ours, theirs = await bob.subscribe(">"), await stranger.subscribe(">")
    await ada.publish("news", "ours")
    await stranger.publish("news", "theirs")
    await flush(ada, stranger, bob)
    assert (await drained(ours), await drained(theirs)) == (["ours"], ["theirs"])


async def test_stations_that_start_together_know_all_subscriptions_first(mesh, join):
    bob = await join(await mesh.station())
    subscription = await bob.subscribe("news")
    # These make the first station the slowest to answer a greeting.
    await asyncio.gather(*(bob.subscribe(f"many.{number}") for number in range(500)))

    async def start(number):
        node = await join(await mesh.station())
        await node.publish("news", number)
        await node.flush()

    await asyncio.gather(*map(start, range(4)))
    await bob.flush()
    assert (sorted(await drained(subscription)), subscription.interruptions) == ([0, 1, 2, 3], 0)


async def test_stations_come_and_go_without_an_interruption(mesh, join):
    east, west = await mesh.stations(2)
    bob = await join(west)
    subscription = await bob.subscribe("news")

    def announced():
        return (mesh.directory / "station-0" / "address").read_text()

    for turn in range(3):
        newcomer = await mesh.station()
        async with await join(newcomer) as ada:
            await ada.publish("news", turn)
        port, pin = f":{newcomer.address[1]}", newcomer.url.partition("pin=")[2]
        assert port in announced() and pin in announced()
        await newcomer.close()
        await until(lambda pin=pin: pin not in announced())
    await (await join(east)).subscribe("a.round.trip")
    await bob.flush()
    assert (await drained(subscription), subscription.interruptions) == ([0, 1, 2], 0)
    assert announced().count("127.0.0.1") == 2 and "@" not in announced()
