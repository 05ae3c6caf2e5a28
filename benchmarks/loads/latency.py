"""One message at a time, from the call that publishes it to the reader's code."""

from time import perf_counter

from benchmarks.arithmetic import latencies
from benchmarks.clients import Clients, clients_for
from benchmarks.job import Figures, Job
from benchmarks.meter import Meter


async def run(job: Job) -> Figures:
    clients = clients_for(job)
    async with clients.connected(step=1):
        await _one_by_one(clients, job.settings.warm_up)
        return await _one_by_one(clients, job.seconds)


async def _one_by_one(clients: Clients, seconds: float) -> Figures:
    meter, before = Meter(clients.job.site.pids), clients.sent
    starts: list[float] = []
    while not starts or meter.elapsed < seconds:
        starts.append(perf_counter())
        await clients.publish(1)
        await clients.received(clients.sent)
    return meter.per_message(len(starts)) | latencies(starts, clients.tallies[0].moments[before:])
