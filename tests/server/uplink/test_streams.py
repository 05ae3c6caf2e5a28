"""Streams that are forwarded, and mirrors."""

import asyncio
import shutil

import pytest

from broker import Conflict, Forbidden, InvalidRequest
from broker.server.uplink import pumps


@pytest.fixture(autouse=True)
def hasty(monkeypatch):
    monkeypatch.setattr(pumps, "RETRY_SECONDS", 0.02)


async def until(stream, **expected):
    """Wait for what `info().uplink` says. An `error` need only be a part."""
    for _ in range(3000):
        found = (await stream.info()).uplink
        if all(
            value in (found.error or "")
            if key == "error" and value
            else getattr(found, key) == value
            for key, value in expected.items()
        ):
            return found
        await asyncio.sleep(0.01)
    pytest.fail(f"{found} never came to have {expected}")


async def records(stream, last_seq):
    """All that it holds, once it has come that far."""
    async with asyncio.timeout(30):
        while (await stream.info()).last_seq < last_seq:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return [record async for record in stream.records(follow=False)]


async def payloads(stream, last_seq):
    return [record.payload for record in await records(stream, last_seq)]


async def test_records_go_up_two_levels_once_with_their_headers_and_first_time(tree, centre, join):
    region = await tree.leaf(centre, "region")
    nodes = [await join(each) for each in (await tree.leaf(region, "plant"), region, centre)]
    top = await nodes[2].open_stream("all", ["p.>"])
    await nodes[1].open_stream("near", ["p.>"], forward=True)
    own = await nodes[0].open_stream("own", ["p.>"], forward=True)
    live = await nodes[2].subscribe("p.>")
    await own.append("p.a", 0, headers={"k": "v"})
    await nodes[0].publish("p.b", 1)
    await nodes[0].flush()
    await own.append_many("p.a", range(2, 100))
    first, found = await records(own, 100), await records(top, 100)
    assert [(e.topic, e.payload, e.headers) for e in found] == [
        (e.topic, e.payload, e.headers) for e in first
    ]
    assert [(e.origin.station, e.origin.sender, e.origin.stored_at) for e in found] == [
        ("plant", nodes[0].id, e.stored_at) for e in first
    ]
    assert first[0].origin is None and found[0].sender != nodes[0].id
    await nodes[0].publish("p.end", None)
    assert [(await live.get(20)).payload for _ in range(101)] == [*range(100), None]
    assert await payloads(top, 101) == [*range(100), None]
    await until(own, lag=0, missed=0, error=None)


async def test_an_event_is_stored_by_the_first_stream_on_its_way_up(tree, centre, join):
    above = await join(centre)
    top = await above.open_stream("all", ["p.>"])
    below = await join(await tree.leaf(centre, "plant"))
    own = await below.open_stream("own", ["p.kept"])
    for topic in ("p.a", "p.kept", "p.b"):
        await below.publish(topic, topic)
    assert [(e.payload, e.origin.station) for e in await records(top, 2)] == [
        ("p.a", "plant"),
        ("p.b", "plant"),
    ]
    assert await payloads(own, 1) == ["p.kept"]


async def test_a_backlog_drains_unprompted_and_both_ends_count_what_a_limit_took(
    tree, centre, join
):
    plant = await tree.leaf(centre, "plant")
    await (await join(centre)).open_stream("all", ["p.>"])
    own = await (await join(plant)).open_stream("own", ["p.>"], forward=True)
    await own.append_many("p.a", range(10))
    await until(own, lag=0)
    await centre.close()
    await own.append_many("p.a", range(10, 5000))
    await own.purge(before_seq=41)
    await plant.close()
    plant = await tree.start("plant")
    await until(own, lag=4960, missed=30, error="the uplink is down")
    centre = await tree.start("centre")
    top = (await join(centre)).stream("all")
    assert await payloads(top, 4970) == [*range(10), *range(40, 5000)]
    await until(own, lag=0, missed=30, error=None)
    for station in (plant, centre):
        await tree.until(station, backlog=0, missed=30)


