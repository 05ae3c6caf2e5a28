"""Many requests in flight on one connection, to a service that echoes them on another."""

import asyncio
from collections.abc import Awaitable, Callable
from time import perf_counter

from benchmarks.clients import clients_for
from benchmarks.job import Failed, Figures, Job
from benchmarks.meter import Meter


async def run(job: Job) -> Figures:
    clients = clients_for(job)
    async with clients.cleanup:
        await clients.add_service(job.site.addresses[-1])
        request = await clients.add_requester(job.site.addresses[0])
        await _ask(job, request, clients.payload, job.settings.warm_up)
        return await _ask(job, request, clients.payload, job.seconds)


async def _ask(
    job: Job, request: Callable[[], Awaitable[bytes]], payload: bytes, seconds: float
) -> Figures:
    async def ask() -> int:
        answered = 0
        while not answered or perf_counter() < end:
            if await request() != payload:
                raise Failed("a reply was not the echo of its request")
            answered += 1
        return answered

    meter, end = Meter(job.site.pids), perf_counter() + seconds
    counts = await asyncio.gather(*(ask() for _ in range(job.work.count)))
    return meter.per_message(sum(counts))
