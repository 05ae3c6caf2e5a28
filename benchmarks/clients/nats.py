"""nats-py, reading through callbacks, which is faster than its iterators."""

import ssl
from collections.abc import Awaitable, Callable
from itertools import cycle, islice

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg

from benchmarks.clients.base import Clients, Tally


async def _echo(request: Msg) -> None:
    await request.respond(request.data)


class NatsClients(Clients):
    async def add_reader(self, address: str, tally: Tally) -> None:
        async def on_message(_: Msg) -> None:
            tally.count += 1
            if tally.count == tally.mark:
                tally.reached()

        await self._subscribe(address, on_message)

    async def add_responder(self, address: str) -> None:
        await self._subscribe(address, _echo)

    async def add_service(self, address: str) -> None:
        await self._subscribe(address, _echo, queue="service")

    async def add_requester(self, address: str) -> Callable[[], Awaitable[bytes]]:
        client, patience = await self._connect(address), self.job.settings.patience

        async def request() -> bytes:
            return (await client.request(self.pattern, self.payload, patience)).data

        return request

    async def add_publisher(self, address: str) -> None:
        self._publisher = await self._connect(address)
        self._subjects = cycle(self.topics)

    async def publish(self, count: int) -> None:
        client, payload = self._publisher, self.payload
        for subject in islice(self._subjects, count):
            await client.publish(subject, payload)
        self.sent += count

    async def _subscribe(
        self, address: str, callback: Callable[[Msg], Awaitable[None]], queue: str = ""
    ) -> None:
        client = await self._connect(address)
        await client.subscribe(self.pattern, queue, cb=callback)
        # The first ping may overtake the subscription, which waits for the client's flusher.
        await client.flush()
        await client.flush()

    async def _connect(self, address: str) -> Client:
        site = self.job.site
        trust = (
            None if site.transport == "local" else ssl.create_default_context(cafile=site.ca_file)
        )
        client = await nats.connect(address, tls=trust, allow_reconnect=False, connect_timeout=10)
        self.cleanup.push_async_callback(client.close)
        return client
