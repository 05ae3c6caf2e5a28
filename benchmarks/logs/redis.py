"""Redis Streams through redis-py with hiredis, pipelined wherever the load allows it."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

from redis.asyncio import Redis

from benchmarks.job import Job
from benchmarks.logs.tasks import repeat_until

_FILL = "for _ = 1, ARGV[2] do redis.call('XADD', KEYS[1], '*', 'p', ARGV[1]) end"


class RedisLog:
    def __init__(self, job: Job, client: Redis, name: str, cleanup: AsyncExitStack) -> None:
        self._job, self._client, self._name, self._cleanup = job, client, name, cleanup

    async def sender(self) -> Callable[[bytes], Awaitable[object]]:
        client, name = await connect(self._job, self._cleanup), self._name
        return lambda payload: client.xadd(name, {"p": payload})

    async def append_many(self, payloads: list[bytes]) -> None:
        pipeline = self._client.pipeline(transaction=False)
        for payload in payloads:
            pipeline.xadd(self._name, {"p": payload})
        await pipeline.execute()

    async def append_each(self, payload: bytes, in_flight: int, until: float) -> int:
        """A connection serves one caller at a time, so a pipeline is its only way."""
        append = partial(self.append_many, [payload] * in_flight)
        return in_flight * await repeat_until([append], until)

    async def fill(self, payload: bytes, count: int) -> None:
        await self._client.eval(_FILL, 1, self._name, payload, count)

    async def length(self) -> int:
        return await self._client.xlen(self._name)

    async def replay(self, batch: int, count: int) -> None:
        start = b"-"
        while count:
            records = await self._client.xrange(self._name, start, count=min(batch, count))
            for _ in records:
                count -= 1
            start = b"(" + records[-1][0]

    async def consume(self, group: str, batch: int, count: int) -> None:
        """One `XACK` for a batch, in the same round trip as the next read."""
        await self._client.xgroup_create(self._name, group, 0)
        done: list[bytes] = []
        while count:
            pipeline = self._client.pipeline(transaction=False)
            if done:
                pipeline.xack(self._name, group, *done)
            pipeline.xreadgroup(group, "worker", {self._name: ">"}, count=min(batch, count))
            ((_, jobs),) = (await pipeline.execute())[-1]
            done = [number for number, _ in jobs]
            count -= len(done)
        await self._client.xack(self._name, group, *done)

    async def undone(self, group: str) -> int:
        (info,) = await self._client.xinfo_groups(self._name)
        await self._client.xgroup_destroy(self._name, group)
        return info["lag"] + info["pending"]


async def open_log(job: Job, name: str, cleanup: AsyncExitStack) -> RedisLog:
    return RedisLog(job, await connect(job, cleanup), name, cleanup)


async def connect(job: Job, cleanup: AsyncExitStack) -> Redis:
    # Without the pool and without a timer on each read, which is its fastest way.
    client = Redis.from_url(
        job.site.addresses[0], single_connection_client=True, socket_timeout=None
    )
    return await cleanup.enter_async_context(client)
