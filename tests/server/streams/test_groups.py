"""Consumer groups."""

import asyncio
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from broker import Conflict, Consumer, InvalidRequest, Limits, NotFound, Station, TooMany
from broker.server.streams.groups import leasing
from station_protocol.operations.groups import Settle, Take, Verdict
from tests.processes import until
from tests.server.streams.reading import assert_idle, progress, seqs, take


async def test_each_job_goes_to_one_member_of_each_group(station, jobs, join):
    done, everything = [], asyncio.Event()

    async def work(node):
        async for job in node.stream("jobs").consume("workers"):
            done.append((job.seq, job.deliveries))
            await job.ack()
            if len(done) == 3000:
                everything.set()

    nodes = [await join(station) for _ in range(3)]
    workers = asyncio.gather(*map(work, nodes))
    for _ in range(3):
        await jobs.append_many("jobs.a", range(1000))
    await everything.wait()
    for node in nodes:
        await node.flush()
        await node.close()
    await workers
    assert sorted(done) == [(seq, 1) for seq in range(1, 3001)]
    assert await progress(jobs) == {}
    assert seqs(await take(jobs.consume("archive"), 3)) == [1, 2, 3]


async def test_a_job_with_no_ack_goes_to_another_and_the_late_ack_says_so(
    station, node, jobs, join, clock
):
    await jobs.append_many("jobs.a", ["slow", "lost", "kept"])
    slow, lost, kept = await take(jobs.consume("workers", ack_wait=30, prefetch=1), 3)
    assert await progress(jobs) == {"lag": 3, "held": 3}
    await kept.extend(100)
    await clock.advance(31)
    await slow.ack()
    await node.flush()  # Late, but nobody else had it yet.

    other = (await join(station)).stream("jobs").consume("workers")
    again = await other.get(30)
    assert (again.payload, again.deliveries) == ("lost", 2)
    await assert_idle(other)
    with pytest.raises(Conflict):
        await lost.extend()
    await lost.ack()
    await kept.ack()
    await kept.ack()
    with pytest.raises(Conflict, match="longer ack_wait") as late:
        await node.flush()
    assert late.value.details["seqs"] == [2]
    await node.flush()
    assert await progress(jobs) == {"lag": 1, "held": 1}


async def test_delays_hold_a_job_back_and_no_other(node, jobs, clock):
    await jobs.append("jobs.a", "later", delay=100)
    await jobs.append("jobs.a", "now")
    consumer = jobs.consume("workers")
    job = await consumer.get(30)
    assert job.payload == "now"
    await job.retry(delay=200)
    await node.flush()
    for payload, deliveries in [("later", 1), ("now", 2)]:
        await assert_idle(consumer)
        await clock.advance(100)
        job = await consumer.get(30)
        assert (job.payload, job.deliveries) == (payload, deliveries)
        await job.ack()
    await jobs.append("jobs.a", "soon", delay=0.05)
    assert (await consumer.get(30)).payload == "soon"


async def test_many_delayed_jobs_cost_the_next_one_few_commits(jobs, monkeypatch):
    await asyncio.gather(*(jobs.append_many("jobs.a", [1, 2], delay=100) for _ in range(300)))
    await jobs.append("jobs.a", "now")
    monkeypatch.setattr(leasing, "take", writes := Mock(wraps=leasing.take))
    assert (await jobs.consume("workers", prefetch=1).get(30)).payload == "now"
    assert writes.call_count == 1
    assert await progress(jobs) == {"lag": 601, "held": 1}


