"""One worker takes and acknowledges jobs one at a time, at each of several batch sizes."""

from time import perf_counter

from benchmarks.job import Failed, Figures, Job
from benchmarks.loads.replay import BATCHES, filled, rates_by_batch
from benchmarks.logs import Log

DEFAULT_PREFETCH = 1024


async def run(job: Job) -> Figures:
    async with filled(job) as log:
        rates = await rates_by_batch(
            job, BATCHES, lambda batch, count: _timed(job, log, batch, count)
        )
    return {"rate": max(rates.values()), "default_rate": rates[DEFAULT_PREFETCH]}


async def _timed(job: Job, log: Log, batch: int, count: int) -> float:
    start = perf_counter()
    await log.consume("workers", batch, count)
    seconds = perf_counter() - start
    if (done := job.work.count - await log.undone("workers")) != count:
        raise Failed(f"{count:,} jobs were acknowledged, and the server has {done:,} as done")
    return seconds
