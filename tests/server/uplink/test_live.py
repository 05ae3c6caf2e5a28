"""Topics, requests, services and groups across uplinks."""

import asyncio

import nats as nats_py
import pytest

from broker import InvalidRequest, Limits, NoResponders, RemoteError, Station
from broker.server.uplink import bridge
from chaos.relay import Weather
from tests.processes import until


async def take(subscription, count):
    return [(await subscription.get(20)) for _ in range(count)]


async def payloads(subscription, count):
    return [event.payload for event in await take(subscription, count)]


async def test_an_event_reaches_every_level_once_and_says_where_it_came_from(tree, centre, join):
    region = await tree.leaf(centre, "region")
    plant, other = await tree.leaf(region, "plant"), await tree.leaf(centre, "other")
    nodes = [await join(station) for station in (plant, region, centre, other)]
    readers = [await node.subscribe("t.>") for node in nodes]
    for node in (nodes[0], nodes[2], nodes[0]):
        await node.publish("t.a", node.id, headers={"k": "v"})
        await node.flush()
        events = [await reader.get(20) for reader in readers]
        assert [(each.payload, dict(each.headers)) for each in events] == [
            (node.id, {"k": "v"})
        ] * 4
    key = await join(region._uplink.reveal())
    assert events[0].origin is None
    assert {(each.origin.station, each.origin.sender) for each in events[1:]} == {
        ("plant", node.id)
    }
    assert events[2].sender == events[3].sender == key.id
    assert not any(reader.pending or reader.interruptions for reader in readers)


async def test_an_event_crosses_once_and_only_while_someone_wants_it(tree, centre, join):
    below, above = await join(await tree.leaf(centre, "plant")), await join(centre)
    end = await above.subscribe("end")

    async def crossings():
        before = centre.stats().published
        await below.publish_many("t", range(10))
        await below.publish("end", None)
        await end.get(20)
        return centre.stats().published - before - 1

    assert await crossings() == 0
    readers = [await above.subscribe("t") for _ in range(2)]
    readers += [await above.subscribe("t", group=name) for name in ("a", "b", "b")]
    assert await crossings() == 10
    assert [reader.pending for reader in readers] == [10, 10, 10, 5, 5]
    for reader in readers:
        await reader.close()
    await (await above.subscribe("later")).close()  # It is known below only after those closes.
    assert await crossings() == 0


async def test_requests_cross_both_ways_and_the_nearest_service_answers(tree, centre, join):
    plant = await tree.leaf(await tree.leaf(centre, "region"), "plant")
    below, above = await join(plant), await join(centre)
    await above.serve("who", lambda _: "centre")
    await below.serve("fails", lambda _: 1 / 0)
    assert await below.request("who", None) == "centre"
    with pytest.raises(RemoteError, match="division by zero"):
        await above.request("fails", None)
    with pytest.raises(NoResponders):
        await below.request("nobody", None)
    await below.serve("who", lambda _: "plant")
    await (await join(plant)).serve("who", lambda _: "plant")
    assert {await below.request("who", None) for _ in range(8)} == {"plant"}
    assert {await above.request("who", None) for _ in range(8)} == {"centre"}
    answers = await asyncio.wait_for(above.request_many("who", None, timeout=100), 20)
    assert sorted(answers) == ["centre", "plant", "plant"]
    await below.serve("where", lambda event: event.origin.sender)
    answer = await above.request_event("where", None)
    assert (answer.payload, answer.origin.station) == (above.id, "plant")


async def test_a_group_prefers_its_near_members_and_falls_back_on_far_ones(tree, centre, join):
    below, above = await join(await tree.leaf(centre, "plant")), await join(centre)
    far, near = [await node.subscribe("jobs", group="g") for node in (above, below)]
    await below.publish_many("jobs", range(20))
    assert await payloads(near, 20) == list(range(20))
    await near.close()
    await below.publish_many("jobs", range(20, 40))
    assert await payloads(far, 20) == list(range(20, 40))


async def test_the_key_bounds_what_crosses_each_way(tree, centre, join):
    rights = {"publish": ["p.>"], "subscribe": ["config.>"], "serve": ["p.cmd.>"]}
    below, above = await join(await tree.leaf(centre, "p", **rights)), await join(centre)
    up, down = await above.subscribe(">"), await below.subscribe(">")
    member = await below.subscribe(">", group="g")
    for topic in ("secret", "p.cmd.a", "config.a"):
        await above.publish(topic, topic)
    assert await payloads(down, 1) == ["config.a"]
    assert await payloads(member, 1) == ["p.cmd.a"]
    for topic in ("other.a", "p.a"):
        await below.publish(topic, topic)
    assert await payloads(up, 4) == ["secret", "p.cmd.a", "config.a", "p.a"]
    for each in (up, down, member):
        await each.close()
    await below.serve("config.ask", lambda _: "forged")
    await below.serve("p.cmd.ask", lambda _: "fine")
    assert await above.request("p.cmd.ask", None) == "fine"
    with pytest.raises(NoResponders):
        await above.request("config.ask", None)


