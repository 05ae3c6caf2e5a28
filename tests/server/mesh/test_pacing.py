"""Waiting publishers and queue groups across stations."""

import asyncio

import pytest

from tests.processes import until
from tests.server.mesh.reading import drained, flush


async def test_a_publisher_waits_for_the_slowest_reader_at_any_station(mesh, join):
    east, west = await mesh.stations(2, stall_seconds=60)
    publisher = await join(east, overflow="wait")
    near, far = [await (await join(each)).subscribe("t") for each in (east, west)]
    sent = 0

    async def publish():
        nonlocal sent
        for sent in range(10_000):
            await publisher.publish("t", sent)

    async def read(events):
        return [(await events.get(30)).payload for _ in range(10_000)]

    work = asyncio.gather(publish(), read(near))
    await until(lambda: far.pending >= 256)
    await asyncio.sleep(0.3)
    assert sent < 3000
    assert await read(far) == (await work)[1] == list(range(10_000))
    assert near.dropped == far.dropped == 0


@pytest.mark.parametrize("group", [None, "workers"])
async def test_a_reader_at_another_station_that_takes_nothing_is_given_up(mesh, join, group):
    east, west = await mesh.stations(2, stall_seconds=0.3)
    publisher, reader = await join(east, overflow="wait"), await join(west)
    events = await reader.subscribe("t", group=group)
    await asyncio.wait_for(publisher.publish_many("t", range(3000)), 30)
    await flush(publisher, reader)
    assert (await drained(events), events.dropped) == (list(range(256)), 2744)


async def test_a_publisher_stops_waiting_for_a_station_that_has_gone(mesh, join):
    east, west = await mesh.stations(2, stall_seconds=600)
    publisher, reader = await join(east, overflow="wait"), await join(west)
    events = await reader.subscribe("t")
    publishing = asyncio.create_task(publisher.publish_many("t", range(10_000)))
    await until(lambda: events.pending >= 256)
    await west.close()
    await asyncio.wait_for(publishing, 30)
    await publisher.flush(30)


@pytest.mark.parametrize("overflow", ["drop", "wait"])
@pytest.mark.parametrize("busy_at", [0, 1, 2])
async def test_a_group_gives_by_free_room_across_stations(mesh, join, overflow, busy_at):
    stations = await mesh.stations(3)
    publisher = await join(stations[0], overflow=overflow)
    nodes = [await join(stations[at]) for at in (busy_at, 1)]
    busy, free = [await node.subscribe("t", group="workers") for node in nodes]
    taken = []

    async def work():
        async for event in free:
            taken.append(event.payload)

    working = asyncio.create_task(work())
    for start in range(0, 2000, 20):
        await publisher.publish_many("t", range(start, start + 20))
        await publisher.flush()
    await until(lambda: len(taken) + busy.pending + busy.dropped + free.dropped == 2000)
    await free.close()
    await working
    assert (busy.pending, busy.dropped, free.dropped) == (256, 0, 0)
    assert sorted(taken + await drained(busy)) == list(range(2000))
