"""Each system's durable log, behind the few calls that the loads on streams need."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import Protocol

from benchmarks.job import Job


class Log(Protocol):
    async def sender(self) -> Callable[[bytes], Awaitable[object]]:
        """What appends one record on a connection of its own, and waits for its ack."""

    async def append_many(self, payloads: list[bytes]) -> None: ...

    async def append_each(self, payload: bytes, in_flight: int, until: float) -> int:
        """Keep so many single appends in flight on one connection, and say how many were made."""

    async def fill(self, payload: bytes, count: int) -> None:
        """Add records in the quickest way. It is not measured."""

    async def length(self) -> int: ...

    async def replay(self, batch: int, count: int) -> None:
        """Go through the first `count` records, one at a time."""

    async def consume(self, group: str, batch: int, count: int) -> None:
        """In a new group, go through `count` jobs one at a time, and see every ack confirmed."""

    async def undone(self, group: str) -> int:
        """How many jobs the server does not have as done."""


@asynccontextmanager
async def opened(job: Job, name: str) -> AsyncIterator[Log]:
    """Only the library that is measured gets loaded."""
    async with AsyncExitStack() as cleanup:
        yield await import_module(f"{__name__}.{job.system}").open_log(job, name, cleanup)
