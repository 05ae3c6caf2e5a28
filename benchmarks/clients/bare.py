"""Clients of the floor. Messages are bytes end to end, and a reader only counts them."""

import asyncio
import mmap
import socket
from collections.abc import Callable
from typing import Self

from benchmarks.clients.base import Clients, Tally
from benchmarks.job import Job
from benchmarks.stage.bare import BEAT, HELLO, READ
from broker.transport.dialer import Target
from broker.transport.heartbeat import Heartbeat
from broker.transport.link import Link
from broker.transport.local import LocalLink
from broker.transport.quic.dialer import QuicEndpoint
from broker.transport.quic.engine import choose_engine
from broker.transport.shared import SHARED_BYTES
from broker.transport.tcp import TcpEndpoint
from station_protocol.frames import CONTROL_STREAM, EVENT_STREAM, PUBLISH_STREAM, Buffer
from station_protocol.limits import Limits
from station_protocol.urls import parse_address


class BareNode:
    def __init__(self, link: Link) -> None:
        self.link, link.receiver = link, self
        self.on_events: Callable[[Buffer], None] = lambda _: None
        self._heartbeat = Heartbeat(link, Limits(), lambda: link.send_now(CONTROL_STREAM, (BEAT,)))

    @classmethod
    async def dial(cls, job: Job, word: bytes = HELLO) -> Self:
        [address], transport = job.site.addresses, job.site.transport
        link: Link
        if transport == "local":
            _, link = await asyncio.get_running_loop().create_unix_connection(LocalLink, address)
        else:
            target = Target("localhost", socket.AF_INET, parse_address(address))
            way = (
                TcpEndpoint(target) if transport == "tcp" else QuicEndpoint(target, choose_engine())
            )
            link = await way.open(lambda: None)
        self = cls(link)
        await self.call(CONTROL_STREAM, word)
        return self

    def call(self, stream: int, data: bytes) -> asyncio.Future[None]:
        self.link.send_now(stream, (data,))
        self._answer: asyncio.Future[None] = asyncio.Future()
        return self._answer

    def on_data(self, stream: int, data: Buffer, end: bool) -> None:
        if stream == EVENT_STREAM:
            self.on_events(data)
        elif data == BEAT:
            self._heartbeat.answer()
        else:
            self._answer.set_result(None)

    def on_lost(self, reason: str) -> None:
        self._heartbeat.stop()


class BareClients(Clients):
    """A large message on one host is copied into shared memory and out, and one byte is sent."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        is_shared = job.site.transport == "local" and job.work.size >= SHARED_BYTES
        self._segments = [mmap.mmap(-1, job.work.size) for _ in range(job.window * is_shared)]

    async def add_reader(self, address: str, tally: Tally) -> None:
        size, segments, received = self.job.work.size, self._segments, 0

        def count(data: Buffer) -> None:
            nonlocal received
            if segments:
                received += sum(len(segments[number][:]) for number in data)
            else:
                received += len(data)
            tally.count = received // size
            while tally.count >= tally.mark:
                tally.reached()

        (await self._node(READ)).on_events = count

    async def add_publisher(self, address: str) -> None:
        self._link = (await self._node(HELLO)).link

    async def publish(self, count: int) -> None:
        if segments := self._segments:
            data = bytes((self.sent + each) % len(segments) for each in range(count))
            for number in data:
                segments[number][:] = self.payload
        else:
            data = self.payload * count
        self._link.send_now(PUBLISH_STREAM, (data,))
        self.sent += count

    async def _node(self, word: bytes) -> BareNode:
        node = await BareNode.dial(self.job, word)
        self.cleanup.callback(node.link.close)
        return node
