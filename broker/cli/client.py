"""The options of every client command, and the connection that they describe."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from broker.cli import options
from broker.client.connection import Connection, Overflow
from broker.client.node import Node
from station_protocol.operations.base import Operation, R


class CliNode(Node):
    """A node that can also make the calls that the library has no method for."""

    @property
    def connection(self) -> Connection:
        return self._connection

    async def call(self, op: Operation[R]) -> R:
        """Cancelling frees a wait; any other operation may still take effect."""
        return await self._call(op)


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
        except BaseException:
            # After Ctrl-C or a failure, nobody wants to wait for a lost link to come back.
            node._parting.cancel()
            await node.connection.close()
            raise
        await node.close()

    async def call(self, op: Operation[R]) -> R:
        async with self.connect() as node:
            return await node.call(op)
