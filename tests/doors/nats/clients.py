"""Small helpers around NATS clients."""

import asyncio
import json
from urllib.parse import urlsplit

from station_protocol.urls import parse_url
from tests.processes import PATIENCE, Child


def nats_url(station, key_url=None):
    """The station's NATS URL, with the key of another of its URLs."""
    own = parse_url(station.url).key
    return station.nats_url.replace(own, parse_url(key_url or station.url).key)


async def settle(*clients):
    """Twice, since nats-py's first PING can overtake what it has buffered."""
    for client in clients:
        await client.flush(PATIENCE)
        await client.flush(PATIENCE)


async def take(subscription, count):
    return [await subscription.next_msg(PATIENCE) for _ in range(count)]


class NodeChild(Child):
    async def start(self):
        self.process = await asyncio.create_subprocess_exec(
            "node", *self.arguments, stdout=asyncio.subprocess.PIPE
        )


class Wire:
    """A client that is nothing but a socket."""

    @classmethod
    async def open(cls, url, source=None):
        self, parts = cls(), urlsplit(url)
        self.token = parts.username
        self.reader, self.writer = await asyncio.open_connection(
            parts.hostname, parts.port, limit=2**27, local_addr=source
        )
        self.info = json.loads((await self.reader.readline()).removeprefix(b"INFO "))
        return self

    def connect(self, **options):
        usual = {"verbose": False, "headers": True, "no_responders": True}
        return b"CONNECT %b\r\n" % json.dumps(usual | {"auth_token": self.token} | options).encode()

    async def say(self, data=b""):
        """All that the server sends up to the PONG that follows `data`."""
        self.writer.write(data + b"PING\r\n")
        return (await self.until(b"PONG\r\n")).replace(b"PING\r\n", b"")

    async def until(self, end):
        return (await asyncio.wait_for(self.reader.readuntil(end), PATIENCE)).removesuffix(end)

    async def last_words(self, data=b""):
        self.writer.write(data)
        return (await asyncio.wait_for(self.reader.read(), PATIENCE)).replace(b"PING\r\n", b"")

    async def hang_up(self):
        """Returns once the server has noticed."""
        self.writer.write_eof()
        await asyncio.wait_for(self.reader.read(), PATIENCE)
        self.close()

    def close(self):
        self.writer.transport.abort()
