import asyncio

import pytest
from msgspec.structs import replace

from broker import Station
from broker.server.store.migrate import migrate
from tests.server.streams.reading import assert_idle, history, progress, seqs, take
from tests.servers import Nats


@pytest.fixture
async def nodes(tmp_path, postgres, exits, join):
    """One at each of two stations."""
    options = {"store": postgres.new_database(), "backplane": exits.enter_context(Nats()).url}
    stations = [Station(tmp_path / name, port=0, **options) for name in "ab"]
    return [await join(await exits.enter_async_context(each)) for each in stations]


async def test_stations_share_one_log_and_its_groups(nodes):
    here, there = await nodes[0].open_stream("jobs"), nodes[1].stream("jobs")
    live = await nodes[1].subscribe("jobs.>")
    reader, consumer = there.records(), there.consume("workers", prefetch=1)
    for waiting in (reader, consumer):
        await assert_idle(waiting)
    await here.append("jobs.a", "first")
    assert [(await each.get(30)).payload for each in (live, reader)] == ["first"] * 2
    job = await consumer.get(30)

    other = here.consume("workers", prefetch=1)
    await assert_idle(other)
    await job.retry(0)
    job = await other.get(30)
    assert (job.seq, job.deliveries) == (1, 2)
    await job.ack()
    await nodes[0].flush()
    assert await progress(there) == {}

    async def append(stream):
        return [await stream.append("jobs.a", 0, idempotency_key=str(n)) for n in range(30)]

    assert await asyncio.gather(append(here), append(there)) == [list(range(2, 32))] * 2
    assert seqs(await take(reader, 30)) == list(range(2, 32))
    await nodes[1].flush()
    assert len(await take(live, 30)) == 30
    assert live.pending == 0


async def test_a_publish_at_another_station_is_stored_once_from_the_start(nodes):
    await nodes[0].subscribe("s.>")
    for number in range(10):
        stream = await nodes[0].open_stream(f"s{number}", [f"s.{number}"])
        await nodes[1].publish(f"s.{number}", number)
        await nodes[1].flush()
        assert [record.payload for record in await history(stream)] == [number]


async def test_migrating_keeps_records_groups_and_cursors(tmp_path, postgres, join):
    async def look(station):
        node = await join(station)
        jobs = await node.open_stream("jobs")
        await jobs.append_many("jobs.a", [b"\x00", "\x00"], headers={"a": "b"}, idempotency_key="k")
        if not (await jobs.info()).groups:
            await (await jobs.consume("workers").get(30)).reject("why")
        info = await jobs.info()
        epochs.append(info.epoch)
        kept = await history(jobs, 1, epoch=epochs[0])
        groups = [replace(group, workers=[]) for group in info.groups]  # They end with their node.
        seen = replace(info, epoch="", groups=groups), kept, await jobs.dead_letters("workers")
        await node.close()
        return seen

    url, epochs = postgres.new_database(), []
    async with Station(tmp_path, port=0) as station:
        before = await look(station)
    await migrate(tmp_path, url)
    async with Station(tmp_path, port=0, store=url) as station:
        assert await look(station) == before
