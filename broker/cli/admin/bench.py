"""A quick measure of one station, in a closed loop: only what the readers received counts."""

import asyncio
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from secrets import token_hex
from subprocess import PIPE, STDOUT
from time import perf_counter
from typing import Annotated

import msgspec

from broker.cli import jsonlines, programs, tables, terminal
from broker.cli.client import Client, CliNode
from broker.cli.command import command
from broker.cli.quantities import counted, show_size
from broker.cli.tables import Styled
from broker.client import home
from broker.client.tasks import until_first
from broker.client.topics.subscription import Subscription
from broker.transport.quic.engine import choose_engine
from station_protocol.errors import InvalidRequest, TooLarge, Unavailable, Unreachable
from station_protocol.limits import MIB
from station_protocol.operations.stats import DescribeStation

_WINDOW_EVENTS, _WINDOW_BYTES = 4096, 2 * MIB
_ROUND_TRIPS = 1000
_STALL_SECONDS = 30


class Result(msgspec.Struct):
    """`received` and the rates add up all readers. Latency is from publish to the last reader."""

    station_engine: str
    client_engine: str
    size: int
    readers: int
    published: int
    received: int
    dropped: int
    seconds: float
    events_per_second: float
    bytes_per_second: float
    latency_p50_us: float
    latency_p99_us: float


@command("bench")
async def bench(
    client: Client,
    size: Annotated[int, "SIZE  Of a payload."] = 128,
    readers: Annotated[int, "N  Each has its own connection.", {"max": 1000}] = 1,
    duration: Annotated[float, "How long to publish."] = 3,
    count: Annotated[int | None, "-c N  Publish this many events instead."] = None,
    topic: Annotated[str | None, "Default: a new one under bench."] = None,
    private: Annotated[bool, "Start a station just for this, in its own process."] = False,
) -> None:
    """Measure throughput and latency through a station."""
    if private and client.url is not None:
        raise InvalidRequest("--private and --url both name a station; give one of them")
    async with AsyncExitStack() as stack:
        publisher = None if private else await _running_station(client, stack)
        if publisher is None:
            client = replace(client, url=await stack.enter_async_context(_private_station()))
            publisher = await stack.enter_async_context(client.connect())
        if size > publisher.limits.payload_bytes:
            raise TooLarge(f"--size is past the limit of {publisher.limits.payload_bytes} bytes")
        loop = _Loop(publisher, topic or f"bench.{token_hex(4)}", os.urandom(size))
        for _ in range(readers):
            await loop.add_reader(await stack.enter_async_context(client.connect()))
        with tables.progress("throughput") as update:
            measuring = loop.measure(count, duration, update)
            result = await until_first(measuring, *map(loop.read, range(readers)))
    (jsonlines.emit if client.json else _show)(result)


