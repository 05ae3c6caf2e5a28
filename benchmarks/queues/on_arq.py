from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from arq import create_pool
from arq.connections import RedisSettings

from benchmarks.job import Job
from benchmarks.queues import POLL_SECONDS, Submit, redis_url

QUIET = {"version": 1}


async def echo(context: object, number: int) -> int:
    return number


class WorkerSettings:
    functions = (echo,)
    redis_settings = RedisSettings.from_dsn(redis_url())
    poll_delay = POLL_SECONDS


@asynccontextmanager
async def opened(job: Job) -> AsyncIterator[Submit]:
    async def submit(number: int):
        sent = await pool.enqueue_job("echo", number)
        return partial(sent.result, job.settings.patience, poll_delay=POLL_SECONDS)

    async with await create_pool(WorkerSettings.redis_settings) as pool:
        yield submit
