"""A backlog leaves the cost of one job flat. The cost is counted in steps of SQLite's machine."""

import asyncio
import sqlite3

import psutil
import pytest

from broker import Station

LONG = pytest.mark.long


@pytest.fixture
async def cost(tmp_path, exits, join, monkeypatch):
    """A node, and `await cost(work)`: the fewest tens of steps that `work()` takes."""
    steps, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(None) if counts else None, 10)
        return connection

    async def cost(work):
        found = []
        for _ in range(5):
            counts.append(steps.clear())
            await work()
            found.append(len(steps))
        counts.clear()
        return min(found)

    counts = []
    monkeypatch.setattr(sqlite3, "connect", counting)
    cost.node = await join(await exits.enter_async_context(Station(tmp_path, port=0)))
    return cost


async def each_of(count, call):
    for start in range(0, count, 1000):
        await asyncio.gather(*map(call, range(start, min(count, start + 1000))))


async def delayed(queue, count):
    await each_of(count, lambda n: queue.submit("q.a", n, delay=3600 + n))


async def keys(queue, count):
    await each_of(count, lambda n: queue.submit("q.other", n, key=f"k{n}"))


async def behind_one_key(queue, count):
    await queue.submit("q.other", key="busy")
    await each_of(count // 100, lambda _: queue.submit_many("q.a", range(100), key="busy"))


async def waiting(queue, count):
    await each_of(count // 100, lambda _: queue.submit_many("q.other", range(100)))


async def schedules(queue, count):
    for start in range(0, count, 100):
        names = (f"s{n}" for n in range(start, start + 100))
        await asyncio.gather(*(queue.schedule(name, "q.a", every=3600) for name in names))


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("backlog", "count"),
    [
        (delayed, 2000),
        (keys, 2000),
        pytest.param(behind_one_key, 100_000, marks=LONG),
        pytest.param(delayed, 100_000, marks=LONG),
        pytest.param(keys, 100_000, marks=LONG),
        pytest.param(waiting, 1_000_000, marks=LONG),
        pytest.param(schedules, 1000, marks=LONG),
    ],
)
async def test_one_job_of_a_queue(cost, backlog, count):
    async def one_job():
        await (await queue.submit("q.a", 1, key="mine")).result(300)
        await queue.info()

    queue = await cost.node.open_queue("q")
    await queue.work(lambda job: job.payload, "q.a")
    before, memory = await cost(one_job), psutil.Process().memory_info().rss
    await backlog(queue, count)
    await one_job()
    after, grown = await cost(one_job), psutil.Process().memory_info().rss - memory
    print(f"{backlog.__name__}: {before} steps, then {after}; {grown / 2**20:.0f} MiB more")
    assert 0 < after < 2 * before
    assert grown < 150 * 2**20


@pytest.mark.parametrize("count", [2000, pytest.param(100_000, marks=LONG)])
async def test_one_job_of_a_group_among_delayed_ones(cost, count):
    async def one_job():
        await stream.append("s.a", 1)
        await (await consumer.get(100)).ack()
        await stream.info()

    stream = await cost.node.open_stream("s")
    consumer = stream.consume("workers")
    before = await cost(one_job)
    await each_of(count, lambda n: stream.append("s.a", n, delay=3600 + n))
    await one_job()
    after = await cost(one_job)
    print(f"a group: {before} steps, then {after}")
    assert 0 < after < 2 * before
