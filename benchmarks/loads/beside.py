"""What a room send takes while another process appends to a stream as fast as it can."""

import asyncio
import multiprocessing
import secrets
from time import perf_counter

import uvloop

from benchmarks.arithmetic import latencies
from benchmarks.clients.station import dial
from benchmarks.job import Failed, Figures, Job
from broker import Room


async def run(job: Job) -> Figures:
    name = f"bench{secrets.token_hex(4)}"
    async with await dial(job, name="talker") as node:
        room, stream = await node.open_room(name), await node.open_stream(name)
        await _say(job, room, job.settings.warm_up)
        alone = await _say(job, room, job.seconds / 2)
        flood = multiprocessing.get_context("spawn").Process(target=_flood, args=(job, name))
        flood.start()
        try:
            await stream.records().get(job.settings.patience)
            await asyncio.sleep(job.settings.warm_up)
            before, start = await stream.info(), perf_counter()
            beside = await _say(job, room, job.seconds)
            appended = (await stream.info()).last_seq - before.last_seq
            rate = appended / (perf_counter() - start)
            if not (appended and flood.is_alive()):
                raise Failed("the appends did not go on")
        finally:
            flood.kill()
            flood.join()
        await stream.delete()
    return {"rate": rate, **beside, "slowdown": beside["p99"] / alone["p99"]}


async def _say(job: Job, room: Room, seconds: float) -> Figures:
    moments = [perf_counter()]
    while moments[-1] < moments[0] + seconds:
        await room.say("x" * job.work.size)
        moments.append(perf_counter())
    return latencies(moments[:-1], moments[1:])


def _flood(job: Job, name: str) -> None:
    payloads = [secrets.token_bytes(job.work.size)] * job.work.batch

    async def append() -> None:
        async with await dial(job) as node:
            while True:
                await node.stream(name).append_many(f"{name}.a", payloads)

    async def append_on_each() -> None:
        await asyncio.gather(*(append() for _ in range(job.work.count)))

    uvloop.run(append_on_each())
