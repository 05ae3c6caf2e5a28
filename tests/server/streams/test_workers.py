"""A job is its worker's for as long as that lives. Here a lease lasts 0.8 s, and not 25."""

import asyncio
import shlex
import sys
import time
from dataclasses import replace

import psutil
import pytest

from broker import Limits, Station, sync
from broker.server.streams.groups import settling
from station_protocol.urls import parse_url
from tests.processes import Child, StationProcess, until
from tests.server.streams.reading import assert_idle, progress, seqs, take
from tests.servers import Nats

BRIEF = {"heartbeat_seconds": 0.1, "silence_seconds": 0.6}

ASYNC = """
import asyncio, sys, broker
async def main(url, transport):
    async with broker.connect(url, transport=transport) as node:
        async for job in node.stream("jobs").consume("workers"):
            if job.payload == "long":
                print(job.seq)
                input()
            await job.ack()
            print("acked", job.seq, job.deliveries) if job.payload else None
asyncio.run(main(*sys.argv[1:]))
"""
BLOCKING = """
import sys, broker
node = broker.sync.connect(sys.argv[1], transport=sys.argv[2])
for job in node.stream("jobs").consume("workers"):
    print(job.seq)
    input()
    job.ack()
    print("acked", job.seq, job.deliveries)
"""


async def reaches(stream, **counts):
    async with asyncio.timeout(30):
        while await progress(stream) != counts:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def outlasts_leases(stream, seconds=1.2):
    with pytest.raises(TimeoutError):
        await stream.consume("workers").get(seconds)


@pytest.fixture
async def brief(tmp_path, exits):
    return await exits.enter_async_context(Station(tmp_path, port=0, limits=Limits(**BRIEF)))


async def test_a_worker_that_blocks_keeps_its_job_on_each_transport(brief, join, child):
    jobs = await (await join(brief)).open_stream("jobs")
    ways = [(ASYNC, "quic"), (ASYNC, "tcp"), (ASYNC, "local"), (BLOCKING, "quic")]
    workers = [await child(source, brief.url, transport) for source, transport in ways]
    await jobs.append_many("jobs.a", ["long"] * 4)
    held = [await each.line() for each in workers]
    await outlasts_leases(jobs)
    (group,) = (await jobs.info()).groups
    assert (group.held, sum(each.held for each in group.workers)) == (4, 4)
    assert 1.2 <= group.oldest_held < 120
    for worker, seq in zip(workers, held, strict=True):
        worker.tell()
        assert await worker.line() == f"acked {seq} 1"
    await reaches(jobs)


HOLDS_THE_GIL = ASYNC.replace("input()", "__import__('ctypes').PyDLL(None).getchar()")


@pytest.mark.long
async def test_a_call_that_holds_the_gil_keeps_its_job_until_it_is_suspended(
    tmp_path, exits, join, child
):
    limits = Limits(heartbeat_seconds=1, silence_seconds=3, resume_seconds=1)
    station = await exits.enter_async_context(Station(tmp_path, port=0, limits=limits))
    jobs = await (await join(station)).open_stream("jobs")
    url = await station.create_key("workers", max_connections=2)
    steady, suspended = [await child(HOLDS_THE_GIL, url, each) for each in ("quic", "tcp")]
    await jobs.append_many("jobs.a", ["long"] * 2)
    first, second = await steady.line(), await suspended.line()
    await outlasts_leases(jobs, 10)
    suspended.freeze()
    job = await jobs.consume("workers").get(30)
    assert (str(job.seq), job.deliveries) == (second, 2)
    await job.ack()
    steady.tell()
    assert await steady.line() == f"acked {first} 1"
    await reaches(jobs)


async def test_the_helper_process_ends_with_its_worker(lone, join, child):
    jobs = await (await join(lone)).open_stream("jobs")
    await jobs.append_many("jobs.a", ["long"] * 2)
    worker = await child(ASYNC, lone.url, "tcp")
    await worker.line()
    (of_killed,) = psutil.Process(worker.process.pid).children()
    others = set(psutil.Process().children())
    node = await join(lone)
    await node.stream("jobs").consume("workers").get(30)
    (of_closed,) = set(psutil.Process().children()) - others
    await node.close()
    assert not of_closed.is_running()
    await worker.kill()
    await until(lambda: not of_killed.is_running() or of_killed.status() == psutil.STATUS_ZOMBIE)


