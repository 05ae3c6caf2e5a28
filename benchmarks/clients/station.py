"""This project's client, through the public API. All but the transport is as by default.

It may run on another commit's source. As a program, it prints what that source's client offers.
"""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import cycle, islice
from typing import Any

from benchmarks.clients.base import Clients, Tally
from benchmarks.job import Failed, Job
from broker import Event, Node, Room, Subscription, connect

FEATURES = {*inspect.signature(connect).parameters, *dir(Node), *dir(Room)}


def forcing_transport(job: Job) -> dict[str, Any]:
    """The options for `connect`. A client that offers no choice has only QUIC."""
    return {"transport": job.site.transport} if "transport" in FEATURES else {}


def check_transport(job: Job, node: object) -> None:
    if (used := getattr(node, "transport", "quic")) != job.site.transport:
        raise Failed(f"the row is for the transport {job.site.transport}, and a node took {used}")


async def dial(job: Job, address: str | None = None, **options: Any) -> Node:
    node = await connect(address or job.site.addresses[0], **forcing_transport(job), **options)
    try:
        check_transport(job, node)
    except Failed:
        await node.close()
        raise
    return node


def losses_of(subscriptions: Iterable[Any]) -> str:
    counts = [(each.dropped, each.interruptions) for each in subscriptions]
    dropped, interruptions = map(sum, zip(*counts, strict=True))
    return f" (dropped: {dropped:,}; interruptions: {interruptions})"


class StationClients(Clients):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._subscriptions: list[Subscription] = []

    async def add_reader(self, address: str, tally: Tally) -> None:
        async def read(subscription: Subscription) -> None:
            async for _ in subscription:
                tally.count += 1
                if tally.count == tally.mark:
                    tally.reached()

        self.spawn(read(await self.subscribe(address)))

    async def add_parser(self, address: str, tally: Tally) -> None:
        async def parse(subscription: Subscription) -> None:
            async for event in subscription:
                json.loads(event.payload)
                tally.count += 1
                if tally.count == tally.mark:
                    tally.reached()

        self.spawn(parse(await self.subscribe(address)))

    async def add_responder(self, address: str) -> None:
        async def respond(subscription: Subscription) -> None:
            async for request in subscription:
                await request.reply(request.payload)

        self.spawn(respond(await self.subscribe(address)))

    async def add_service(self, address: str) -> None:
        async def echo(request: Event) -> object:
            return request.payload

        await (await self.node(address)).serve(self.pattern, echo)

    async def add_requester(self, address: str) -> Callable[[], Awaitable[bytes]]:
        node, patience = await self.node(address), self.job.settings.patience
        return partial(node.request, self.pattern, self.payload, timeout=patience)

    async def add_publisher(self, address: str) -> None:
        options = {"overflow": "wait"} if self.job.work.load == "bare_loop" else {}
        self._publisher = await self.node(address, **options)
        self._turns = cycle(self.topics)

    async def publish(self, count: int) -> None:
        node, payload = self._publisher, self.payload
        for topic in islice(self._turns, count):
            await node.publish(topic, payload)
        self.sent += count

    def losses(self) -> str:
        return losses_of(self._subscriptions)

    async def node(self, address: str, **options: Any) -> Node:
        return await self.cleanup.enter_async_context(await dial(self.job, address, **options))

    async def subscribe(self, address: str) -> Subscription:
        node = await self.node(address)
        self._subscriptions.append(await node.subscribe(self.pattern))
        return self._subscriptions[-1]


class BatchClients(StationClients):
    async def add_reader(self, address: str, tally: Tally) -> None:
        async def read(subscription: Subscription) -> None:
            while True:
                events = await subscription.get_many()
                tally.count += len(events)
                while tally.count >= tally.mark:
                    tally.reached()

        self.spawn(read(await self.subscribe(address)))

    async def publish(self, count: int) -> None:
        await self._publisher.publish_many(next(self._turns), [self.payload] * count)
        self.sent += count


if __name__ == "__main__":
    print(*FEATURES)
