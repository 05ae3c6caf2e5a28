"""`discard="oldest"`: a slow reader works on the newest event."""

import asyncio
from textwrap import dedent

import pytest

from broker import InvalidRequest, NoResponders, sync
from tests.processes import until


async def test_a_full_inbox_makes_room_and_counts_the_old_event(station, join):
    node = await join(station, overflow="wait")
    events = await node.subscribe("t", capacity=3, discard="oldest", type=int)
    for number in range(5000):
        await node.publish("t", number)
    await node.flush(30)
    assert (events.pending, events.dropped) == (3, 4997)
    assert [each.payload for each in await events.get_many()] == [4997, 4998, 4999]
    await until(lambda: station.stats().dropped == 4997)
    with pytest.raises(InvalidRequest, match='"newest" or "oldest"'):
        await node.subscribe("t", discard="old")


async def test_the_asker_of_a_request_that_is_pushed_out_is_told(station, join):
    node = await join(station)
    requests = await node.subscribe("t", capacity=1, discard="oldest")
    first, second = (asyncio.ensure_future(node.request("t", n, timeout=30)) for n in (1, 2))
    with pytest.raises(NoResponders, match="no room"):
        await first
    await (request := await requests.get()).reply(request.payload)
    assert await second == 2


async def test_a_blocking_reader_gets_the_newest(station):
    def read():
        with sync.connect(station.url) as node:
            events = node.subscribe("t", capacity=1, discard="oldest")
            node.publish_many("t", range(100))
            node.flush()
            return events.get(30).payload, events.dropped

    assert await asyncio.to_thread(read) == (99, 99)


@pytest.mark.parametrize("transport", ["quic", "local"])
async def test_a_stage_that_blocks_its_loop_goes_on_with_the_newest_frame(
    station, join, child, transport
):
    source = """
        import asyncio, sys, time, broker

        async def main(url, transport):
            node = await broker.connect(url, transport=transport)
            frames = await node.subscribe("t", capacity=1, discard="oldest")
            print("ready")
            async for frame in frames:
                print([frame.payload[0], frames.dropped])
                time.sleep(0.7)
                input()
                await node.publish("result", 1)

        asyncio.run(main(*sys.argv[1:]))
        """
    node, stage = (
        await join(station, transport="local"),
        await child(dedent(source), station.url, transport),
    )
    await stage.line()
    await node.publish("t", [0])
    assert await stage.json() == [0, 0]
    for number in range(1, 41):  # More than a window, so that some wait at the station.
        await node.publish("t", [number, bytes(200_000)])
    await node.flush()
    stage.tell()
    assert await stage.json() == [40, 39]
