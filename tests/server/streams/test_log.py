"""Appending and replaying."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from broker import Closed, Conflict, InvalidRequest, Limits, NotFound, Station, TooLarge, sync
from station_protocol.operations.streams import Append, Batch
from tests.server.streams.reading import assert_idle, history, seqs, take


async def test_a_record_comes_back_as_it_was_appended_and_reaches_subscribers(node, jobs):
    live = await node.subscribe("jobs.>")
    payloads = [b"\x00\xff", "é", {"n": [1, None]}]
    assert await jobs.append("jobs.a", payloads[0], headers={"trace": "1"}) == 1
    assert await jobs.append_many("jobs.b", payloads[1:]) == range(2, 4)
    assert await jobs.append_many("jobs.b", []) == range(0)
    records = await history(jobs)
    assert [(r.seq, r.topic, r.payload, r.sender, r.headers) for r in records] == [
        (1, "jobs.a", payloads[0], node.id, {"trace": "1"}),
        (2, "jobs.b", payloads[1], node.id, {}),
        (3, "jobs.b", payloads[2], node.id, {}),
    ]
    assert abs(records[0].stored_at / 1000 - time.time()) < 60
    events = await take(live, 3)
    assert ([each.payload for each in events], events[0].headers) == (payloads, {"trace": "1"})
    assert (await jobs.info()).records == 3, "what went to subscribers was not stored again"


async def test_concurrent_appends_keep_their_order_and_share_commits(station, jobs, join):
    commits = []
    other = (await join(station, "bob")).stream("jobs")
    station._backend.store.on_commit = commits.append
    mine, theirs = await asyncio.gather(
        *(
            asyncio.gather(*(stream.append(f"jobs.{n % 7}", n) for n in range(1000)))
            for stream in (jobs, other)
        )
    )
    assert sorted(mine + theirs) == list(range(1, 2001))
    assert mine == sorted(mine)
    assert len(commits) <= 20
    records = await history(jobs)
    assert [(records[seq - 1].topic, records[seq - 1].payload) for seq in mine] == [
        (f"jobs.{n % 7}", n) for n in range(1000)
    ]


async def test_one_refused_append_takes_none_of_its_neighbours_with_it(lone, join):
    node = await join(lone)
    jobs = await node.open_stream("jobs")
    topics = ["jobs.a", "jobs.a", "other.a", "jobs.b", "jobs.*", "jobs.a"]
    results = await asyncio.gather(*(jobs.append(t, 0) for t in topics), return_exceptions=True)
    assert [each if isinstance(each, int) else type(each) for each in results] == [
        *(1, 2, InvalidRequest, 3, InvalidRequest, 4)
    ]
    assert "holds jobs.>" in results[2].message
    with pytest.raises(TooLarge):
        await jobs.append("jobs.a", bytes(node.limits.payload_bytes + 1))
    with pytest.raises(InvalidRequest, match="header"):
        await jobs.append("jobs.a", 0, headers={"a": 1})
    with pytest.raises(NotFound, match="open it first"):
        await node.stream("none").append("none.a", 0)
    with pytest.raises(InvalidRequest, match="must be a list"):
        await jobs.append_many("jobs.a", "text")
    for payloads, topics in [(b"\x92\x01", "jobs.a"), (b"\x90", "jobs.a"), (b"\x91\x01", [])]:
        (answer,) = await node._connection.call(Append("jobs", [Batch(topics, payloads)]))
        assert answer.refusal.code == "invalid_request"
    assert (await jobs.info()).last_seq == 4


async def test_more_than_a_call_holds_is_still_one_range(node, jobs):
    payloads = [n.to_bytes(300) for n in range(8000)] + [bytes(node.limits.payload_bytes)]
    for _ in range(2):
        stored = await jobs.append_many("jobs.a", payloads, idempotency_key="k", expect_seq=0)
        assert stored == range(1, 8002)
    assert [record.payload for record in await history(jobs)] == payloads


async def test_a_repeat_stores_nothing(station, jobs, lose_answers):
    waiting = lose_answers(station, Append)
    assert await jobs.append("jobs.a", "once", expect_seq=0) == 1
    assert not waiting
    keyed = [jobs.append("jobs.a", n, idempotency_key=f"key {n % 2}") for n in range(6)]
    assert await asyncio.gather(*keyed) == [2, 3] * 3
    assert await jobs.append("jobs.b", "its own", idempotency_key="key 0") == 4
    assert [record.payload for record in await history(jobs)] == ["once", 0, 1, "its own"]


async def test_expect_seq_is_a_compare_and_set(station, jobs, join):
    async def count_up(stream):
        for _ in range(5):
            while True:
                last = await stream.last("jobs.count")
                value, seq = (last.payload, last.seq) if last else (0, 0)
                try:
                    await stream.append("jobs.count", value + 1, expect_seq=seq)
                    break
                except Conflict as error:
                    assert error.details["last_seq"] > seq

    other = (await join(station, "bob")).stream("jobs")
    await asyncio.gather(*map(count_up, (jobs, jobs, other, other)))
    assert (await jobs.last("jobs.count")).payload == 20


async def test_replay_goes_on_live_from_a_number_a_pattern_or_a_time(jobs, clock):
    await asyncio.gather(*(jobs.append(f"jobs.{'ab'[n % 2]}", n) for n in range(6)))
    await clock.advance(60)
    await jobs.append_many("jobs.a", [6, 7])
    assert seqs(await history(jobs, 3)) == [4, 5, 6, 7, 8]
    assert seqs(await history(jobs, 1, "*.a")) == [3, 5, 7, 8]
    later = datetime.now(UTC) + timedelta(seconds=30)
    assert seqs(await history(jobs, since=later)) == [7, 8]
    assert seqs(await history(jobs, since=(await jobs.last("jobs.a")).stored_at)) == [7, 8]
    assert len(await history(jobs, since=timedelta(hours=1))) == 8
    assert len(await history(jobs, since=datetime.min)) == 8
    assert await history(jobs, since=datetime.max) == []
    assert await history(jobs, since=later + timedelta(hours=1)) == []
    with pytest.raises(InvalidRequest, match="milliseconds"):
        jobs.records(since=time.time())
    with pytest.raises(Conflict, match="ends at seq 8"):
        await history(jobs, 9)

    reader = jobs.records(6, "jobs.a")
    assert seqs(await take(reader, 2)) == [7, 8]
    await assert_idle(reader)
    await jobs.append("jobs.b", 8)
    await jobs.append("jobs.a", 9)
    assert (await anext(reader)).seq == 10
    await jobs.delete()
    with pytest.raises(NotFound):
        await anext(reader)


async def test_the_newest_record_of_each_topic(node, jobs):
    state = await node.open_stream("state", keep_last=True)
    for stream in (jobs, state):
        name = stream.name
        for turn in range(2):
            topics = [f"{name}.{n:04}.{'xy'[n % 2]}" for n in range(1100)]
            await asyncio.gather(*(stream.append(topic, turn) for topic in topics))
        await stream.append_many(topics[0], [2, 3])
        latest = await stream.latest()
        assert [(each.topic, each.payload) for each in latest] == [
            (topic, 1 if n else 3) for n, topic in enumerate(topics)
        ]
        assert [each.topic for each in await stream.latest("*.*.y")] == topics[1::2]
        assert (await stream.last(topics[0])).seq == 2202
        assert await stream.last(f"{name}.none") is None
    assert (await state.info()).records == 1100
    assert seqs(await history(state)) == [*range(1102, 2201), 2202]


async def test_a_reader_outlasts_a_kill_and_misses_nothing(process, join):
    node = await join(process)
    jobs = await node.open_stream("jobs")
    reader = jobs.records()
    await jobs.append_many("jobs.a", range(3))
    assert seqs(await take(reader, 3)) == [1, 2, 3]
    await assert_idle(reader)
    await process.kill()
    appending = asyncio.gather(*(jobs.append("jobs.a", n) for n in range(3, 6)))
    await process.start()
    assert await appending == [4, 5, 6]
    assert [record.payload for record in await take(reader, 3)] == [3, 4, 5]


async def test_a_backup_holds_streams_under_another_epoch(station, node, jobs, tmp_path, join):
    await jobs.append_many("jobs.a", range(3))
    await (await jobs.consume("workers").get()).reject("no")
    before = await jobs.info()
    await station.backup(tmp_path / "backup")
    async with Station(tmp_path / "backup", port=0) as restored:
        other = await join(restored)
        copy = other.stream("jobs")
        assert await history(copy) == await history(jobs)
        assert (await copy.info()).groups == before.groups
        with pytest.raises(Conflict, match="restored"):
            await history(copy, 2, epoch=before.epoch)
        await other.close()
    await jobs.delete()
    await (await node.open_stream("jobs")).append_many("jobs.a", range(3))
    with pytest.raises(Conflict, match="made anew"):
        await history(jobs, 2, epoch=before.epoch)


async def test_the_blocking_client(process):
    with sync.connect(process.url) as node:
        jobs = node.open_stream("jobs", "jobs.>")
        assert jobs.append_many("jobs.a", range(50)) == range(1, 51)
        assert seqs(jobs.records(47, follow=False)) == [48, 49, 50]
        for job in jobs.consume("workers"):
            job.reject("odd") if job.payload % 2 else job.ack()
            if job.seq == 40:
                break
        with jobs.consume("workers") as consumer:
            job = next(consumer)
            assert job.seq == 41
            job.extend()
            job.retry(60)
        node.flush()
        assert len(jobs.dead_letters("workers")) == 20
        assert [(each.name, each.groups[0].lag) for each in node.streams()] == [("jobs", 10)]


async def test_closing_a_node_ends_the_appends_that_wait(lone, join):
    node = await join(lone)
    jobs = await node.open_stream("jobs")
    appends = [asyncio.ensure_future(jobs.append("jobs.a", n)) for n in range(5)]
    await asyncio.sleep(0)
    await node._connection.abort()
    assert {type(each) for each in await asyncio.gather(*appends, return_exceptions=True)} == {
        Closed
    }


async def test_a_payload_as_large_as_the_station_allows(tmp_path, join):
    limits = Limits(payload_bytes=4 << 20)
    async with Station(tmp_path, port=0, limits=limits) as station:
        node = await join(station, transport="local")
        jobs, payloads = await node.open_stream("jobs"), [b"a", bytes(4 << 20), b"b"]
        assert await jobs.append_many("jobs.a", payloads) == range(1, 4)
        await node.publish("jobs.a", payloads[1])
        await node.flush()
        for source in (jobs.records(), jobs.consume("workers")):
            assert [each.payload for each in await take(source, 4)] == [*payloads, payloads[1]]
        await node.close()
