"""This project's client, through the public API with default settings."""

from itertools import cycle, islice

from benchmarks.clients.base import Clients, Tally
from benchmarks.job import Job
from broker import Node, Subscription, connect


class StationClients(Clients):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._subscriptions: list[Subscription] = []

    async def add_reader(self, address: str, tally: Tally) -> None:
        node = await self.node(address)
        self._subscriptions.append(await node.subscribe(self.pattern))
        self.spawn(_read(self._subscriptions[-1], tally))

    async def add_publisher(self, address: str) -> None:
        self._publisher = await self.node(address)
        self._turns = cycle(self.topics)

    async def publish(self, count: int) -> None:
        node, payload = self._publisher, self.payload
        for topic in islice(self._turns, count):
            await node.publish(topic, payload)
        self.sent += count

    def losses(self) -> str:
        dropped = sum(each.dropped for each in self._subscriptions)
        interruptions = sum(each.interruptions for each in self._subscriptions)
        return f" (dropped: {dropped:,}; interruptions: {interruptions})"

    async def node(self, address: str) -> Node:
        return await self.cleanup.enter_async_context(connect(address))


async def _read(subscription: Subscription, tally: Tally) -> None:
    async for _ in subscription:
        tally.count += 1
        if tally.count == tally.mark:
            tally.reached()
