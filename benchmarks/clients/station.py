"""This project's client, through the public API with default settings."""

from itertools import cycle, islice

from benchmarks.clients.base import Clients, Tally
from broker import Node, Subscription, connect


class StationClients(Clients):
    async def add_reader(self, address: str, tally: Tally) -> None:
        node = await self.node(address)
        self.spawn(_read(await node.subscribe(self.pattern), tally))

    async def add_publisher(self, address: str) -> None:
        self._publisher = await self.node(address)
        self._turns = cycle(self.topics)

    async def publish(self, count: int) -> None:
        node, payload = self._publisher, self.payload
        for topic in islice(self._turns, count):
            await node.publish(topic, payload)
        self.sent += count

    async def node(self, address: str) -> Node:
        return await self.cleanup.enter_async_context(connect(address))


async def _read(subscription: Subscription, tally: Tally) -> None:
    async for _ in subscription:
        tally.count += 1
        if tally.count == tally.mark:
            tally.reached()
