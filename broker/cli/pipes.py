"""Stdin and stdout for commands whose link must stay alive while a pipe is idle or full."""

import asyncio
import os
import select
import sys
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from broker.cli import terminal
from broker.client.tasks import aside, until_first

T = TypeVar("T")

_BUFFER_BYTES = 2 * 1024 * 1024
_READ_BYTES = 64 * 1024
_ATOMIC_BYTES: int = getattr(select, "PIPE_BUF", 512)
_LOOK_SECONDS = 0.25
_LAST_WORD_MS = 2000


async def stdin_chunks() -> AsyncIterator[bytes]:
    while chunk := await aside(os.read, sys.stdin.fileno(), _READ_BYTES):
        yield chunk


async def warn(text: str) -> None:
    """Stderr may be the same full pipe as stdout."""
    line = terminal.encode(terminal.paint(text, "yellow", sys.stderr))
    await aside(_write_all, sys.stderr.fileno(), line)


def last_word(text: str, style: str) -> None:
    """Left unsaid if stderr stays full, so that a command that was told to end does end."""
    with suppress(OSError):
        if not hasattr(select, "poll") or _poll(sys.stderr.fileno(), _LAST_WORD_MS):
            terminal.note(text, style)


class Printer:
    """Holds a bounded amount of output, and knows how much of it stdout has really taken."""

    def __init__(self) -> None:
        self.printed = 0
        self._out = sys.stdout.fileno()
        self._items: deque[bytes] = deque()
        self._bytes = 0
        self._filled, self._taken = asyncio.Event(), asyncio.Event()

    @property
    def unprinted(self) -> int:
        return len(self._items)

    async def run(self, producer: Coroutine[Any, Any, None]) -> None:
        """Print what `producer` passes to `print`, to the end. Cancelling drops what waits."""

        async def produce() -> None:
            try:
                await producer
            except Exception:
                await self._down_to(0)
                raise
            await self._down_to(0)

        await until_first(produce(), self._pump())

    async def print(self, item: bytes) -> None:
        self._items.append(item)
        self._bytes += len(item)
        self._filled.set()
        await self._down_to(_BUFFER_BYTES)

    async def _down_to(self, size: int) -> None:
        while self._bytes > size:
            self._taken.clear()
            await self._taken.wait()

    async def _pump(self) -> None:
        while True:
            while self._items:
                await self._write_some()
            self._filled.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._filled.wait()
            if _poll(self._out) & getattr(select, "POLLERR", 0):
                raise BrokenPipeError

    async def _write_some(self) -> None:
        # A write this small is whole or nothing, and does not block on a pipe that has room.
        batch: list[bytes] = []
        size = 0
        for item in self._items:
            if batch and size + len(item) > _ATOMIC_BYTES:
                break
            batch.append(item)
            size += len(item)
        if size <= _ATOMIC_BYTES and _poll(self._out):
            _write_all(self._out, b"".join(batch))
        else:
            await aside(_write_all, self._out, b"".join(batch))
        for _ in batch:
            self._items.popleft()
        self.printed += len(batch)
        self._bytes -= size
        self._taken.set()


async def follow(
    items: AsyncIterable[T],
    line: Callable[[T], bytes | Awaitable[bytes]],
    count: int | None = None,
    timeout: float | None = None,
) -> int | None:
    """Print items as they come, up to `count`. If `timeout` ends it, this is how many came."""
    printer, shown = Printer(), 0

    async def take() -> None:
        nonlocal shown
        async with asyncio.timeout(timeout):
            async for item in items:
                printed = line(item)
                printed = printed if isinstance(printed, bytes) else await printed
                shown += 1
                await printer.print(printed)
                if shown == count:
                    break

    try:
        await printer.run(take())
    except TimeoutError:
        return shown
    return None


def _poll(descriptor: int, patience_ms: int = 0) -> int:
    if not hasattr(select, "poll"):
        return 0
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT)
    return sum(events for _, events in poller.poll(patience_ms))


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Whoever shares the pipe has made it non-blocking.
            select.select([], [descriptor], [])
