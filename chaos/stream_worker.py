"""A client that appends to a stream, follows it and does its jobs, and journals each step."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from time import monotonic
from zlib import crc32

from broker import Conflict, Node, Unavailable, Unconfirmed, Unreachable
from chaos.journal import Journal
from chaos.worker import connect_at_last

STREAM, GROUP = "load", "workers"

_PAUSE = 0.02
_ACKS_PER_FLUSH = 10
_OUTAGES = (Unavailable, Unreachable, Unconfirmed)


def is_poison(value: str) -> bool:
    return crc32(value.encode()) % 50 == 0


class _Player:
    def __init__(self, node: Node, publisher: Node, author: str, journal: Journal) -> None:
        self._node, self._stream, self._journal = node, node.stream(STREAM), journal
        self._values = (f"{author} {number}" for number in count())
        self._hushed = False
        self._senders = [asyncio.create_task(self._append(size)) for size in (1, 1, 5)]
        self._senders.append(asyncio.create_task(self._publish(publisher)))
        self._readers = [asyncio.create_task(self._work()), asyncio.create_task(self._follow())]

    async def hush(self) -> None:
        self._hushed = True
        await asyncio.gather(*self._senders)

    async def finish(self) -> None:
        for task in self._readers:
            if task.done():
                task.result()
            task.cancel()

    async def _append(self, size: int) -> None:
        while not self._hushed:
            values = [next(self._values) for _ in range(size)]
            with suppress(*_OUTAGES):
                if size == 1:
                    seqs = [await self._stream.append("load.one", values[0])]
                else:
                    seqs = await self._stream.append_many("load.many", values, delay=_PAUSE)
                for seq, value in zip(seqs, values, strict=True):
                    self._journal.note("stored", seq, value)
            await asyncio.sleep(_PAUSE)

    async def _publish(self, node: Node) -> None:
        while not self._hushed:
            values = [next(self._values) for _ in range(3)]
            with suppress(*_OUTAGES):
                for value in values:
                    await node.publish("load.plain", value)
                await node.flush()
                for value in values:
                    self._journal.note("stored", None, value)
            await asyncio.sleep(_PAUSE)

    async def _work(self) -> None:
        acked = []
        async for job in self._stream.consume(GROUP, ack_wait=2.5, max_deliveries=4, prefetch=32):
            self._journal.note("got", job.seq, job.deliveries, got_at := monotonic())
            if is_poison(job.payload):
                await (job.reject() if job.seq % 2 else job.retry(0))
                continue
            await asyncio.sleep(0.001 * (job.seq % 4 == 0))
            self._journal.note("done", job.seq)
            await job.ack()
            acked.append((job.seq, job.deliveries, got_at))
            if len(acked) == _ACKS_PER_FLUSH:
                # Only this task flushes this node, so no other can take the report of a late ack.
                with suppress(Conflict, *_OUTAGES):
                    await self._node.flush()
                    for each in acked:
                        self._journal.note("flushed", *each)
                acked = []

    async def _follow(self) -> None:
        start = None
        while start is None:
            with suppress(*_OUTAGES):
                start = max(0, (await self._stream.info()).last_seq - 100)
        async for record in self._stream.records(start):
            self._journal.note("read", record.seq, record.payload)


@asynccontextmanager
async def play(url: str, name: str, life: int, directory: str) -> AsyncIterator[_Player]:
    author = f"{name}-{life}"
    async with await connect_at_last(url, name) as node, await connect_at_last(url) as publisher:
        yield _Player(node, publisher, author, Journal(Path(directory), author))