class _Loop:
    def __init__(self, publisher: CliNode, topic: str, payload: bytes) -> None:
        self._publisher, self._topic, self._payload = publisher, topic, payload
        self._window = max(2, min(_WINDOW_EVENTS, _WINDOW_BYTES // max(1, len(payload))))
        self._subscriptions: list[Subscription] = []
        self._received: list[int] = []
        self._published = 0
        self._progressed = asyncio.Event()

    async def add_reader(self, node: CliNode) -> None:
        self._subscriptions.append(await node.subscribe(self._topic, capacity=self._window))
        self._received.append(0)

    async def measure(
        self, count: int | None, duration: float, update: Callable[..., None]
    ) -> Result:
        engine = (await self._publisher.call(DescribeStation())).engine
        seconds = await self._throughput(count, duration, update)
        published, received = self._published, sum(self._received)
        dropped = sum(each.dropped for each in self._subscriptions)
        times = sorted(await self._latencies(min(count or _ROUND_TRIPS, _ROUND_TRIPS), update))
        size, rate = len(self._payload), received / seconds
        setting = (engine, choose_engine().NAME, size, len(self._received))
        p50, p99 = (times[int(len(times) * share)] * 1e6 for share in (0.5, 0.99))
        return Result(*setting, published, received, dropped, seconds, rate, rate * size, p50, p99)

    async def read(self, reader: int) -> None:
        subscription, received = self._subscriptions[reader], self._received
        async for _ in subscription:
            received[reader] += 1
            if not subscription.pending:
                self._progressed.set()

    async def _throughput(
        self, count: int | None, duration: float, update: Callable[..., None]
    ) -> float:
        started, half = perf_counter(), self._window // 2
        while True:
            await self._publish(min(half, count - self._published) if count else half)
            await self._catch_up(half)
            done, total = (
                (self._published, count) if count else (perf_counter() - started, duration)
            )
            update(done, total)
            if done >= total:
                await self._catch_up(0)
                return perf_counter() - started

    async def _latencies(self, samples: int, update: Callable[..., None]) -> list[float]:
        times: list[float] = []
        deadline = perf_counter() + 5
        while len(times) < samples and (started := perf_counter()) < deadline:
            await self._publish(1)
            await self._catch_up(0)
            times.append(perf_counter() - started)
            update(len(times), samples, "latency")
        return times

    async def _publish(self, count: int) -> None:
        publish, topic, payload = self._publisher.publish, self._topic, self._payload
        for _ in range(count):
            await publish(topic, payload)
        self._published += count

    async def _catch_up(self, lag: int) -> None:
        readers = list(enumerate(self._subscriptions))
        while any(self._received[n] + each.dropped < self._published - lag for n, each in readers):
            self._progressed.clear()
            try:
                async with asyncio.timeout(_STALL_SECONDS):
                    await self._progressed.wait()
            except TimeoutError:
                raise Unreachable(f"nothing arrived for {_STALL_SECONDS} s; try again") from None
        if any(each.interruptions for _, each in readers):
            raise Unreachable("a link was lost, which spoils the figures; try again")


async def _running_station(client: Client, stack: AsyncExitStack) -> CliNode | None:
    try:
        return await stack.enter_async_context(client.connect())
    except Unreachable:
        if client.url is not None or os.environ.get("STATION_URL"):
            raise
    terminal.note("no station runs on this machine, so this measures a private one")
    return None


@asynccontextmanager
async def _private_station() -> AsyncIterator[str]:
    # An operator's settings must not draw a throwaway station into their database or network.
    alone = dict.fromkeys(("STATION_STORE", "STATION_BACKPLANE", "STATION_UPLINK"), "")
    with tempfile.TemporaryDirectory(prefix="station-bench-") as directory:
        serve = [sys.executable, "-P", "-m", "broker", "serve", "--no-http"]
        serve += ["--data", directory, "--listen", "127.0.0.1:0"]
        async with programs.running(serve, env=alone, stdout=PIPE, stderr=STDOUT) as process:
            assert process.stdout is not None
            line = await asyncio.wait_for(process.stdout.readline(), 2 * _STALL_SECONDS)
            if b"ready" not in line:
                raise Unavailable(f"the private station failed: {line.decode(errors='replace')}")
            yield home.local_url(Path(directory)).reveal()


def _show(result: Result) -> None:
    rate = f"{result.events_per_second:,.0f} events/s, {show_size(result.bytes_per_second)}/s"
    tables.facts(
        throughput=Styled(rate, "bold"),
        latency=f"p50 {result.latency_p50_us:,.0f} µs, p99 {result.latency_p99_us:,.0f} µs",
        published=f"{result.published:,} of {show_size(result.size)} in {result.seconds:.2f} s",
        received=f"{result.received:,} by {counted(result.readers, 'reader')}",
        dropped=Styled(f"{result.dropped:,}", "red" if result.dropped else ""),
        engines=f"station {result.station_engine}, client {result.client_engine}",
    )
