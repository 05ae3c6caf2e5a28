"""What a room send takes while another process appends to a stream as fast as it can."""

import asyncio
import multiprocessing
import secrets
from time import perf_counter

from benchmarks.arithmetic import latencies
from benchmarks.clients.station import dial
from benchmarks.job import Failed, Figures, Job
from broker.transport.loop import new_loop


async def run(job: Job) -> Figures:
    name = f"bench{secrets.token_hex(4)}"
    async with await dial(job, name="talker") as node:
        room, stream = await node.open_room(name), await node.open_stream(name)
        flood = multiprocessing.get_context("spawn").Process(target=_flood, args=(job, name))
        flood.start()
        try:
            await stream.records().get(job.settings.patience)
            await asyncio.sleep(job.settings.warm_up)
            before, starts, ends = await stream.info(), [perf_counter()], []
            while starts[-1] < starts[0] + job.seconds:
                await room.say("x" * job.work.size)
                ends.append(perf_counter())
                starts.append(ends[-1])
            appended = (await stream.info()).last_seq - before.last_seq
            rate = appended / (perf_counter() - starts[0])
            if not (appended and flood.is_alive()):
                raise Failed("the appends did not go on")
        finally:
            flood.kill()
            flood.join()
        await stream.delete()
    return {"rate": rate, **latencies(starts[:-1], ends)}


def _flood(job: Job, name: str) -> None:
    payloads = [secrets.token_bytes(job.work.size)] * job.work.batch

    async def append() -> None:
        async with await dial(job) as node:
            while True:
                await node.stream(name).append_many(f"{name}.a", payloads)

    async def append_on_each() -> None:
        await asyncio.gather(*(append() for _ in range(job.work.count)))

    new_loop().run_until_complete(append_on_each())
