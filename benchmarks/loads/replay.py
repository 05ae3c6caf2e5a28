"""One reader goes through a stream's records one at a time."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from time import perf_counter

from benchmarks.job import Failed, Figures, Job
from benchmarks.logs import Log, opened

BATCHES = (1024, 4096, 8192)
_TRIAL = 2000


async def run(job: Job) -> Figures:
    async with filled(job) as log:

        async def timed(batch: int, count: int) -> float:
            start = perf_counter()
            await log.replay(batch, count)
            return perf_counter() - start

        # The others choose the size of their batches themselves.
        rates = await rates_by_batch(job, BATCHES if job.system == "redis" else BATCHES[:1], timed)
    return {"rate": max(rates.values())}


@asynccontextmanager
async def filled(job: Job) -> AsyncIterator[Log]:
    """The first sample fills it, and the others find it so."""
    async with opened(job, f"filled{job.work.batch}") as log:
        if not await log.length():
            await log.fill(secrets.token_bytes(job.work.size), job.work.count)
        if (length := await log.length()) != job.work.count:
            raise Failed(f"the stream holds {length:,} records, not {job.work.count:,}")
        yield log


async def rates_by_batch(
    job: Job, batches: Sequence[int], timed: Callable[[int, int], Awaitable[float]]
) -> dict[int, float]:
    """`timed(batch, count)` gives the seconds that it took. The batches share the sample's time.

    Shorter passes warm up, until one fills that time or covers the stream. That one counts.
    """
    rates, seconds = {}, job.seconds / len(batches)
    for batch in batches:
        count, most = min(_TRIAL, job.work.count), job.work.count
        while (taken := await timed(batch, count)) < seconds * 0.6 and count < most:
            count = min(most, int(count * seconds / taken))
        rates[batch] = count / taken
    return rates
