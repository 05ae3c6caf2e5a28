"""`/healthz` and `/metrics`."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal

import msgspec
from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from broker.doors.http.context import RequestContext
from broker.doors.http.route import Route, plain
from broker.server.backend import Backend
from broker.transport.certificates import WARNING_DAYS, expiry_warning
from station_protocol.errors import Damaged, Unavailable
from station_protocol.operations.queues import FINISHED, ListQueues, QueueInfo
from station_protocol.operations.streams import ListStreams, StreamInfo
from station_protocol.operations.uplinks import ListUplinks, UplinkInfo

_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"
_COMMIT_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_COUNTERS = {
    "published": "Events published",
    "published_bytes": "Bytes of events published",
    "routed": "Events routed, once for each subscription: delivered, dropped or on their way",
    "delivered": "Events that were read, or are sure of a slot in an inbox",
    "dropped": "Events that an inbox discarded",
    "room_entries": "Entries of rooms delivered",
    "lost_readers": "Subscriptions that were cut off with a loss",
}
_GAUGES = {
    "uptime_seconds": "Time since the station started",
    "connections": "Sessions that have a link",
    "held_sessions": "Sessions that wait for their client to come back",
    "stalled_readers": "Subscriptions that have events and take none",
    "waiting_bytes": "Memory that waiting events take, of the budget",
    "subscriptions": "Subscriptions",
    "inbox_depth": "Events waiting, in all inboxes",
}
_STREAM_GAUGES = {
    "records": "Records that a stream holds",
    "bytes": "Bytes that a stream holds",
    "last_seq": "The number of a stream's newest record",
}
_GROUP_GAUGES = {
    "lag": "Jobs that a group has not done yet",
    "held": "Jobs that a group's workers hold",
    "oldest_held": "Seconds for which the longest of those has been held",
    "dead_letters": "Jobs that a group gave up on",
    "missed": "Jobs that retention removed before they were done",
}
_QUEUE_GAUGES = {
    "waiting": "Jobs that wait for a worker, or for their time",
    "running": "Jobs that workers hold",
    "oldest_held": "Seconds for which the longest of those has been held",
    "dead_letters": "Jobs that failed for good, and are kept",
    "bytes": "Bytes that a queue's jobs take",
}
_UPLINK_GAUGES: dict[str, tuple[str, Callable[[UplinkInfo], float | None]]] = {
    "up": ("1 while an uplink is up", lambda each: each.state == "up"),
    "error": ("1 while it has an error to show", lambda each: each.error is not None),
    "round_trip_seconds": ("Its last round trip", lambda each: each.round_trip),
    "backlog": ("Records that have yet to cross it", lambda each: each.backlog),
    "missed": ("Records that will never cross it", lambda each: each.missed),
    "lost": ("Events that either end discarded", lambda each: each.lost),
    "unconfirmed": ("Events on their way when a session ended", lambda each: each.unconfirmed),
}
_STORE_SECONDS = 2
_NO_TOTALS = b"# The station's totals need a key with --subscribe '>' and --rooms.\n"


class Health(msgspec.Struct, omit_defaults=True):
    """`parts` holds the store and, in a mesh, the backplane. `problems` are the store's."""

    status: Literal["ok", "down"]
    parts: dict[str, Literal["ok", "down"]]
    problems: list[str] = []


