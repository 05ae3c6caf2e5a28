"""A publisher that only the system holds back, and a reader in a process of its own."""

import asyncio
import json
from contextlib import suppress
from time import perf_counter

import msgspec
from msgspec.structs import replace

from benchmarks.clients import clients_for
from benchmarks.job import Failed, Figures, Job
from benchmarks.stage.process import python

STEP = 1000
"""Messages between two looks at the clock."""


async def run(job: Job) -> Figures:
    clients, pipe = clients_for(job), asyncio.subprocess.PIPE
    clients.payload = _reading(job.work.size)
    reader = await asyncio.create_subprocess_exec(
        *python("benchmarks.worker"), stdin=pipe, stdout=pipe
    )

    async def tell(line: bytes) -> None:
        """Returns when the reader has done what the line asks."""
        assert reader.stdin is not None and reader.stdout is not None
        reader.stdin.write(line + b"\n")
        if not await reader.stdout.readline():
            raise Failed("the reader's process ended")

    async def flow(seconds: float) -> Figures:
        before, start = clients.sent, perf_counter()
        while clients.sent == before or perf_counter() - start < seconds:
            await clients.publish(STEP)
        await tell(b"%d" % clients.sent)
        count = clients.sent - before
        return {"messages": count, "rate": count / (perf_counter() - start)}

    try:
        await tell(msgspec.json.encode(replace(job, work=replace(job.work, load="bare_reader"))))
        async with clients.cleanup:
            await clients.add_publisher(job.site.addresses[0])
            await flow(job.settings.warm_up)
            figures = await flow(job.seconds)
        await tell(b"")
        return figures
    finally:
        with suppress(ProcessLookupError):
            reader.kill()
        await reader.wait()


def _reading(size: int) -> bytes:
    """JSON of that size."""
    reading = {"sensor": "a", "celsius": 21.5, "at": 1_700_000_000, "note": ""}
    return json.dumps(reading | {"note": "x" * (size - len(json.dumps(reading)))}).encode()
