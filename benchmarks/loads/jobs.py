"""Empty jobs, each from its submitting to its result: a lot of them at once, or one at a time."""

import asyncio
from importlib import import_module
from time import perf_counter

from benchmarks.arithmetic import latencies
from benchmarks.job import Failed, Figures, Job
from benchmarks.queues import Submit

_IN_FLIGHT = 64


async def run(job: Job) -> Figures:
    async with import_module(f"benchmarks.queues.on_{job.system}").opened(job) as submit:
        await _lot(submit, 1)  # The worker may still be starting.
        await _lots(submit, job.work.count, job.settings.warm_up)
        return await _lots(submit, job.work.count, job.seconds)


async def _lots(submit: Submit, size: int, seconds: float) -> Figures:
    moments = [perf_counter()]
    while moments[-1] < moments[0] + seconds:
        await _lot(submit, size)
        moments.append(perf_counter())
    done = size * (len(moments) - 1)
    rate = done / (moments[-1] - moments[0])
    return {"messages": done, "job_rate": rate} | latencies(moments[:-1], moments[1:])


async def _lot(submit: Submit, size: int) -> None:
    """A blocking client submits them all in turn, and then collects them, as its workers run."""

    async def share(numbers: range) -> list:
        return [(number, await submit(number)) for number in numbers]

    async def collect(pending: list) -> None:
        for number, result in pending:
            if (returned := await result()) != number:
                raise Failed(f"job {number} returned {returned!r}")

    shares = [range(first, size, _IN_FLIGHT) for first in range(min(size, _IN_FLIGHT))]
    await asyncio.gather(*map(collect, await asyncio.gather(*map(share, shares))))
