"""This project's streams, through the public API."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

from benchmarks.clients.station import dial
from benchmarks.job import Job
from benchmarks.logs.tasks import repeat_until
from broker import Node, Stream


class StationLog:
    def __init__(self, job: Job, node: Node, stream: Stream, cleanup: AsyncExitStack) -> None:
        self._job, self._node, self._stream, self._cleanup = job, node, stream, cleanup
        self._topic = f"{stream.name}.a"

    async def sender(self) -> Callable[[bytes], Awaitable[object]]:
        node = await _connect(self._job, self._cleanup)
        return partial(node.stream(self._stream.name).append, self._topic)

    async def append_many(self, payloads: list[bytes]) -> None:
        await self._stream.append_many(self._topic, payloads)

    async def append_each(self, payload: bytes, in_flight: int, until: float) -> int:
        append = partial(self._stream.append, self._topic, payload)
        return await repeat_until([append] * in_flight, until)

    async def fill(self, payload: bytes, count: int) -> None:
        if self._job.work.batch == 1:  # A header gives each a row of its own, as if it came alone.
            append = partial(self._stream.append, self._topic, payload)
            await asyncio.gather(*(append(headers={"n": str(n)}) for n in range(count)))
        else:
            await self.append_many([payload] * count)

    async def length(self) -> int:
        return (await self._stream.info()).records

    async def replay(self, batch: int, count: int) -> None:
        async with self._stream.records() as reader:
            async for _ in reader:
                if not (count := count - 1):
                    break

    async def consume(self, group: str, batch: int, count: int) -> None:
        async for job in self._stream.consume(group, prefetch=batch):
            await job.ack()
            if not (count := count - 1):
                break
        await self._node.flush()

    async def undone(self, group: str) -> int:
        (lag,) = (each.lag for each in (await self._stream.info()).groups)
        await self._stream.delete_group(group)
        return lag


async def open_log(job: Job, name: str, cleanup: AsyncExitStack) -> StationLog:
    node = await _connect(job, cleanup)
    return StationLog(job, node, await node.open_stream(name), cleanup)


async def _connect(job: Job, cleanup: AsyncExitStack) -> Node:
    return await cleanup.enter_async_context(await dial(job))