async def test_blocking_holds_back_no_ack_and_no_job_that_was_fetched(lone, join, child):
    jobs = await (await join(lone)).open_stream("jobs")
    await jobs.append_many("jobs.a", [None] * 99 + ["long"] + [None] * 100)
    assert await (await child(ASYNC, lone.url, "tcp")).line() == "100"
    await reaches(jobs, lag=101, held=1)
    rest = await take(jobs.consume("workers"), 100)
    assert sorted((job.seq, job.deliveries) for job in rest) == [(n, 1) for n in range(101, 201)]


async def test_a_frozen_worker_loses_its_jobs_and_starts_no_more_of_them(brief, join, child):
    jobs = await (await join(brief)).open_stream("jobs")
    await jobs.append_many("jobs.a", [None, "long", "fetched", "fetched"])
    worker = await child(ASYNC, brief.url, "tcp")
    assert await worker.line() == "2"
    while (await jobs.info()).groups[0].lag != 3:  # noqa: ASYNC110
        await asyncio.sleep(0)
    worker.freeze()
    taken = await take(jobs.consume("workers"), 3)
    assert sorted((job.seq, job.deliveries) for job in taken)[1:] == [(3, 1), (4, 1)]
    await asyncio.sleep(0.3)
    worker.tell()
    worker.thaw()
    await jobs.append("jobs.a", "new")
    assert [await worker.line() for _ in range(2)] == ["acked 2 1", "acked 5 1"]


@pytest.mark.parametrize("stop", [pytest.param("kill", marks=pytest.mark.long), "terminate"])
async def test_a_restart_takes_no_job_from_its_worker(stop, tmp_path, exits, join):
    limits = {"heartbeat_seconds": 0.1, "silence_seconds": 5}
    station = await exits.enter_async_context(StationProcess(tmp_path, limits))
    node = await join(station, transport="tcp")
    jobs = await node.open_stream("jobs")
    await jobs.append("jobs.a", 0)
    job = await jobs.consume("workers").get(30)
    await getattr(station, stop)()
    await station.start()
    await outlasts_leases((await join(station)).stream("jobs"), 0.3)
    await job.ack()
    await node.flush()
    assert await progress(jobs) == {}


@pytest.mark.long
async def test_a_worker_keeps_its_job_when_its_station_in_a_mesh_dies(
    tmp_path, exits, join, postgres, child
):
    shared = {"store": postgres.new_database(), "backplane": exits.enter_context(Nats()).url}
    limits = {"heartbeat_seconds": 0.5, "silence_seconds": 4}
    first, second = [
        await exits.enter_async_context(StationProcess(tmp_path / each, limits, **shared))
        for each in "ab"
    ]
    jobs = await (await join(second)).open_stream("jobs")
    await jobs.append("jobs.a", "long")
    second.freeze()
    worker = await child(ASYNC, both(first, second), "quic")
    await asyncio.sleep(2)
    second.thaw()
    assert await worker.line() == "1"
    first.freeze()
    await outlasts_leases(jobs, 12)
    worker.tell()
    assert await worker.line() == "acked 1 1"
    await reaches(jobs)


def both(first, second):
    one, other = parse_url(first.url), parse_url(second.url)
    return replace(
        one, addresses=one.addresses + other.addresses, pins=one.pins + other.pins
    ).reveal()


async def test_a_job_that_nobody_began_loses_no_delivery(brief, join, child):
    jobs = await (await join(brief)).open_stream("jobs")
    await assert_idle(idle := jobs.consume("workers", max_deliveries=1))
    await idle.close()
    await jobs.append("jobs.a", "first")
    worker = await child(ASYNC, brief.url, "quic")
    assert await worker.line() == "acked 1 1"
    await reaches(jobs)
    worker.freeze()
    await jobs.append("jobs.a", "second")
    job = await jobs.consume("workers").get(30)
    assert (job.payload, job.deliveries) == ("second", 1)
    assert (await jobs.info()).groups[0].max_deliveries == 1


async def test_retries_wait_longer_each_time(node, jobs, clock):
    clock.stop()
    await jobs.append("jobs.a", 0)
    consumer = jobs.consume("workers")
    for pause in (1, 2, 4):
        await (await consumer.get(30)).retry()
        await node.flush()
        await clock.advance(pause * 0.95)
        await assert_idle(consumer)
        await clock.advance(pause * 0.3)
    assert (await consumer.get(30)).deliveries == 4


