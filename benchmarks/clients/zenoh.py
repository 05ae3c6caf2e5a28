"""Zenoh over QUIC. Its client has threads of its own, so these coroutines simply block."""

import json
import select
import time
from contextlib import suppress
from itertools import cycle, islice
from queue import Empty, SimpleQueue

import zenoh

from benchmarks.clients.base import Clients, Tally
from benchmarks.job import Failed, Job


def open_session(mode: str, endpoint: str, tls: dict[str, str]) -> zenoh.Session:
    """It reaches `endpoint` and nothing else: no scouting, and no shared memory."""
    router = mode == "router"
    config = {
        "mode": mode,
        "listen": {"endpoints": [endpoint] if router else []},
        "connect": {"endpoints": [] if router else [endpoint]},
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
        "timestamping": {"enabled": False},
        "transport": {"shared_memory": {"enabled": False}, "link": {"tls": tls}},
    }
    return zenoh.open(zenoh.Config.from_json5(json.dumps(config)))


class ZenohClients(Clients):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._rings: SimpleQueue[None] = SimpleQueue()
        self._bytes = zenoh.ZBytes(self.payload)
        # Batches and a thread for callbacks give it throughput, and cost it latency.
        self._in_bulk = job.work.load == "throughput"

    async def add_reader(self, address: str, tally: Tally) -> None:
        def on_sample(_: zenoh.Sample) -> None:
            tally.count += 1
            if tally.count == tally.mark:
                tally.reached()

        session = self._connect(address)
        handler = zenoh.handlers.Callback(on_sample, indirect=self._in_bulk)
        session.declare_subscriber(self.pattern.replace(".", "/"), handler)
        _settle(session)

    async def add_publisher(self, address: str) -> None:
        session = self._connect(address)
        publishers = [
            session.declare_publisher(
                topic.replace(".", "/"),
                congestion_control=zenoh.CongestionControl.BLOCK,
                reliability=zenoh.Reliability.RELIABLE,
                express=not self._in_bulk,
            )
            for topic in self.topics
        ]
        _settle(session)
        # Until a publisher has heard of a subscriber, it sends nothing.
        deadline = time.monotonic() + self.job.settings.patience
        while not all(each.matching_status.matching for each in publishers):  # type: ignore[attr-defined]
            if time.monotonic() > deadline:
                raise Failed("the publishers never heard of the readers")
            time.sleep(0.01)  # noqa: ASYNC251
        self._publishers = cycle(publishers)

    async def publish(self, count: int) -> None:
        payload = self._bytes
        for publisher in islice(self._publishers, count):
            publisher.put(payload)
        self.sent += count

    def ring(self) -> None:
        self._rings.put(None)

    async def rung(self) -> None:
        with suppress(Empty):
            self._rings.get(timeout=1)

    async def readable(self, descriptor: int) -> None:
        select.select([descriptor], [], [])

    def _connect(self, address: str) -> zenoh.Session:
        session = open_session("client", address, {"root_ca_certificate": self.job.site.ca_file})
        return self.cleanup.enter_context(session)


def _settle(session: zenoh.Session) -> None:
    """Declarations have no ack, and the router discards data that overtakes them.

    A liveliness query travels in their queue, so its answer says that they have arrived.
    """
    list(session.liveliness().get("bench/nobody"))