async def test_what_can_never_cross_is_said_and_holds_up_nothing_else(tree, join):
    centre = await tree.start("centre", max_payload=1000)
    plant = await tree.leaf(centre, "plant", publish=["p.>"], subscribe=["config.>"])
    below, above = await join(plant), await join(centre)
    top = await above.open_stream("top", ["p.a.>", "q.>"])
    await above.open_stream("secret")
    own, homeless, forbidden = [
        await below.open_stream(name, [pattern], forward=True)
        for name, pattern in (("own", "p.a.>"), ("homeless", "p.b.>"), ("forbidden", "q.>"))
    ]
    await homeless.append("p.b.x", 1)
    await forbidden.append("q.x", 1)
    await own.append_many("p.a.x", [1, bytes(2000), 3])
    assert await payloads(top, 2) == [1, 3]
    await until(own, lag=0, missed=1, error="--max-payload")
    await until(homeless, lag=1, error="no stream above holds 'p.b.>'")
    await until(forbidden, lag=1, error="may not publish to 'q.>'")
    await until(await below.open_stream("secret", mirror=True), error="no right")
    await until(await below.open_stream("absent", mirror=True), error="'absent'")
    assert "may not publish" in (await tree.until(centre, backlog=2)).streams["forbidden"].error
    assert await payloads(await above.open_stream("late", ["p.b.>"]), 1) == [1]
    await until(homeless, lag=0, missed=0, error=None)


async def test_each_record_finds_the_stream_that_holds_its_topic_even_later(tree, centre, join):
    below, above = await join(await tree.leaf(centre, "plant")), await join(centre)
    a, b = await above.open_stream("a", ["p.a"]), await above.open_stream("b", ["p.b"])
    own = await below.open_stream("own", ["p.*"], forward=True)
    for number, topic in enumerate("abcabc"):
        await below.publish(f"p.{topic}", number)
    assert (await payloads(a, 2), await payloads(b, 2)) == ([0, 3], [1, 4])
    await until(own, lag=0, missed=2, error="no stream above holds 'p.c'")
    await b.delete()
    await a.update(patterns=["p.*"])
    assert await payloads(a, 6) == [0, 3, 1, 2, 4, 5]
    await until(own, lag=0, missed=0)


@pytest.mark.parametrize(
    ("restored", "how"), [("centre", "copy"), ("plant", "copy"), ("plant", "backup")]
)
async def test_a_restored_station_neither_loses_nor_doubles(tree, centre, join, restored, how):
    stations = {"centre": centre, "plant": await tree.leaf(centre, "plant")}
    top = await (await join(centre)).open_stream("all", ["p.>"])
    own = await (await join(stations["plant"])).open_stream("own", ["p.>"], forward=True)
    await own.append_many("p.a", range(10))
    await records(top, 10)
    data, copy = tree.directory / restored, tree.directory / "copy"
    if how == "backup":
        await stations[restored].backup(copy)
    await stations[restored].close()
    if how == "copy":
        shutil.copytree(data, copy)
    stations[restored] = await tree.start(restored)
    await own.append_many("p.a", range(10, 20))
    await records(top, 20)
    for station in stations.values():
        await station.close()
    shutil.rmtree(data)
    copy.rename(data)
    own = (await join(await tree.start("plant"))).stream("own")
    await own.append_many("p.a", range(20, 35))
    top = (await join(await tree.start("centre"))).stream("all")
    assert await payloads(top, 35) == list(range(35))
    await until(own, lag=0, missed=0, error="back in time" if restored == "plant" else None)


async def test_a_stream_that_is_made_again_at_either_end_is_followed(tree, centre, join):
    plant = await tree.leaf(centre, "plant")
    below, above = await join(plant), await join(centre)
    top = await above.open_stream("all", ["p.>"])
    own = await below.open_stream("own", ["p.>"], forward=True)
    await own.append_many("p.a", [1, 2])
    await until(own, lag=0)
    await top.delete()
    await until(own, error="no stream above")
    await own.append("p.a", 3)
    await own.delete()
    await tree.until(centre, missed=1, error="'own' was deleted at seq 3, with 1 records")
    await below.open_stream("own", ["p.>"], forward=True)
    await own.append("p.a", 4)
    assert await payloads(await above.open_stream("all", ["p.>"]), 1) == [4]
    await top.delete()
    assert await payloads(await above.open_stream("all", ["p.>"]), 1) == [4]


@pytest.mark.long
async def test_a_new_key_goes_on_where_the_old_one_was_and_keeps_to_its_rate(tree, centre, join):
    plant = await tree.leaf(centre, "plant")
    top = await (await join(centre)).open_stream("all", ["p.>"])
    own = await (await join(plant)).open_stream("own", ["p.>"], forward=True)
    await own.append("p.a", 0)
    await records(top, 1)
    await centre.revoke_key("plant")
    await own.append_many("p.a", range(1, 1200))
    await plant.close()
    await tree.start("plant", uplink=await centre.create_key("new", leaf=True, max_events=1000))
    assert await payloads(top, 1200) == list(range(1200))


