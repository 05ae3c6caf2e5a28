"""Zenoh, through its router."""

import json
import time
from collections.abc import Awaitable, Callable, Sequence
from itertools import cycle, islice
from typing import Any

import zenoh

from benchmarks.clients.base import Tally, ThreadedClients
from benchmarks.job import Failed, Job


def open_session(system: str, mode: str, endpoint: str, tls: dict[str, str]) -> zenoh.Session:
    """It reaches `endpoint` and nothing else: there is no scouting."""
    router, low_latency = mode == "router", system == "zenoh-low"
    config = {
        "mode": mode,
        "listen": {"endpoints": [endpoint] if router else []},
        "connect": {"endpoints": [] if router else [endpoint]},
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
        "timestamping": {"enabled": False},
        "transport": {
            "shared_memory": {"enabled": system == "zenoh-shm", "mode": "init"},
            "unicast": {"lowlatency": low_latency, "qos": {"enabled": not low_latency}},
            "link": {"tls": tls},
        },
    }
    return zenoh.open(zenoh.Config.from_json5(json.dumps(config)))


class ZenohClients(ThreadedClients):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._key = self.pattern.replace(".", "/")
        # Batches and a thread for callbacks give it throughput, and cost it latency.
        self._in_bulk = job.work.load in ("throughput", "bare_loop", "bare_reader")
        self._lacks_shared_memory = job.system == "zenoh-shm"
        self.cleanup.callback(self._check_shared_memory)

    async def add_reader(self, address: str, tally: Tally) -> None:
        def on_sample(sample: zenoh.Sample) -> None:
            tally.count += 1
            if tally.count == tally.mark:
                if self._lacks_shared_memory:
                    self._lacks_shared_memory = sample.payload.as_shm() is None
                tally.reached()

        self._subscribe(address, on_sample)

    async def add_parser(self, address: str, tally: Tally) -> None:
        def on_sample(sample: zenoh.Sample) -> None:
            json.loads(sample.payload.to_bytes())
            tally.count += 1
            if tally.count == tally.mark:
                tally.reached()

        self._subscribe(address, on_sample)

    async def add_responder(self, address: str) -> None:
        def on_query(query: zenoh.Query) -> None:
            with query:
                query.reply(self._key, query.payload, express=True)

        session = self._connect(address)
        session.declare_queryable(self._key, zenoh.handlers.Callback(on_query, indirect=False))
        _settle(session)

    async def add_requester(self, address: str) -> Callable[[], Awaitable[bytes]]:
        session, payload = self._connect(address), zenoh.ZBytes(self.payload)
        # Without consolidation, a reply is handed over before the query has ended.
        querier = session.declare_querier(
            self._key, consolidation=zenoh.ConsolidationMode.NONE, express=True
        )
        self._await_matches(session, [querier])

        async def request() -> bytes:
            return querier.get(payload=payload).recv().ok.payload.to_bytes()

        return request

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
        self._await_matches(session, publishers)
        self._publishers, self._bytes = cycle(publishers), zenoh.ZBytes(self.payload)

    async def publish(self, count: int) -> None:
        payload = self._bytes
        for publisher in islice(self._publishers, count):
            publisher.put(payload)
        self.sent += count

    def _check_shared_memory(self) -> None:
        """Zenoh falls back to its socket in silence."""
        if self._lacks_shared_memory and self.sent:
            raise Failed("no message came through shared memory; see `ulimit -l`")

    def _subscribe(self, address: str, on_sample: Callable[[zenoh.Sample], None]) -> None:
        session = self._connect(address)
        handler = zenoh.handlers.Callback(on_sample, indirect=self._in_bulk)
        session.declare_subscriber(self._key, handler)
        _settle(session)

    def _await_matches(self, session: zenoh.Session, senders: Sequence[Any]) -> None:
        """Until a sender has heard of a receiver, it sends nothing."""
        _settle(session)
        deadline = time.monotonic() + self.job.settings.patience
        while not all(each.matching_status.matching for each in senders):
            if time.monotonic() > deadline:
                raise Failed("the senders never heard of the readers")
            time.sleep(0.01)

    def _connect(self, address: str) -> zenoh.Session:
        tls = {"root_ca_certificate": self.job.site.ca_file}
        return self.cleanup.enter_context(open_session(self.job.system, "client", address, tls))


def _settle(session: zenoh.Session) -> None:
    """Declarations have no ack, and the router discards data that overtakes them.

    A liveliness query travels in their queue, so its answer says that they have arrived.
    """
    list(session.liveliness().get("bench/nobody"))