async def test_dead_letters_say_why_and_can_be_redriven(node, jobs, clock):
    await jobs.append_many("jobs.a", ["rejected", "retried", "ignored"], headers={"a": "b"})
    consumer = jobs.consume("workers", ack_wait=30, max_deliveries=2, prefetch=1)
    for count in (3, 2):
        for job in await take(consumer, count):
            if job.payload == "rejected":
                await job.reject("bad\x00input")
            elif job.payload == "retried":
                await job.retry(delay=1)
        await node.flush()
        await clock.advance(31)
    letters = await jobs.dead_letters("workers")
    assert [(each.payload, each.deliveries, each.reason, each.headers) for each in letters] == [
        ("rejected", 1, "bad\x00input", {"a": "b"}),
        ("retried", 2, "retried on delivery 2, which was the last", {"a": "b"}),
        ("ignored", 2, "no ack within 30 s", {"a": "b"}),
    ]
    assert await jobs.dead_letters("workers", after_seq=1, limit=1) == letters[1:2]
    assert await progress(jobs) == {"dead_letters": 3}
    assert await jobs.discard_dead_letters("workers", [2, 9]) == 1
    assert await jobs.redrive("workers") == 2
    assert [(job.seq, job.deliveries) for job in await take(consumer, 2)] == [(1, 1), (3, 1)]
    assert await jobs.dead_letters("workers") == []


async def test_a_job_that_kills_its_worker_takes_no_innocent_one_with_it(node, jobs, clock):
    await jobs.append_many("jobs.a", range(10))
    call = node._connection.call
    while runs := (taken := await call(Take("jobs", "workers", 10, max_deliveries=2))).runs:
        held = [seq for run in runs for seq in run.numbers()]
        if 5 in held:
            await clock.advance(31)
        else:
            await call(Settle("jobs", "workers", [Verdict(taken.lease, "ack", held)]))
    assert seqs(await jobs.dead_letters("workers")) == [5]
    assert await progress(jobs) == {"dead_letters": 1}


async def test_a_verdict_on_a_stretch_is_late_only_for_what_its_lease_lacks(node, jobs):
    await jobs.append_many("jobs.a", range(10))
    call = node._connection.call
    lease = (await call(Take("jobs", "workers", 8))).lease

    def ack(*seqs, more=0):
        return call(Settle("jobs", "workers", [Verdict(lease, "ack", list(seqs), more=more)]))

    assert await ack(4, 1, 4) == []
    assert await ack(1, more=8) == [1, 4, 9]
    assert await progress(jobs) == {"lag": 2}
    with pytest.raises(InvalidRequest, match="names one job"):
        await ack(more=1)
    with pytest.raises(TooMany):
        await ack(1, more=2**40)


async def test_a_slow_worker_holds_no_job_that_an_idle_one_could_do(station, jobs, join, clock):
    clock.stop()  # So that no hold runs out: the worker itself must hand its jobs back.
    await jobs.append_many("jobs.a", range(100))
    await jobs.consume("workers", prefetch=1).get(30)
    hurried = jobs.consume("workers", ack_wait=2)
    for job in await take(hurried, 2):
        await job.extend(60)
    idle = (await join(station)).stream("jobs").consume("workers")
    rest = await take(idle, 97)
    assert sorted((job.seq, job.deliveries) for job in rest) == [(n, 1) for n in range(4, 101)]


async def test_a_wait_that_was_given_up_keeps_no_job(lone, join):
    jobs = await (await join(lone)).open_stream("jobs")
    await assert_idle(jobs.consume("workers", prefetch=1))
    await jobs.append("jobs.a", 1)
    assert (await jobs.consume("workers").get(30)).deliveries == 1


async def test_leaving_a_loop_or_closing_hands_back_what_was_not_started(lone, join):
    jobs = await (await join(lone)).open_stream("jobs")
    await jobs.append_many("jobs.a", range(20))
    async for job in jobs.consume("workers", ack_wait=3600):
        await job.ack()
        if job.seq == 3:
            break
    closing = jobs.consume("workers", ack_wait=3600)
    asking = asyncio.ensure_future(anext(closing, None))
    lone._backend.store.streams.on_commit = lambda _: asyncio.ensure_future(closing.close())
    if job := await asking:
        await job.retry(0)
    await closing.close()
    rest = await take(jobs.consume("workers"), 17)
    assert sorted(seqs(rest)) == list(range(4, 21))
    assert sum(each.deliveries for each in rest) == 17 + bool(job)