async def test_a_leaf_that_ignores_its_key_is_stopped_above(tree, centre, join):
    plant = await tree.leaf(centre, "p", publish=["p.>"])
    lying = plant._backend.uplinks.leaf.bridge
    lying._key, lying._sends = bridge.ANYONE, (">",)
    below, above = await join(plant), await join(centre)
    up, down = await above.subscribe(">"), await below.subscribe("secret")
    await above.publish("secret", "secret")
    await above.flush()
    for topic in ("other.a", "p.a"):
        await below.publish(topic, topic)
    assert await payloads(up, 2) == ["secret", "p.a"]
    await tree.until(centre, lost=1, error="may not publish to 'other.a'")
    assert not down.pending


async def test_a_leaf_works_alone_and_links_up_when_the_centre_comes(tree, centre, join):
    url = await centre.create_key("plant", leaf=True)
    await centre.close()
    plant = await tree.start("plant", uplink=url)
    below = await join(plant)
    reader = await below.subscribe("t")
    await below.publish("t", "alone")
    assert await payloads(reader, 1) == ["alone"]
    assert reader.interruptions == 1
    uplink = await tree.until(plant, state="down", error=url.split("@")[1].split("?")[0])
    assert url.split("@")[0][7:] not in repr(uplink)
    centre = await tree.start("centre")
    await tree.until(plant, state="up", error=None)
    above = await join(centre)
    await above.publish("t", "linked")
    assert await payloads(reader, 1) == ["linked"]
    await above.serve("ask", lambda _: 1)
    await above.close()
    await centre.close()
    await until(lambda: reader.interruptions == 2)
    with pytest.raises(NoResponders):
        await below.request("ask", None, timeout=100)


async def test_a_cut_is_told_at_both_ends_and_events_wait_for_the_link(tree, join, monkeypatch):
    monkeypatch.setattr(bridge, "GRACE_SECONDS", 0.01)
    centre = await tree.start("centre")
    plant, relay = await tree.relayed(centre, "plant")
    below, above = await join(plant), await join(centre)
    up, down = await above.subscribe("up"), await below.subscribe("down")
    await above.subscribe("slow", group="g")
    asking = asyncio.create_task(below.request("slow", None, timeout=100))
    await until(lambda: centre.stats().published)
    relay.weather = Weather(loss=1)
    for link in list(centre._state().server.sessions._links):
        if link.peer[1] in {each.getsockname()[1] for each in relay._backs.values()}:
            link.close()
    plant._backend.uplinks.leaf._session.link.close()
    await until(lambda: up.interruptions and down.interruptions)
    with pytest.raises(NoResponders, match="may or may not"):
        await asking
    with pytest.raises(NoResponders, match="uplink that is down"):
        await below.request("slow", None, timeout=100)
    await below.publish("up", 1)
    await above.publish("down", 2)
    relay.weather = Weather()
    assert await payloads(up, 1) + await payloads(down, 1) == [1, 2]


async def test_a_silent_centre_holds_up_no_client_and_each_loss_is_counted(tree, join, monkeypatch):
    centre = await tree.start("centre")
    limits = Limits(inbox_bytes=2**18, stall_seconds=0.05)
    plant, relay = await tree.relayed(centre, "plant", limits=limits)
    below, reader = await join(plant), await (await join(centre)).subscribe("t", capacity=1000)
    monkeypatch.setattr(bridge, "SETTLE_SECONDS", 0.05)
    monkeypatch.setattr(bridge, "GRACE_SECONDS", 0.05)
    relay.weather = Weather(loss=1)
    await below.subscribe("anything")
    waiting = await join(plant, overflow="wait")
    await waiting.publish("t", b"")
    await waiting.flush(10)
    for _ in range(99):
        await below.publish("t", bytes(10_000))
    await below.flush()
    relay.weather = Weather()
    await until(lambda: reader.pending + reader.dropped == 100)
    assert reader.dropped > 10
    await tree.until(plant, lost=reader.dropped)


async def test_a_publisher_that_waits_is_paced_by_a_reader_across_the_uplink(tree, centre, join):
    below = await join(await tree.leaf(centre, "plant"), overflow="wait")
    reader = await (await join(centre)).subscribe("t", capacity=4)
    await below.publish_many("t", range(50))
    flushing = asyncio.create_task(below.flush())
    assert await payloads(reader, 20) == list(range(20))
    assert not flushing.done()
    assert await payloads(reader, 30) == list(range(20, 50))
    await flushing


