"""JetStream through nats-py, with file storage."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import ConsumerConfig

from benchmarks.job import Job
from benchmarks.logs.tasks import repeat_until

_PATIENCE = 60


class JetStreamLog:
    def __init__(self, job: Job, client: Client, name: str, cleanup: AsyncExitStack) -> None:
        self._job, self._client, self._name, self._cleanup = job, client, name, cleanup
        self._js = client.jetstream(timeout=_PATIENCE)

    async def sender(self) -> Callable[[bytes], Awaitable[object]]:
        client = await _connect(self._job, self._cleanup)
        return partial(client.jetstream(timeout=_PATIENCE).publish, self._name)

    async def append_many(self, payloads: list[bytes]) -> None:
        for ack in [await self._js.publish_async(self._name, payload) for payload in payloads]:
            await ack

    async def append_each(self, payload: bytes, in_flight: int, until: float) -> int:
        append = partial(self._js.publish, self._name, payload)
        return await repeat_until([append] * in_flight, until)

    async def fill(self, payload: bytes, count: int) -> None:
        """Plain publishes, with an ack now and then so that the server drops none."""
        for left in reversed(range(count)):
            await (self._client if left % 5000 else self._js).publish(self._name, payload)

    async def length(self) -> int:
        return (await self._js.stream_info(self._name)).state.messages

    async def replay(self, batch: int, count: int) -> None:
        """An ordered push consumer with a callback, which is faster than pulling."""
        done = asyncio.Event()

        async def on_message(_: Msg) -> None:
            nonlocal count
            if not (count := count - 1):
                done.set()

        reader = await self._js.subscribe(self._name, cb=on_message, ordered_consumer=True)
        await asyncio.wait_for(done.wait(), _PATIENCE)
        await reader.unsubscribe()

    async def consume(self, group: str, batch: int, count: int) -> None:
        config = ConsumerConfig(max_ack_pending=-1)
        consumer = await self._js.pull_subscribe(self._name, group, config=config)
        while count:
            for job in await consumer.fetch(min(batch, count), _PATIENCE):
                count -= 1
                await (job.ack() if count else job.ack_sync(_PATIENCE))
        await consumer.unsubscribe()

    async def undone(self, group: str) -> int:
        info = await self._js.consumer_info(self._name, group)
        await self._js.delete_consumer(self._name, group)
        return (info.num_pending or 0) + (info.num_ack_pending or 0)


async def open_log(job: Job, name: str, cleanup: AsyncExitStack) -> JetStreamLog:
    client = await _connect(job, cleanup)
    await client.jetstream().add_stream(name=name, subjects=[name])
    return JetStreamLog(job, client, name, cleanup)


async def _connect(job: Job, cleanup: AsyncExitStack) -> Client:
    client = await nats.connect(job.site.addresses[0], allow_reconnect=False, connect_timeout=10)
    cleanup.push_async_callback(client.close)
    return client
