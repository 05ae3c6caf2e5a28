"""What calls, start-up and memory cost with a stream of some length, on a station of its own."""

import asyncio
import os
import random
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from time import perf_counter

from benchmarks.clients.station import dial
from benchmarks.job import Failed, Figures, Job
from benchmarks.loads.history import cost
from benchmarks.meter import resident_bytes
from benchmarks.stage.process import ROOT, environment, python, running
from broker import Node, Stream
from broker.client.home import local_url
from station_protocol.operations.streams import ReadRecords

_RUN, _TOPICS, _PAGE, _CALLS = 25, 200, 100, 200
_AT_ONCE = 400


async def run(job: Job) -> Figures:
    count, chance = job.work.count, random.Random()
    data, payload = Path(job.site.directory, f"backlog-{count}"), secrets.token_bytes(job.work.size)
    if not data.exists():
        async with _serving(job, data) as (node, _):
            await _fill(await node.open_stream("log"), count, payload)
        os.sync()
    started = perf_counter()
    async with _serving(job, data) as (node, pid):
        stream = node.stream("log")

        async def last() -> None:
            if await stream.last(f"log.{chance.randrange(_TOPICS)}") is None:
                raise Failed("a topic had no record")

        async def replay() -> None:
            after = count // 2 + chance.randrange(-count // 4, count // 4)
            page = await node._connection.call(ReadRecords("log", after, limit=_PAGE))
            if page.next_after_seq != after + _PAGE:
                raise Failed(f"a page after {after:,} ended at {page.next_after_seq:,}")

        await last()
        return {
            "start": (perf_counter() - started) * 1000,
            "last": await cost(last, _CALLS),
            "replay": await cost(replay, _CALLS),
            "append": await cost(lambda: stream.append("log.new", payload), _CALLS),
            "resident": resident_bytes(pid) / 2**20,
        }


@asynccontextmanager
async def _serving(job: Job, data: Path) -> AsyncIterator[tuple[Node, int]]:
    command = python("broker", "serve", "--no-http", "--data", data, "--listen", "127.0.0.1:0")
    with running(command, "ready", environment(data.parent / "home", ROOT)) as station:
        async with await dial(job, local_url(data).reveal()) as node:
            yield node, station.pid


async def _fill(stream: Stream, count: int, payload: bytes) -> None:
    """In short runs, and with a group that has all of it still to do."""
    runs = iter(range(count // _RUN))

    async def append() -> None:
        for number in runs:
            await stream.append_many(f"log.{number % _TOPICS}", [payload] * _RUN)

    await asyncio.gather(*(append() for _ in range(_AT_ONCE)))
    await stream.consume("workers").get()
