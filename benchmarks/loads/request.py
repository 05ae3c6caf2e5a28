"""One request at a time, from the call until it returns the responder's echo."""

from collections.abc import Awaitable, Callable
from time import perf_counter

from benchmarks.arithmetic import latencies
from benchmarks.clients import clients_for
from benchmarks.job import Failed, Figures, Job
from benchmarks.meter import Meter


async def run(job: Job) -> Figures:
    clients = clients_for(job)
    async with clients.cleanup:
        await clients.add_responder(job.site.addresses[-1])
        request = await clients.add_requester(job.site.addresses[0])
        await _ask(job, request, clients.payload, job.settings.warm_up)
        return await _ask(job, request, clients.payload, job.seconds)


async def _ask(
    job: Job, request: Callable[[], Awaitable[bytes]], payload: bytes, seconds: float
) -> Figures:
    meter = Meter(job.site.pids)
    starts: list[float] = []
    ends: list[float] = []
    while not starts or meter.elapsed < seconds:
        starts.append(perf_counter())
        reply = await request()
        ends.append(perf_counter())
        if reply != payload:
            raise Failed("a reply was not the echo of its request")
    return meter.per_message(len(starts)) | latencies(starts, ends)