async def test_an_exception_gives_the_job_back_and_a_break_does_not(lone, join):
    node = await join(lone)
    jobs = await node.open_stream("jobs")
    await jobs.append_many("jobs.a", range(6))

    async def fail(word):
        async for _ in jobs.consume("workers", max_deliveries=1):
            raise ValueError(word)

    def fail_blocking():
        with sync.connect(lone.url) as blocking, pytest.raises(ValueError, match="blocking"):
            for _ in blocking.stream("jobs").consume("workers"):
                raise ValueError("blocking")

    tracer = sys.gettrace()
    async for kept in jobs.consume("workers", max_deliveries=1):  # noqa: B007
        break
    try:
        async for _ in jobs.consume("workers"):
            raise KeyError("here")
    except KeyError:
        pass
    with pytest.raises(ValueError, match="called"):
        await fail("called")
    await asyncio.wait([asyncio.create_task(fail("task"))])
    await asyncio.to_thread(fail_blocking)
    await reaches(jobs, lag=2, held=1, dead_letters=4)
    assert [each.reason for each in await jobs.dead_letters("workers")] == [
        "KeyError: 'here'",
        *(f"ValueError: {word}" for word in ("called", "task", "blocking")),
    ]
    await kept.ack()
    await node.flush()

    async def hang():
        async for _ in jobs.consume("workers"):
            begun.set()
            await asyncio.Future()

    begun, task = asyncio.Event(), asyncio.create_task(hang())
    await begun.wait()
    task.cancel()
    job = await jobs.consume("workers").get(30)
    assert (job.seq, job.deliveries, sys.gettrace()) == (6, 1, tracer)


async def test_setting_the_clock_moves_no_delay_and_no_deadline(lone, join):
    jobs = await (await join(lone)).open_stream("jobs")
    await jobs.append("jobs.a", "held")
    await jobs.append("jobs.a", "later", delay=600)
    consumer, streams = jobs.consume("workers", ack_wait=600), lone._backend.streams
    await consumer.get(30)
    streams._clock = lambda: time.time() + 3600
    await assert_idle(jobs.consume("workers"))
    await jobs.append("jobs.a", "soon", delay=0.05)
    streams._clock = lambda: time.time() - 3600
    assert (await consumer.get(30)).payload == "soon"


async def test_retention_spares_dead_letters_and_tells_a_waiting_worker(node, clock):
    jobs = await node.open_stream("jobs", max_age=20)
    await jobs.append_many("jobs.a", ["dead", "other", *range(5)], headers={"a": "b"})
    consumer = jobs.consume("workers", prefetch=1)
    for job in await take(consumer, 7):
        await (job.reject("why") if job.seq < 3 else job.retry(600))
    await assert_idle(consumer)
    waiting = asyncio.create_task(consumer.get(60))
    await clock.advance(21)
    await until(lambda: consumer.missed == 5)
    assert ((await jobs.info()).records, await progress(jobs)) == (
        0,
        {"dead_letters": 2, "missed": 5},
    )
    assert await jobs.redrive("workers", 1) == 1
    job = await waiting
    assert (job.payload, job.headers, job.missed) == ("dead", {"a": "b"}, 5)
    await job.reject()
    assert seqs(await jobs.dead_letters("workers")) == [1, 2]
    await jobs.purge()
    assert await jobs.dead_letters("workers") == []


async def test_a_stopped_command_ends_its_tree_and_costs_no_delivery(lone, join, exits):
    jobs = await (await join(lone)).open_stream("jobs")
    await jobs.append("jobs.a", 0)
    command = ("--command", shlex.join(["sh", "-c", "sleep 60 & echo $!; wait"]))
    words = ("streams", "consume", "jobs", "workers", "--max-deliveries", 1, "--url", lone.url)
    worker = await exits.enter_async_context(Child("-m", "broker", *words, *command))
    sleeper = int(await worker.line())
    worker.process.terminate()
    job = await jobs.consume("workers").get(30)
    assert (job.deliveries, psutil.pid_exists(sleeper)) == (1, False)


async def test_a_killed_worker_is_named_in_the_dead_letter(lone, join, child):
    jobs = await (await join(lone)).open_stream("jobs")
    await assert_idle(idle := jobs.consume("workers", max_deliveries=1))
    await idle.close()
    await jobs.append("jobs.a", "long")
    worker = await child(ASYNC, lone.url, "tcp")
    await worker.line()
    await worker.kill()
    await reaches(jobs, dead_letters=1)
    assert (await jobs.dead_letters("workers"))[0].reason == settling.WORKER_LOST
