"""Batches, large payloads, groups and waiting publishers, on each kind of link."""

import asyncio
from random import Random

import pytest

from broker import TooLarge
from tests.processes import until

MIB = 1 << 20


async def test_batch_calls_keep_the_accounts_of_single_ones(world):
    publisher, reader = await world.join(), await world.join()
    events = await reader.subscribe("t")
    with pytest.raises(TooLarge):
        await publisher.publish_many("t", [b"not sent either", bytes(MIB + 1)])
    await publisher.publish("t", 0)
    await publisher.publish_many("t", range(1, 9999))
    await publisher.publish("t", 9999)
    await publisher.flush()
    await reader.flush()
    assert (events.pending, events.dropped) == (256, 9744)
    batches = [await events.get_many(100) for _ in range(3)]
    assert list(map(len, batches)) == [100, 100, 56]
    assert [event.payload for batch in batches for event in batch] == list(range(256))
    with pytest.raises(TimeoutError):
        await events.get_many(timeout=0.01)
    stats = world.station.stats
    await until(lambda: stats().dropped == 9744)
    assert (stats().published, stats().delivered) == (10_000, 256)


async def test_a_raised_payload_limit_holds_for_events_requests_and_replies(world):
    size = (3 if world.transport == "quic" else 16) * MIB
    await world.start(payload_bytes=size)
    node, large = await world.join(), Random(1).randbytes(1024) * (size // 1024)
    events = await node.subscribe("t")
    with pytest.raises(TooLarge, match=str(size)):
        await node.publish("t", large + b"!")
    asking = asyncio.create_task(node.request("t", large, timeout=60))
    request = await events.get(60)
    await request.reply(request.payload)
    await node.publish("t", "small")
    assert await asking == large
    assert (await events.get(60)).payload == "small"


async def test_a_waiting_publisher_goes_at_its_readers_pace_across_cuts(world):
    await world.start(short={"stall_seconds": 60})
    publisher, reader = await world.join(overflow="wait"), await world.join()
    events, other = await reader.subscribe("t", capacity=16), await reader.subscribe("u")
    sent = 0

    async def publish():
        nonlocal sent
        for sent in range(2000):
            await publisher.publish("t", sent)

    publishing = asyncio.create_task(publish())
    await until(lambda: events.pending >= 16)
    await (await world.join()).publish("u", "other publishers go on")
    await other.get(20)
    assert await publisher.rooms() is not None
    assert sent < 500
    for number in range(2000):
        assert (await events.get(20)).payload == number
        if number in (100, 1000):
            world.cut(publisher if number == 100 else reader)
    await publishing
    assert events.dropped == 0


async def test_a_reader_that_takes_nothing_is_not_waited_for_until_it_reads_again(world):
    await world.start(short={"stall_seconds": 0.5})
    publisher, reader = await world.join(overflow="wait"), await world.join()
    events, now = await reader.subscribe("t"), publisher._connection.clock.now
    began = now()
    await publisher.publish_many("t", range(2000))
    await publisher.flush()
    assert world.limits.stall_seconds <= now() - began + 0.01
    await reader.flush()
    assert (events.pending, events.dropped) == (256, 1744)
    await events.get_many()
    await until(lambda: not world.station.stats().inbox_depth)
    publishing = asyncio.create_task(publisher.publish_many("t", range(2000)))
    assert [(await events.get(20)).payload for _ in range(2000)] == list(range(2000))
    await publishing


async def test_a_group_passes_over_a_member_that_is_full_or_away(world):
    publisher, *nodes = [await world.join() for _ in range(4)]
    full, away, free = [await node.subscribe("t", group="g", capacity=8) for node in nodes]
    await world.take_away(nodes[1])
    taken = 0
    for number in range(60):
        await publisher.publish("t", number)
        await publisher.flush()
        await nodes[2].flush()
        while free.pending:
            taken += len(await free.get_many())
    world.bring_back(nodes[1])
    for node in nodes:
        await node.flush()
    assert (full.pending, away.pending, taken + free.pending) == (8, 0, 52)
    assert full.dropped == away.dropped == free.dropped == 0
