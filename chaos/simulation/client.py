"""A real node, and the things that its program does, any of which may be cancelled."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from itertools import count
from random import Random
from typing import Any

from broker import Node, NoResponders, Subscription, Unconfirmed, Unreachable
from broker.client.connection.connection import Connection
from broker.client.connection.login import Dialler
from broker.transport.clock import Clock
from chaos.simulation.books import LOOSE, PACED, Account, Books, payload_of
from chaos.simulation.network import Route

SERVICE = "service"
_CAPACITIES = (1, 8, 64, 256)
_BURSTS = (1, 1, 2, 5, 20, 80)
_PADDINGS = (0, 0, 0, 100, 100, 3000, 70_000)


class Client:
    node: Node

    def __init__(
        self, number: int, route: Route, clock: Clock, books: Books, chance: Random
    ) -> None:
        self.number, self.route = number, route
        self.kind = PACED if number % 2 else LOOSE
        self.name = f"client {number}"
        self.harm = 0.0
        """The most seconds for which the faults of this round can have kept it away."""
        self.naps_until = 0.0
        self.steps: dict[asyncio.Task[None], bool] = {}
        """Each with whether it may be cancelled."""
        self.readers: dict[Subscription, asyncio.Task[None]] = {}
        self.passing: list[tuple[Account, int]] = []
        """Subscriptions that came and went, each with how many events were routed in between."""
        self.failures: list[Exception] = []
        self.served: list[tuple[int, int]] = []
        self._clock, self._books, self._chance = clock, books, chance
        self._numbers, self._requests = count(1), count(1)
        self._published: set[int] = set()
        self._withdrawn: set[int] = set()
        self._publishing = asyncio.Lock()
        self._unconfirmed = 0

    async def connect(self) -> None:
        overflow = "wait" if self.kind == PACED else "drop"
        connection = Connection(Dialler(self.route.locate, None), 60, overflow, self._clock)
        await connection.start()
        self.node = Node(connection)

    def begin(self, step: Coroutine[Any, Any, None], *, cancellable: bool = True) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            del self.steps[task]
            error = None if task.cancelled() else task.exception()
            self._books.note(self._clock.now(), self.number, task.cancelled())
            self._books.require(error is None, f"{self.name} failed with {error!r}")

        task = asyncio.create_task(step)
        self.steps[task] = cancellable
        task.add_done_callback(ended)

    # Publishing

    async def publish(self) -> None:
        chance = self._chance
        padding = chance.choice(_PADDINGS)
        events = min(chance.choice(_BURSTS), 200_000 // (padding + 1))
        async with self._publishing:
            numbers = [next(self._numbers) for _ in range(events)]
            payloads = [payload_of(self.kind, self.number, each, padding) for each in numbers]
            if chance.random() < 0.3:
                await self.node.publish_many(f"{self.kind}.many", payloads)
                self._published.update(numbers)
                return
            self._withdrawn.update(numbers)
            topics = chance.choices([f"{self.kind}.a", f"{self.kind}.b"], (9, 1), k=events)
            for number, topic, payload in zip(numbers, topics, payloads, strict=True):
                await self.node.publish(topic, payload)
                self._withdrawn.remove(number)
                self._published.add(number)

    async def flush(self) -> None:
        published, unconfirmed = set(self._published), self._unconfirmed
        with suppress(Unconfirmed):
            await self.node.flush(3600)
            missing = len(published - self._books.numbers[self.number])
            holds = missing <= self.node.unconfirmed - unconfirmed
            self._books.require(holds, f"{self.name} flushed, and {missing} were not routed")

    def settle(self, *, may_lose: bool) -> None:
        """All is quiet. What `publish` took was routed, or is counted; what it did not, was not."""
        books, routed = self._books, self._books.numbers[self.number]
        missing, counted = len(self._published - routed), self.node.unconfirmed - self._unconfirmed
        story = f"{missing} events of {self.name} were not routed, and it counted {counted}"
        books.require(missing <= counted and (may_lose or not counted), story)
        books.require(not self._withdrawn & routed, f"{self.name} sent a cancelled event")
        books.figures["events unknown"] += min(missing, counted)
        books.figures["events lost"] += max(missing - counted, 0)
        self._unconfirmed = self.node.unconfirmed
        self._published.clear()

    # Reading

    async def subscribe(self, account: Account, group: str | None = None) -> Subscription:
        pattern = f"{account.kinds[0]}.*" if len(account.kinds) == 1 else "*.*"
        capacity = self._chance.choice(_CAPACITIES)
        subscription = await self.node.subscribe(pattern, group=group, capacity=capacity)
        account.subscriptions[subscription] = {}
        self._keep_reading(subscription, lambda payload: account.read(subscription, payload))
        return subscription

    async def pass_by(self) -> None:
        account = Account(self._books, f"a passing reader of {self.name}", (LOOSE, PACED))
        with suppress(Unreachable):
            async with await self.subscribe(account):
                before = account.due
                await asyncio.sleep(self._chance.expovariate(20))
                self.passing.append((account, account.due - before))

    async def help_out(self, account: Account) -> None:
        """Join a group, and leave it with events on their way."""
        with suppress(Unreachable):
            async with await self.subscribe(account, account.name):
                await asyncio.sleep(self._chance.expovariate(20))

    def _keep_reading(self, subscription: Subscription, take: Callable[[bytes], None]) -> None:
        async def read() -> None:
            work = self._chance.choice((0, 0, 0.001))
            while subscription.pending or subscription.inbox.ended is None:
                if work or self._clock.now() < self.naps_until:
                    await asyncio.sleep(max(work, self.naps_until - self._clock.now()))
                with suppress(StopAsyncIteration):
                    take((await anext(subscription)).payload)
                if subscription.pending and (not work or self._chance.random() < 0.2):
                    for event in await subscription.get_many(self._chance.choice(_BURSTS)):
                        take(event.payload)

        def ended(task: asyncio.Task[None]) -> None:
            del self.readers[subscription]
            if task.cancelled():
                self._keep_reading(subscription, take)
            else:
                task.result()

        self.readers[subscription] = asyncio.create_task(read())
        self.readers[subscription].add_done_callback(ended)

    # Requests

    async def serve(self) -> Subscription:
        async def answer() -> None:
            async for event in requests:
                self.served.append(tuple(event.payload))
                await event.reply(event.payload)

        requests = await self.node.subscribe(SERVICE, group=SERVICE)
        self.serving = asyncio.create_task(answer())
        return requests

    async def ask(self) -> None:
        question = [self.number, next(self._requests)]
        try:
            answer = await self.node.request(SERVICE, question, timeout=3600)
        except (NoResponders, Unreachable) as error:
            self.failures.append(error)
        else:
            self._books.require(answer == question, f"{self.name} got another's answer")
            self._books.figures["requests answered"] += 1
