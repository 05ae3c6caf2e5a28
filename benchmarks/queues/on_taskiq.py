from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks.job import Job
from benchmarks.queues import POLL_SECONDS, Submit, redis_url

broker = RedisStreamBroker(redis_url(), consumer_id="0").with_result_backend(
    RedisAsyncResultBackend(redis_url(), result_ex_time=86400)
)


@broker.task
async def echo(number: int) -> int:
    return number


@asynccontextmanager
async def opened(job: Job) -> AsyncIterator[Submit]:
    async def submit(number: int):
        sent = await echo.kiq(number)

        async def result() -> object:
            return (await sent.wait_result(POLL_SECONDS, job.settings.patience)).return_value

        return result

    await broker.startup()
    yield submit
    await broker.shutdown()
