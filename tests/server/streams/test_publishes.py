"""Plain publishes on a stream's topics."""

import asyncio
import gc
import sys
import threading
from contextlib import contextmanager

import pytest

from broker import Unavailable, Unconfirmed
from broker.server.store.database import DatabaseFailed
from broker.server.streams import appending, throttle
from station_protocol.operations.streams import Append, Batch
from station_protocol.runs import join_payloads
from tests.processes import until
from tests.server.streams.reading import history, take

PAYLOADS = join_payloads([bytes(60_000)])


@contextmanager
def stalled(station):
    """Within this the store's writer stands still."""
    going = threading.Event()
    station._backend.store.streams.write("stall", lambda tx: going.wait(60))
    try:
        yield
    finally:
        going.set()


async def test_they_are_stored_by_the_time_that_flush_returns(node, jobs):
    other, live = await node.open_stream("other"), await node.subscribe(">")
    topics = ["jobs.a", "free.a", "other.a", "jobs.b"] * 5
    for number, topic in enumerate(topics):
        await node.publish(topic, number)
    await node.flush()
    for stream in (jobs, other):
        assert [(each.topic, each.payload, each.sender) for each in await history(stream)] == [
            (topic, number, node.id)
            for number, topic in enumerate(topics)
            if topic.startswith(stream.name)
        ]
    assert [event.payload for event in await take(live, 20)] == list(range(20))
    assert live.pending == 0

    await node.stream("jobs").update(patterns=["jobs.b"])
    await other.delete()
    for topic in topics[:4]:
        await node.publish(topic, None, headers={"a": "b"})
    await node.flush()
    assert [(each.topic, each.headers) for each in await history(jobs, 10)] == [
        ("jobs.b", {"a": "b"})
    ]


async def test_a_store_that_is_behind_slows_that_publisher_alone(lone, join):
    node, bystander = await join(lone), await join(lone)
    jobs, payload = await node.open_stream("jobs"), bytes(100_000)
    waiting = lone._backend.streams._throttle

    async def publish():
        for _ in range(100):
            await node.publish("jobs.a", payload)

    with stalled(lone):
        publishing = asyncio.create_task(publish())
        await until(lambda: waiting._unfinished > node.limits.publish_window / 2)
        await bystander.publish("free.a", 0)
        await bystander.flush()
        await asyncio.wait([publishing], timeout=0.2)
        assert not publishing.done()
        assert waiting._unfinished < 2 * node.limits.publish_window
        with pytest.raises(TimeoutError):
            await node.flush(0.05)
    await publishing
    await node.flush()
    assert (await jobs.info()).records == 100


async def test_a_store_that_refuses_is_reported(lone, join, monkeypatch):
    def refuse(tx, **_):
        raise DatabaseFailed("the disk is full")

    node = await join(lone)
    await node.open_stream("jobs")
    monkeypatch.setattr(appending, "record", refuse)
    for number in range(3):
        await node.publish("jobs.a", number)
    with pytest.raises(Unconfirmed, match="the disk is full") as refusal:
        await node.flush()
    assert refusal.value.count == 3


async def test_one_session_cannot_fill_the_queue_that_all_share(lone, join, monkeypatch):
    monkeypatch.setattr(throttle, "SESSION_BYTES", 100_000)
    greedy, modest = await join(lone), await join(lone)
    jobs, op = await modest.open_stream("jobs"), Append("jobs", [Batch("jobs.a", PAYLOADS)])
    with stalled(lone):
        calls = [asyncio.ensure_future(greedy._connection.call(op)) for _ in range(3)]
        with pytest.raises(Unavailable, match="behind"):
            await calls.pop()
        calls += [
            asyncio.ensure_future(each.stream("jobs").append("jobs.a", 0))
            for each in (greedy, modest)
        ]
        await greedy.flush()
    await asyncio.gather(*calls)
    assert (await jobs.info()).records == 4, "the library waited, and tried again"


async def test_finding_a_topics_stream_costs_the_same_among_a_thousand(lone):
    def steps(streams):
        held = {f"s{n}": (f"s{n}.>", f"all.*.s{n}") for n in range(streams)}
        holders._replace(held)
        calls = []
        gc.collect()  # Or a finalizer's calls could be counted.
        sys.setprofile(lambda *call: calls.append(call))
        found = [holders.of(topic) for topic in ("free.a", "s1.a.b", "all.x.s1", "s1", "all.x")]
        sys.setprofile(None)
        assert [sorted(each) for each in found] == [[], ["s1"], ["s1"], [], []]
        return len(calls)

    holders = lone._backend.streams._holders
    assert steps(2) == steps(1000)


async def test_an_append_passes_a_flood_of_publishes_and_rooms_wait_for_neither(
    lone, join, monkeypatch
):
    monkeypatch.setattr(throttle, "ADMITTED_BYTES", 0)
    flooder, other = await join(lone), await join(lone)
    jobs, room = await other.open_stream("jobs"), await other.open_room("ops")
    waiting = lone._backend.streams._throttle
    with stalled(lone):
        for _ in range(15):
            await flooder.publish("jobs.a", bytes(100_000))
        await until(lambda: waiting._unfinished > 1_500_000)
        before = waiting._unfinished
        appending = asyncio.ensure_future(jobs.append("jobs.b", 0))
        await room.say("not held up")
        await until(lambda: waiting._unfinished > before)
    assert await appending < 8
    await flooder.flush()
    assert (await jobs.info()).records == 16
