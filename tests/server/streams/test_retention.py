"""Retention, purge and delete."""

import asyncio
import random
from unittest.mock import AsyncMock

import pytest

from broker import NotFound
from broker.server.access import audit
from broker.server.store.migrations.v2_streams import TABLES
from broker.server.streams import pruning
from station_protocol.operations.admin import ReadAudit
from tests.server.streams.reading import history, progress, seqs, take


async def test_records_expire_and_those_who_were_overtaken_are_told(node, clock, caplog):
    jobs = await node.open_stream("jobs", max_age=100)
    await jobs.append_many("jobs.old", range(10), idempotency_key="k")
    consumer = jobs.consume("workers", prefetch=1, ack_wait=1000)
    dead, retried, held = await take(consumer, 3)
    await dead.reject()
    await retried.retry(delay=1)
    await node.flush()
    await clock.advance(60)
    await jobs.append("jobs.new", 10)
    await clock.advance(60)

    info = await jobs.info()
    assert (info.first_seq, info.last_seq, info.records) == (11, 11, 1)
    assert await jobs.last("jobs.old") is None
    assert await progress(jobs) == {"lag": 2, "held": 1, "missed": 8, "dead_letters": 1}
    reader = jobs.records(after_seq=4)
    record, job = await reader.get(30), await consumer.get(30)
    assert (record.seq, record.missed, reader.missed) == (11, 6, 6)
    assert (job.seq, job.missed, consumer.missed) == (11, 8, 8)
    assert "6 records" in caplog.text
    assert "8 jobs" in caplog.text
    await held.ack()
    await node.flush()
    assert await jobs.append("jobs.old", 0, idempotency_key="k", expect_seq=0) == 12


async def test_max_bytes_holds_after_every_append(node):
    jobs = await node.open_stream("jobs", max_bytes=10_000)
    for count in (1, 500, 3, 40):
        stored = await jobs.append_many("jobs.a", [bytes(200)] * count)
        info = await jobs.info()
        assert info.bytes <= 10_000
        assert seqs(await history(jobs)) == list(range(info.first_seq, stored.stop))
    assert info.bytes > 9_700
    await jobs.append("jobs.a", bytes(20_000))
    assert (await jobs.info()).records == 1, "the newest record always stays"


async def test_lower_limits_apply_to_what_is_there(node, jobs, clock):
    await jobs.append_many("jobs.a", [bytes(100)] * 100)
    await jobs.update(max_bytes=1100)
    await clock.advance(0)
    assert (await jobs.info()).records == 10


async def test_delete_leaves_no_row_behind(station, node, jobs, monkeypatch):
    monkeypatch.setattr(pruning, "STEP_ROWS", 2)
    for n in range(7):
        await jobs.append_many(f"jobs.{n}", range(3), idempotency_key="k")
    first, _ = await take(jobs.consume("workers", prefetch=1), 2)
    await first.reject()
    assert await jobs.purge(before_seq=17) == 16
    assert seqs(await history(jobs)) == [17, 18, 19, 20, 21]
    await jobs.delete()
    with pytest.raises(NotFound):
        await jobs.info()
    tables = [sql.split()[2] for sql in TABLES if "CREATE TABLE" in sql and "receipts" not in sql]
    rows = await station._backend.store.streams.read(
        lambda tx: [tx.all(f"SELECT * FROM {t}") for t in tables]
    )
    assert not any(rows)
    deeds = await audit.read(station._backend.store, ReadAudit())
    assert sorted(each.action for each in deeds if each.target == "jobs") == [
        *("stream.create", "stream.delete", "stream.purge")
    ]
    assert await (await node.open_stream("again", ["jobs.>"])).append("jobs.a", 0) == 1


async def test_purge_and_delete_free_the_disk(lone, join, tmp_path):
    lone._backend.streams._janitor.sweep = AsyncMock(
        return_value=None
    )  # Its read delays a checkpoint.

    def size():
        return sum(file.stat().st_size for file in (tmp_path / "data").glob("streams.db*"))

    jobs = await (await join(lone)).open_stream("jobs")
    for free in (jobs.purge, jobs.delete):
        await jobs.append_many("jobs.a", [bytes(100_000)] * 60)
        assert size() > 6_000_000
        await free()
        assert size() < 1_000_000


@pytest.mark.parametrize("keep_last", [False, True])
async def test_the_log_and_a_group_agree_with_a_model(node, clock, keep_last):
    chance = random.Random(keep_last)
    jobs = await node.open_stream("jobs", keep_last=keep_last)
    consumer = jobs.consume("workers", ack_wait=30)
    log, done = {}, set()
    for _ in range(30):
        topics = [f"jobs.{chance.randrange(6)}" for _ in range(chance.choice((1, 3, 30)))]
        payloads = [chance.randbytes(chance.choice((1, 9000))) for _ in topics]
        stored = await asyncio.gather(*map(jobs.append, topics, payloads))
        log |= zip(stored, zip(topics, payloads, strict=True), strict=True)
        if keep_last:
            newest = {topic: seq for seq, (topic, _) in log.items()}
            log = {seq: log[seq] for seq in sorted(newest.values())}
        job = await consumer.get(30)
        assert job.seq not in done
        if chance.random() < 0.5:
            await job.ack()
            done.add(job.seq)
        if chance.random() < 0.3:
            before = chance.randint(min(log), max(log))
            assert await jobs.purge(before) == sum(seq < before for seq in log)
            log = {seq: log[seq] for seq in log if seq >= before}
        after, pattern = chance.randrange(max(log)), chance.choice((None, "jobs.1"))
        assert [(r.seq, r.topic, r.payload) for r in await history(jobs, after, pattern)] == [
            (seq, *log[seq]) for seq in log if seq > after and pattern in (None, log[seq][0])
        ]
        assert (await jobs.info()).records == len(log)
    await consumer.close()
    await node.flush()
    await clock.advance(31)
    rest = await take(jobs.consume("workers"), len(log.keys() - done))
    assert sorted(seqs(rest)) == sorted(log.keys() - done)
    await jobs.purge()
    assert (await jobs.info()).bytes == 0
