"""Senders that wait for the ack of one send before the next."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from itertools import cycle, islice
from time import perf_counter
from typing import NamedTuple

from benchmarks.arithmetic import latencies
from benchmarks.job import Failed, Figures, Job
from benchmarks.meter import Meter


class Log(NamedTuple):
    sends: list[Callable[[], Awaitable[object]]]
    length: Callable[[], Awaitable[int]]


async def run(job: Job) -> Figures:
    name, text = f"bench-{secrets.token_hex(4)}", secrets.token_hex(job.work.size // 2)
    async with AsyncExitStack() as cleanup:
        log = await (_stream if job.system == "redis" else _room)(job, name, text, cleanup)
        await _send(job, log, job.settings.warm_up)
        return await _send(job, log, job.seconds)


async def _send(job: Job, log: Log, seconds: float) -> Figures:
    starts: list[float] = []
    ends: list[float] = []

    async def sender(send: Callable[[], Awaitable[object]]) -> None:
        while (start := perf_counter()) < end or not starts:
            await send()
            starts.append(start)
            ends.append(perf_counter())

    before = await log.length()
    meter, end = Meter(job.site.pids), perf_counter() + seconds
    await asyncio.gather(*map(sender, log.sends))
    figures = meter.per_message(len(ends))
    if (stored := await log.length() - before) != len(ends):
        raise Failed(f"{len(ends):,} sends were acknowledged, and {stored:,} stored")
    return figures | latencies(starts, ends)


async def _room(job: Job, name: str, text: str, cleanup: AsyncExitStack) -> Log:
    from benchmarks.clients.station import dial

    rooms, addresses = [], cycle(job.site.addresses)
    for number in range(1 if job.work.shared else job.work.count):
        node = await dial(job, next(addresses), name=f"sender-{number}")
        rooms.append(await (await cleanup.enter_async_context(node)).open_room(name))

    async def length() -> int:
        return (await rooms[0].info()).last_seq

    return Log([partial(room.say, text) for room in islice(cycle(rooms), job.work.count)], length)


async def _stream(job: Job, name: str, text: str, cleanup: AsyncExitStack) -> Log:
    from benchmarks.logs.redis import connect

    clients = [await connect(job, cleanup) for _ in range(job.work.count)]
    sends: list[Callable[[], Awaitable[object]]] = [
        partial(client.xadd, name, {"text": text}) for client in clients
    ]
    return Log(sends, partial(clients[0].xlen, name))