async def test_what_is_too_large_to_cross_is_counted_and_holds_up_nothing(tree, join):
    centre = await tree.start("centre", max_payload=1000)
    plant = await tree.leaf(centre, "plant")
    below, above = await join(plant), await join(centre)
    reader = await above.subscribe("t")
    await below.publish_many("t", [b"a", bytes(1100), bytes(1000)])
    assert await payloads(reader, 2) == [b"a", bytes(1000)]
    assert reader.dropped == 1
    await tree.until(plant, lost=1, error="--max-payload")
    await above.serve("ask", lambda _: 1)
    await below.serve("big", lambda _: bytes(2000))
    with pytest.raises(NoResponders, match="--max-payload"):
        await below.request("ask", bytes(2000))
    with pytest.raises(RemoteError, match="--max-payload"):
        await above.request("big", None)


@pytest.mark.long
async def test_the_largest_payload_crosses_both_ways(tree, join):
    centre = await tree.start("centre", max_payload=3 * 2**20)
    below = await join(await tree.leaf(centre, "plant", Limits(payload_bytes=3 * 2**20)))
    await (await join(centre)).serve("echo", lambda event: event.payload)
    assert await below.request("echo", bytes(3 * 2**20), timeout=60) == bytes(3 * 2**20)


async def test_a_request_that_nobody_waits_for_is_forgotten_across_the_uplink(tree, join):
    centre = await tree.start("centre")
    below = await join(await tree.leaf(centre, "plant", Limits(heartbeat_seconds=0.05)))
    mute = await (await join(centre)).subscribe("t")
    asking = asyncio.create_task(below.request("t", None, timeout=100))
    await mute.get(20)
    assert centre._backend.dispatcher.requests.open
    asking.cancel()
    await until(lambda: not centre._backend.dispatcher.requests.open)


async def test_a_key_without_leaf_or_revoked_or_rotated_is_refused_in_plain_words(
    tree, centre, join
):
    await tree.until(
        await tree.start("plain", uplink=centre.url), state="refused", error="with --leaf"
    )
    plant = await tree.leaf(centre, "plant")
    await (await join(plant)).serve("ask", lambda _: 1)
    await centre.revoke_key("plant")
    with pytest.raises(NoResponders):
        await (await join(centre)).request("ask", None)
    await tree.until(plant, state="refused", error="revoked")
    assert await centre.uplinks() == []
    other = await tree.leaf(centre, "other")
    url = await centre.rotate_key("other", grace=0)
    await tree.until(other, state="refused", error="rotated")
    await other.close()
    await tree.until(await tree.start("other", uplink=url), state="up")


@pytest.mark.long
async def test_a_cycle_is_refused_by_name_and_a_redial_is_none(tree, centre):
    region = await tree.leaf(centre, "region")
    plant = await tree.leaf(region, "plant")
    url = await plant.create_key("hq", leaf=True)
    await centre.close()
    centre = await tree.start("centre", uplink=url)
    stations, found = (centre, region, plant), []
    async with asyncio.timeout(60):
        while sorted(each.state for each in found) != ["refused", "up", "up"]:
            await asyncio.sleep(0.01)
            found = [(await station.uplinks())[0] for station in stations]
    (error,) = [each.error for each in found if each.state == "refused"]
    assert "cycle" in error
    assert all(name in error for name in ("hq", "region", "plant"))


@pytest.mark.long
async def test_a_mesh_is_a_centre(tree, mesh, join):
    one, other = await mesh.stations(2)
    below, above = await join(await tree.leaf(one, "plant")), await join(other)
    await below.serve("down", lambda _: "plant")
    await (await join(one)).serve("down", lambda _: "one")
    up = await above.subscribe("up")
    async with asyncio.timeout(20):
        while not up.pending:
            await below.publish("up", 1)
            await asyncio.sleep(0.01)
    assert (await up.get()).origin.station == "plant"
    assert {await above.request("down", None) for _ in range(6)} == {"one"}
    answers = await asyncio.wait_for(above.request_many("down", None, timeout=100), 20)
    assert sorted(answers) == ["one", "plant"]
    await tree.until(other, "plant", state="up")
    with pytest.raises(InvalidRequest, match="no uplink"):
        Station("unused", store=mesh.store, backplane=mesh.nats.url, uplink=one.url)


async def test_a_bound_on_the_key_counts_what_it_refuses(tree, centre, join):
    below = await join(await tree.leaf(centre, "plant", max_events=10))
    reader = await (await join(centre)).subscribe("t")
    await below.publish_many("t", range(100))
    assert await payloads(reader, 10) == list(range(10))
    await tree.until(centre, lost=90, error="--max-events")


async def test_nats_clients_ask_and_answer_across_an_uplink(tree, join, exits):
    centre = await tree.start("centre", nats="127.0.0.1:0")
    below = await join(await tree.leaf(centre, "plant"))
    client = await nats_py.connect(centre.nats_url, allow_reconnect=False)
    exits.push_async_callback(client.close)

    async def respond(message):
        await message.respond(b"centre")

    await client.subscribe("up", cb=respond)
    await client.flush()
    await below.serve("down", lambda _: b"plant")
    assert (await client.request("down", b"", timeout=20)).data == b"plant"
    assert await below.request("up", b"", timeout=20) == b"centre"
