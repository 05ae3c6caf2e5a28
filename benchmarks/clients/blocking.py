"""`broker.sync`: the publisher on the main thread, and each reader on a thread of its own."""

from itertools import cycle, islice
from threading import Thread

from benchmarks.clients.base import Tally, ThreadedClients
from benchmarks.clients.station import check_transport, forcing_transport, losses_of
from benchmarks.job import Job
from broker import sync


class BlockingClients(ThreadedClients):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._subscriptions: list[sync.Subscription] = []

    async def add_reader(self, address: str, tally: Tally) -> None:
        def read() -> None:
            for _ in subscription:
                tally.count += 1
                if tally.count == tally.mark:
                    tally.reached()

        subscription = self._node(address).subscribe(self.pattern)
        self._subscriptions.append(subscription)
        Thread(target=read, daemon=True).start()

    async def add_publisher(self, address: str) -> None:
        self._publisher = self._node(address)
        self._turns = cycle(self.topics)

    async def publish(self, count: int) -> None:
        node, payload = self._publisher, self.payload
        for topic in islice(self._turns, count):
            node.publish(topic, payload)
        self.sent += count

    def losses(self) -> str:
        return losses_of(self._subscriptions)

    def _node(self, address: str) -> sync.Node:
        node = self.cleanup.enter_context(sync.connect(address, **forcing_transport(self.job)))
        check_transport(self.job, node)
        return node
