from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

from benchmarks.job import Job
from benchmarks.queues import Submit, redis_url

broker = RedisBroker(url=redis_url())
broker.add_middleware(Results(backend=RedisBackend(url=redis_url())))
dramatiq.set_broker(broker)


@dramatiq.actor(store_results=True)
def echo(number: int) -> int:
    return number


@asynccontextmanager
async def opened(job: Job) -> AsyncIterator[Submit]:
    async def submit(number: int):
        sent = echo.send(number)

        async def result() -> object:
            return sent.get_result(block=True, timeout=int(job.settings.patience * 1000))

        return result

    yield submit
