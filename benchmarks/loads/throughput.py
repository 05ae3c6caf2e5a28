"""A closed loop: the publisher stays at most one window ahead of the slowest reader."""

import asyncio
import math

from benchmarks.clients import Clients, clients_for
from benchmarks.job import Figures, Job
from benchmarks.meter import Meter

STEPS_PER_WINDOW = 4


async def run(job: Job) -> Figures:
    clients, step = clients_for(job), math.ceil(job.window / STEPS_PER_WINDOW)
    async with clients.connected(step):
        await _flow(clients, step, job.settings.warm_up)
        return await _flow(clients, step, job.seconds)


async def _flow(clients: Clients, step: int, seconds: float) -> Figures:
    """It starts and ends with nothing in flight, so all that it counts arrived in its time."""
    job, before = clients.job, clients.sent
    ahead = (job.window // step - 1) * step
    meter = Meter(job.site.pids)
    while clients.sent == before or meter.elapsed < seconds:
        await clients.publish(step)
        await asyncio.sleep(0)  # A client that writes from the loop gets to do so now.
        await clients.received(clients.sent - ahead)
    await clients.received(clients.sent)
    return meter.per_message(sum(tally.count - before for tally in clients.tallies))
