"""Removing one topic's records."""

import pytest

from broker import Forbidden
from broker.server.streams import pruning
from station_protocol.operations.streams import ReadRecords, RemoveTopic
from tests.server.streams.reading import history


async def test_a_topic_goes_from_among_the_others_in_steps(station, node, jobs, join, monkeypatch):
    monkeypatch.setattr(pruning, "STEP_ROWS", 2)
    for number in range(9):
        await node.publish(f"jobs.{'ab'[number % 3 > 0]}", number)
    await node.flush()
    for topic in "aba":
        await jobs.append(f"jobs.{topic}", topic, idempotency_key=topic * 2)
    remove = RemoveTopic("jobs", "jobs.a")
    with pytest.raises(Forbidden):
        await (await join(station, "bob"))._connection.call(remove)
    assert [await node._connection.call(remove) for _ in range(2)] == [4, 0]
    kept = [(record.seq, record.payload) for record in await history(jobs)]
    assert kept == [(2, 1), (3, 2), (5, 4), (6, 5), (8, 7), (9, 8), (11, "b")]
    assert ((await jobs.info()).records, await jobs.last("jobs.a")) == (7, None)
    assert await jobs.append("jobs.a", 0, idempotency_key="aa", expect_seq=0) == 12
    assert (await jobs.purge(), (await jobs.info()).bytes) == (8, 0)


async def test_a_removed_value_leaves_one_mark_for_readers_and_none_for_others(node):
    state, call = await node.open_stream("state", keep_last=True), node._connection.call
    for _ in range(2):
        seq = await state.append("state.a", 1, expect_seq=0)
        assert await call(RemoveTopic("state", "state.a")) == 1
    (mark,) = (await call(ReadRecords("state"))).runs
    assert (mark.seqs, mark.topics, mark.removed) == (seq + 1, "state.a", True)
    assert (await state.last("state.a"), (await state.info()).records) == (None, 0)
    await state.append("state.b", 2)
    assert (await state.consume("workers").get(30)).topic == "state.b"
