"""One publisher and its readers, each on a connection of its own."""

import asyncio
import os
import select
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any

from benchmarks.job import Failed, Job


class Tally:
    """What one reader has received. Readers count inline, to keep the harness out of the result:

    tally.count += 1
    if tally.count == tally.mark:
        tally.reached()
    """

    __slots__ = ("_ring", "_step", "count", "mark", "moments")

    def __init__(self, step: int, ring: Callable[[], None]) -> None:
        self.count = 0
        self.mark = self._step = step
        self.moments: list[float] = []
        """When each step was completed."""
        self._ring = ring

    def reached(self) -> None:
        self.moments.append(perf_counter())
        self.mark += self._step
        self._ring()


class Clients(ABC):
    def __init__(self, job: Job) -> None:
        self.job = job
        self.payload = os.urandom(job.work.size)
        self.topics = [f"bench.load.{number}" for number in range(job.work.topics)]
        self.pattern = "bench.load.*" if job.work.topics > 1 else self.topics[0]
        self.tallies: list[Tally] = []
        self.sent = 0
        self.cleanup = AsyncExitStack()
        self._bell = asyncio.Event()

    @asynccontextmanager
    async def connected(self, step: int) -> AsyncIterator[None]:
        """The readers, which report every `step` messages, and the publisher."""
        async with self.reading(step, self.add_reader):
            await self.add_publisher(self.job.site.addresses[0])
            yield

    @asynccontextmanager
    async def reading(
        self, step: int, add: Callable[[str, Tally], Awaitable[None]]
    ) -> AsyncIterator[None]:
        """The readers alone. Leaving checks that each got what was sent."""
        async with self.cleanup:
            self.spawn(self._keep_watch())
            for _ in range(self.job.work.readers):
                self.tallies.append(Tally(step, self.ring))
                await add(self.job.site.addresses[-1], self.tallies[-1])
            yield
            await self.received(self.sent)
            if (most := max(tally.count for tally in self.tallies)) > self.sent:
                raise Failed(f"a reader received {most:,} messages, of {self.sent:,} sent")

    async def received(self, count: int) -> None:
        """Wait until each reader has `count` messages, which must be a multiple of the step."""
        deadline = perf_counter() + self.job.settings.patience
        for tally in self.tallies:
            while tally.mark <= count:
                if perf_counter() > deadline:
                    raise Failed(f"a reader got {tally.count:,} of {self.sent:,}{self.losses()}")
                await self.rung()

    @abstractmethod
    async def add_reader(self, address: str, tally: Tally) -> None:
        """Return once the broker has the subscription."""

    async def add_parser(self, address: str, tally: Tally) -> None:
        """A reader that runs `json.loads` on each message."""
        raise NotImplementedError

    async def add_responder(self, address: str) -> None:
        """It answers each request with the request's payload."""
        raise NotImplementedError

    async def add_service(self, address: str) -> None:
        """Like `add_responder`, as a handler in a queue group."""
        raise NotImplementedError

    async def add_requester(self, address: str) -> Callable[[], Awaitable[bytes]]:
        """The call that sends one request, and returns the reply."""
        raise NotImplementedError

    @abstractmethod
    async def add_publisher(self, address: str) -> None: ...

    @abstractmethod
    async def publish(self, count: int) -> None:
        """Send `count` messages, each on the next topic, and add them to `sent`."""

    def losses(self) -> str:
        """What the client itself says of missing messages."""
        return ""

    def ring(self) -> None:
        self._bell.set()

    async def rung(self) -> None:
        """Wait for a reader's next report, or for a second."""
        await self._bell.wait()
        self._bell.clear()

    async def readable(self, descriptor: int) -> None:
        loop = asyncio.get_running_loop()
        ready = asyncio.Event()
        loop.add_reader(descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(descriptor)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self.cleanup.callback(asyncio.create_task(work).cancel)

    async def _keep_watch(self) -> None:
        # A time-out on each wait would put a timer inside every latency that is measured.
        while True:
            await asyncio.sleep(1)
            self.ring()


class ThreadedClients(Clients):
    """For a client with threads of its own, whose coroutines simply block."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        self._rings.put(None)

    async def rung(self) -> None:
        with suppress(Empty):
            self._rings.get(timeout=1)

    async def readable(self, descriptor: int) -> None:
        select.select([descriptor], [], [])
