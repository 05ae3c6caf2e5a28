from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from celery import Celery

from benchmarks.job import Job
from benchmarks.queues import POLL_SECONDS, Submit, redis_url

app = Celery(broker=redis_url(), backend=redis_url())


@app.task
def echo(number: int) -> int:
    return number


@asynccontextmanager
async def opened(job: Job) -> AsyncIterator[Submit]:
    async def submit(number: int):
        sent = echo.delay(number)

        async def result() -> object:
            return sent.get(timeout=job.settings.patience, interval=POLL_SECONDS)

        return result

    yield submit
