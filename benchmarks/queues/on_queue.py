from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from benchmarks.clients.station import dial
from benchmarks.job import Job
from benchmarks.queues import Submit

NAME = "bench"


async def echo(job) -> int:
    return job.payload


@asynccontextmanager
async def opened(job: Job) -> AsyncIterator[Submit]:
    async def submit(number: int):
        return partial((await queue.submit(f"{NAME}.echo", number)).result, job.settings.patience)

    async with await dial(job) as node:
        queue = await node.open_queue(NAME)
        yield submit
