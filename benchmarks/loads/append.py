"""Appends to a stream: in batches, many in flight on one connection, or one on each of many."""

import secrets
from functools import partial
from time import perf_counter

from benchmarks.job import Failed, Figures, Job
from benchmarks.logs import opened
from benchmarks.logs.tasks import repeat_until
from benchmarks.meter import Meter


async def run(job: Job) -> Figures:
    work, payload = job.work, secrets.token_bytes(job.work.size)
    async with opened(job, f"bench{secrets.token_hex(4)}") as log:
        if work.batch:
            calls = [partial(log.append_many, [payload] * work.batch)]
        elif not work.shared:
            calls = [partial(await log.sender(), payload) for _ in range(work.count)]

        async def append_for(seconds: float) -> int:
            until = perf_counter() + seconds
            if work.shared:
                return await log.append_each(payload, work.count, until)
            return await repeat_until(calls, until) * (work.batch or 1)

        before = await append_for(job.settings.warm_up)
        meter = Meter(job.site.pids)
        figures = meter.per_message(acknowledged := await append_for(job.seconds))
        if (stored := await log.length() - before) != acknowledged:
            raise Failed(f"{acknowledged:,} appends were acknowledged, and {stored:,} stored")
        return figures
