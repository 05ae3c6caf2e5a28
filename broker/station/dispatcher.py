"""All live traffic of one station: subscriptions, publishes, requests and room entries."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Container, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Protocol

from broker.station.counters import Counters
from broker.station.router import Router, Subscription
from station_protocol.envelope import Message
from station_protocol.errors import NoResponders
from station_protocol.grants import Grants
from station_protocol.runs import Run, join_payloads

_ENTRIES_PER_RUN = 32


class Mesh(Protocol):
    """The other stations. Their subscriptions are in the router, so events need no call here."""

    tag: bytes
    """Starts each reply address of this station."""

    def subscribe(self, subscription: Subscription) -> Awaitable[None] | None: ...

    def unsubscribe(self, subscription: Subscription) -> None: ...

    def reply(self, reply_to: bytes, payloads: bytes, grants: Grants) -> None: ...

    def settle(self, sender: str | None, then: Callable[[], None]) -> None: ...


class Dispatcher:
    def __init__(self, counters: Counters) -> None:
        self.router = Router()
        self.mesh: Mesh | None = None
        self._counters = counters
        self._requests: dict[bytes, tuple[str, asyncio.Future[bytes]]] = {}

    @property
    def published(self) -> int:
        return self._counters.published

    def subscribe(self, subscription: Subscription) -> Awaitable[None] | None:
        """Returns something to wait for, if the subscription does not yet hold everywhere."""
        self.router.add(subscription)
        return self.mesh.subscribe(subscription) if self.mesh else None

    def unsubscribe(self, subscription: Subscription) -> None:
        self.router.remove(subscription)
        if self.mesh:
            self.mesh.unsubscribe(subscription)

    def settle(self, sender: str | None, then: Callable[[], None]) -> None:
        """Call `then` once every station has what `sender` has published: alone, at once.

        With None, it is once they know of each subscription that has been opened or closed.
        """
        if self.mesh:
            self.mesh.settle(sender, then)
        else:
            then()

    def publish(self, run: Run) -> None:
        self.router.publish(run)
        self._count(run)

    def request(self, topic: str, run: Run) -> asyncio.Future[bytes]:
        """The first reply's payloads. Cancel the future to forget the request."""
        # Only those who were sent the request can know where its reply goes.
        reply_to = run.reply_to = (self.mesh.tag if self.mesh else b"") + os.urandom(16)
        if not self.router.request(topic, run):
            raise NoResponders(f"nobody answers requests on {topic!r}; start a responder first")
        self._count(run)
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._requests[reply_to] = (topic, reply)
        reply.add_done_callback(lambda _: self._requests.pop(reply_to))
        return reply

    def reply(self, reply_to: bytes, payloads: bytes, grants: Grants) -> None:
        if request := self._requests.get(reply_to):
            topic, reply = request
            grants.check_serve(topic)
            if not reply.done():
                reply.set_result(payloads)
        elif self.mesh:
            self.mesh.reply(reply_to, payloads, grants)

    def show(self, topic: str, entries: list[Message], members: Container[str]) -> None:
        self._counters.room_entries += len(entries)
        self.router.show(topic, _runs(topic, entries), members)

    def _count(self, run: Run) -> None:
        self._counters.published += run.count
        self._counters.published_bytes += len(run.payloads)


def _runs(topic: str, entries: list[Message]) -> Iterator[Run]:
    for start in range(0, len(entries), _ENTRIES_PER_RUN):
        for sender, own in groupby(entries[start : start + _ENTRIES_PER_RUN], attrgetter("sender")):
            run = list(own)
            yield Run(sender, topic, len(run), join_payloads(run))