async def test_a_fast_worker_asks_ahead_and_hands_that_back_too(node, jobs, monkeypatch):
    monkeypatch.setattr("broker.client.streams.consumer.STALE_SECONDS", 60)
    monkeypatch.setattr(Consumer, "_next_take", lambda self: replace(self._take, limit=4096))
    await jobs.append_many("jobs.a", [bytes(400)] * 5000)
    consumer = jobs.consume("workers", prefetch=4096, ack_wait=3600)
    async for job in consumer:
        await job.ack()
        if job.seq == 1500:
            await until(lambda: consumer._ahead.done())
            assert consumer._ahead.result()[1].runs
            assert (await progress(jobs))["held"] <= 4096
            break
    rest = jobs.consume("workers", ack_wait=3600)
    assert sorted((job.seq, job.deliveries) for job in await take(rest, 3500)) == [
        (seq, 1) for seq in range(1501, 5001)
    ]


async def test_repeated_calls_neither_count_twice_nor_look_late(station, node, jobs, lose_answers):
    await jobs.append_many("jobs.a", range(2))
    waiting = lose_answers(station, Take, Settle)
    job = await jobs.consume("workers").get(30)
    assert (job.seq, job.deliveries) == (1, 1)
    await job.ack()
    await node.flush()
    assert not waiting
    assert await progress(jobs) == {"lag": 1}


async def test_a_group_may_take_some_topics_and_can_be_deleted(jobs):
    await jobs.append_many("jobs.other", range(5000))
    await asyncio.gather(*(jobs.append(f"jobs.{'ab'[n % 2]}", n) for n in range(6)))
    consumer = jobs.consume("workers", pattern="*.b")
    assert [job.payload for job in await take(consumer, 3)] == [1, 3, 5]
    with pytest.raises(Conflict, match="pattern"):
        await jobs.consume("workers").get(30)
    await assert_idle(consumer)
    await jobs.delete_group("workers")
    with pytest.raises(NotFound, match="deleted"):
        await consumer.get(30)
    assert (await jobs.info()).groups == []
    for wrong in ({"ack_wait": 0}, {"max_deliveries": 0}, {"prefetch": 0}):
        with pytest.raises(InvalidRequest, match=next(iter(wrong))):
            jobs.consume("workers", **wrong)


async def test_a_session_that_ends_hands_its_jobs_on(station, jobs, join):
    await jobs.append_many("jobs.a", range(20))
    leaving = await join(station)
    *done, _started = await take(leaving.stream("jobs").consume("workers", ack_wait=3600), 3)
    for job in done:
        await job.ack()
    await leaving.close()
    rest = await take(jobs.consume("workers"), 18)
    assert sorted((job.seq, job.deliveries) for job in rest) == [
        (3, 2),
        *((seq, 1) for seq in range(4, 21)),
    ]


HOLDER = """
import sys, broker
node = broker.sync.connect(sys.argv[1], transport=sys.argv[2])
print(node.stream("jobs").consume("workers", ack_wait=3600).get().seq)
input()
"""


@pytest.mark.parametrize("transport", ["tcp", "quic"])
async def test_a_killed_worker_loses_its_job_soon(
    transport, tmp_path, exits, join, child, monkeypatch
):
    monkeypatch.setattr("broker.server.sessions.session.REDIAL_SECONDS", 0.01)
    limits = Limits(heartbeat_seconds=0.1, silence_seconds=600)
    station = await exits.enter_async_context(Station(tmp_path, port=0, limits=limits))
    jobs = await (await join(station)).open_stream("jobs")
    await jobs.append("jobs.a", 0)
    holder = await child(HOLDER, station.url, transport)
    assert await holder.line() == "1"
    await holder.kill()
    assert (await jobs.consume("workers").get(30)).deliveries == 2


async def test_a_time_out_of_zero_gives_what_the_station_has(lone, join, monkeypatch):
    monkeypatch.setattr("broker.client.streams.polling.ANSWER_SECONDS", 60)
    node = await join(lone)
    jobs = await node.open_stream("jobs")
    await jobs.append_many("jobs.a", range(3))
    for source in (jobs.consume("workers", prefetch=1), jobs.records()):
        assert [(await source.get(0)).seq for _ in range(3)] == [1, 2, 3]
        with pytest.raises(TimeoutError):
            await source.get(0)
    with pytest.raises(NotFound):
        await node.stream("typo").consume("workers").get(0)