async def test_a_mirror_has_the_same_seqs_and_is_read_only(tree, centre, join):
    region = await tree.leaf(centre, "region")
    nodes = [await join(each) for each in (await tree.leaf(region, "plant"), region, centre)]
    top = await nodes[2].open_stream("settings", ["config.>"], keep_last=True)
    for number in range(9):
        await top.append(f"config.{number % 3}", number, headers={"n": str(number)})
    await nodes[1].open_stream("settings", mirror=True)
    mirror = await nodes[0].open_stream("settings", mirror=True)
    assert ((info := await mirror.info()).patterns, info.keep_last) == (["config.>"], True)
    live = await nodes[0].subscribe("config.>")
    await top.remove("config.0")
    await top.append("config.1", "new")
    await nodes[0].publish("config.2", "from below")
    await records(mirror, 12)
    ours, theirs = await mirror.latest(), await top.latest()
    assert len(ours) == 2
    assert [(e.seq, e.payload, e.sender, e.stored_at) for e in ours] == [
        (e.seq, e.payload, e.sender, e.stored_at) for e in theirs
    ]
    assert sorted([(await live.get(20)).payload for _ in range(2)]) == ["from below", "new"]
    assert not live.pending
    with pytest.raises(Forbidden, match="read-only mirror"):
        await mirror.append("config.1", 1)
    with pytest.raises(Forbidden, match="read-only mirror"):
        await mirror.remove("config.1")
    await until(mirror, lag=0, missed=0, error=None)


async def test_a_mirror_says_what_it_missed_and_begins_again_with_its_source(tree, centre, join):
    plant = await tree.leaf(centre, "plant")
    top = await (await join(centre)).open_stream("log")
    await top.append_many("log.a", range(5))
    mirror = await (await join(plant)).open_stream("log", mirror=True, max_bytes=2**20)
    await records(mirror, 5)
    await plant.close()
    await top.append_many("log.a", range(5, 3000))
    await top.purge(before_seq=11)
    plant = await tree.start("plant")
    found = await records(mirror, 3000)
    assert [(e.seq, e.payload) for e in found] == [
        (n + 1, n) for n in (*range(5), *range(10, 3000))
    ]
    assert found[5].missed == 5
    await tree.until(centre, backlog=0, missed=5)
    epoch = (await mirror.info()).epoch
    await top.delete()
    await until(mirror, error="no stream 'log'")
    await (await join(centre)).open_stream("log")
    await top.append("log.a", "anew")
    await until(mirror, error="made anew")
    assert await payloads(mirror, 1) == ["anew"]
    with pytest.raises(Conflict):
        await anext(mirror.records(after_seq=1, epoch=epoch))


async def test_a_station_with_no_uplink_says_so_and_bad_settings_are_refused(centre, join):
    node = await join(centre)
    own = await node.open_stream("own", forward=True)
    await own.append("own.a", 1)
    await until(own, lag=1, error="no uplink")
    assert (await (await node.open_stream("own")).info()).uplink.mode == "forward"
    with pytest.raises(Conflict, match="mirror"):
        await node.open_stream("own", mirror=True)
    assert (await own.update(forward=False)).uplink is None
    assert (await own.update(forward=True)).uplink.lag == 1
    with pytest.raises(Forbidden, match="--subscribe"):
        writer = await join(await centre.create_key("writer", publish=["config.>"]))
        await writer.open_stream("config", mirror=True)
    with pytest.raises(InvalidRequest, match="like the stream above"):
        await node.open_stream("both", forward=True, mirror=True)


@pytest.mark.long
async def test_records_go_to_a_mesh_whichever_of_its_stations_is_there(tree, mesh, join):
    one, other = await mesh.stations(2)
    url = await one.create_key("plant", leaf=True)
    both = url.split("@")[0] + "@" + mesh.url(one, other).split("@")[1]
    own = await (await join(await tree.start("plant", uplink=both))).open_stream("p", forward=True)
    await (await join(one)).open_stream("p")
    await own.append_many("p.a", range(50))
    await until(own, lag=0)
    used, spare = (one, other) if one._backend.uplinks.bridges.open else (other, one)
    await used.close()
    await own.append_many("p.a", range(50, 100))
    assert await payloads((await join(spare)).stream("p"), 100) == list(range(100))


async def test_a_slow_backlog_moves_to_tcp_and_stays_on_quic_without_it(
    tree, centre, join, monkeypatch
):
    monkeypatch.setattr("broker.server.uplink.leaf.SLOW_SECONDS", 0)
    top = await (await join(centre)).open_stream("all", ["*.a"])
    for number, (name, bound) in enumerate({"free": None, "bound": 1}.items(), 1):
        plant = await tree.leaf(centre, name, max_connections=bound)
        own = await (await join(plant)).open_stream("own", [f"{name}.a"], forward=True)
        await own.append_many(f"{name}.a", range(3000))
        assert (await payloads(top, 3000 * number))[-3000:] == list(range(3000))
        second = plant._backend.uplinks.leaf.above._second
        assert (second and second.transport) == (None if bound else "tcp")
