"""The options of every client command, and the connection that they describe."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from broker.cli import options, terminal
from broker.client.connection.connection import Connection, Overflow
from broker.client.node import Node
from station_protocol.errors import Unreachable
from station_protocol.operations.base import Operation, R

T = TypeVar("T")

RETRY_SECONDS = 1.0
_STARTING_SECONDS = 10.0


class CliNode(Node):
    """A node that can also make the calls that the library has no method for."""

    @property
    def connection(self) -> Connection:
        return self._connection

    async def call(self, op: Operation[R]) -> R:
        """Cancelling frees a wait; any other operation may still take effect."""
        return await self._call(op)

    async def abort(self, error: BaseException) -> None:
        """After Ctrl-C or a failure, nobody wants to wait for a lost link to come back."""
        self._unclosed.cancel()
        await self._streams.abort(error)
        await self._connection.close()


@dataclass(frozen=True)
class Client:
    url: options.Url = None
    name: options.Name = None
    json: options.Json = False

    @asynccontextmanager
    async def connect(self, overflow: Overflow = "drop") -> AsyncIterator[CliNode]:
        node = CliNode(await Connection.open(self.url, name=self.name, overflow=overflow))
        try:
            yield node
        except BaseException as error:
            await node.abort(error)
            raise
        await node.close()

    async def call(self, op: Operation[R]) -> R:
        async with self.connect() as node:
            op.check(node.limits)
            return await node.call(op)


@asynccontextmanager
async def connect_soon(
    connect: Callable[[], AbstractAsyncContextManager[T]], patience: float = _STARTING_SECONDS
) -> AsyncIterator[T]:
    """For a station that may be starting beside us."""
    deadline = time.monotonic() + patience
    async with AsyncExitStack() as stack:
        for attempt in count():
            try:
                connected = await stack.enter_async_context(connect())
                break
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                if attempt == 0 and sys.stderr.isatty():  # A hook's stderr goes to its agent.
                    terminal.note("waiting for the station to start")
                await asyncio.sleep(RETRY_SECONDS)
        yield connected