class Monitoring(Collector):
    """Any key may read the metrics of what it could list. Totals need the right to all."""

    def __init__(self, backend: Backend, requests_open: Callable[[], int]) -> None:
        self._backend = backend
        self._requests_open = requests_open
        self._registry = CollectorRegistry()
        self._registry.register(self)
        backend.store.on_commit = Histogram(
            "station_commit_seconds",
            "Time that each commit took",
            buckets=_COMMIT_BUCKETS,
            registry=self._registry,
        ).observe

    def routes(self) -> list[Route]:
        return [
            plain("GET", "/healthz", self._health, admits="anyone", name="health", result=Health),
            plain(
                "GET", "/metrics", self._expose, name="metrics", result=str, media_type="text/plain"
            ),
        ]

    def collect(self) -> Iterator[Metric]:
        stats = self._backend.stats()
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"station_{name}", meaning, getattr(stats, name))
        for name, meaning in _GAUGES.items():
            yield GaugeMetricFamily(f"station_{name}", meaning, getattr(stats, name))
        if served := self._backend.datadir.served():
            expires = served.not_valid_after_utc
            yield GaugeMetricFamily(
                "station_certificate_expiry_timestamp_seconds",
                "When the certificate expires",
                expires.timestamp(),
            )
            yield GaugeMetricFamily(
                "station_certificate_expires_soon",
                f"1 from {WARNING_DAYS} days before that",
                expiry_warning(expires) is not None,
            )
        store = self._backend.store
        yield GaugeMetricFamily("station_store_damage", "Damaged places found", len(store.damage))
        yield GaugeMetricFamily(
            "station_store_losses", "Files that lacked commits at the start", len(store.losses)
        )
        deepest = max((inbox.depth for inbox in stats.inboxes), default=0)
        yield GaugeMetricFamily("station_inbox_depth_max", "Events in the fullest inbox", deepest)
        yield GaugeMetricFamily("station_waits", "Waits on rooms", self._backend.rooms.waiting)
        yield GaugeMetricFamily(
            "station_http_requests_open", "HTTP requests under way", self._requests_open()
        )

    async def _health(self, ctx: RequestContext, _: object) -> None:
        """Whether each part is up. It needs no key, and the status is 503 if one is down."""
        up = await self._backend.health()
        well = all(up.values())
        health = Health("ok" if well else "down", {p: "ok" if up[p] else "down" for p in up})
        health.problems = self._backend.store.problems
        await ctx.reply(health, 200 if well else 503)

    async def _expose(self, ctx: RequestContext, _: object) -> None:
        """Counters and gauges for Prometheus. A limited key gets only those of what it may use."""
        grants = ctx.caller.grants
        sees_all = grants.may_read(">") and grants.rooms and not grants.some_rooms
        text = generate_latest(self._registry) if sees_all else _NO_TOTALS
        # With the store down, the other metrics are needed most.
        with suppress(Unavailable, Damaged, TimeoutError):
            async with asyncio.timeout(_STORE_SECONDS):
                text += generate_latest(_UplinkMetrics(await ctx.call(ListUplinks())))
                text += generate_latest(_StreamMetrics(await ctx.call(ListStreams())))
                text += generate_latest(_QueueMetrics(await ctx.call(ListQueues())))
                if sees_all:
                    text += generate_latest(_RoomMetrics(*await self._backend.rooms.unread_lag()))
        await ctx.respond(Response(text, media_type=_EXPOSITION))


class _RoomMetrics(Collector):
    def __init__(self, total: int, most: int) -> None:
        self._total, self._most = total, most

    def collect(self) -> Iterator[Metric]:
        meaning = "Entries of open rooms after their members' read positions"
        yield GaugeMetricFamily("station_room_unread", meaning, self._total)
        yield GaugeMetricFamily("station_room_unread_max", "The most for one member", self._most)


class _UplinkMetrics(Collector):
    def __init__(self, uplinks: list[UplinkInfo]) -> None:
        self._uplinks = uplinks

    def collect(self) -> Iterator[Metric]:
        for name, (meaning, read) in _UPLINK_GAUGES.items() if self._uplinks else ():
            family = GaugeMetricFamily(f"station_uplink_{name}", meaning, labels=["name", "side"])
            worst: dict[tuple[str, str], float] = {}  # Leaves that share a key share their labels.
            for each in self._uplinks:
                if (value := read(each)) is not None:
                    worst[each.name, each.side] = max(value, worst.get((each.name, each.side), 0))
            for labels, value in worst.items():
                family.add_metric(labels, value)
            yield family


class _QueueMetrics(Collector):
    def __init__(self, queues: list[QueueInfo]) -> None:
        self._queues = [queue for queue in queues if not queue.partial]

    def collect(self) -> Iterator[Metric]:
        for name, meaning in (_QUEUE_GAUGES | {"workers": "Workers that are alive"}).items():
            family = GaugeMetricFamily(f"station_queue_{name}", meaning, labels=["queue"])
            for queue in self._queues:
                value = len(queue.workers) if name == "workers" else getattr(queue, name)
                family.add_metric([queue.name], value)
            yield family
        finished = CounterMetricFamily(
            "station_queue_finished", "Jobs finished", labels=["queue", "state"]
        )
        for queue in self._queues:
            for state in FINISHED:
                finished.add_metric([queue.name, state], getattr(queue, state))
        yield finished


class _StreamMetrics(Collector):
    def __init__(self, streams: list[StreamInfo]) -> None:
        self._streams = streams

    def collect(self) -> Iterator[Metric]:
        for name, meaning in _STREAM_GAUGES.items():
            family = GaugeMetricFamily(f"station_stream_{name}", meaning, labels=["stream"])
            for stream in self._streams:
                if not stream.partial:
                    family.add_metric([stream.name], getattr(stream, name))
            yield family
        for name, meaning in _GROUP_GAUGES.items():
            family = GaugeMetricFamily(f"station_group_{name}", meaning, labels=["stream", "group"])
            for stream in self._streams:
                for group in stream.groups:
                    family.add_metric([stream.name, group.name], getattr(group, name))
            yield family
