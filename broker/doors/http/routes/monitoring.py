"""`/healthz` and `/metrics`."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from prometheus_client import Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from broker.doors.http.context import RequestContext
from broker.doors.http.route import route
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


@route("GET /healthz", "health", admits="anyone", result=Health)
async def health(ctx: RequestContext) -> None:
    """Whether each part is up. It needs no key, and the status is 503 if one is down."""
    up = await ctx.backend.health()
    well = all(up.values())
    health = Health("ok" if well else "down", {p: "ok" if up[p] else "down" for p in up})
    health.problems = ctx.backend.store.problems
    await ctx.reply(health, 200 if well else 503)


@dataclass
class _Collected(Collector):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


class Metrics:
    """Any key may read those of what it could list. Totals need the right to all."""

    def __init__(self, backend: Backend) -> None:
        meaning = "Time that each commit took"
        self._commits = Histogram(
            "station_commit_seconds", meaning, buckets=_COMMIT_BUCKETS, registry=None
        )
        backend.store.on_commit = self._commits.observe

    async def expose(self, ctx: RequestContext) -> Response:
        """Counters and gauges for Prometheus. A limited key gets only those of what it may use."""
        grants = ctx.caller.grants
        sees_all = grants.may_read(">") and grants.rooms and not grants.some_rooms
        metrics = [*_of_station(ctx), *self._commits.collect()] if sees_all else []
        # With the store down, the other metrics are needed most.
        with suppress(Unavailable, Damaged, TimeoutError):
            async with asyncio.timeout(_STORE_SECONDS):
                metrics += _of_uplinks(await ctx.call(ListUplinks()))
                metrics += _of_streams(await ctx.call(ListStreams()))
                metrics += _of_queues(await ctx.call(ListQueues()))
                metrics += _of_rooms(*await ctx.backend.rooms.unread_lag()) if sees_all else ()
        text = (b"" if sees_all else _NO_TOTALS) + generate_latest(_Collected(metrics))
        return Response(text, media_type=_EXPOSITION)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"station_{name}", meaning, value)


def _labelled(
    name: str,
    meaning: str,
    labels: str,
    values: Mapping[Any, float],
    kind: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily,
) -> Metric:
    family = kind(f"station_{name}", meaning, labels=labels.split())
    for named, value in values.items():
        family.add_metric(named, value)
    return family


def _of_station(ctx: RequestContext) -> Iterator[Metric]:
    backend, stats, store = ctx.backend, ctx.backend.stats(), ctx.backend.store
    for name, meaning in _COUNTERS.items():
        yield CounterMetricFamily(f"station_{name}", meaning, getattr(stats, name))
    for name, meaning in _GAUGES.items():
        yield _gauge(name, meaning, getattr(stats, name))
    if served := backend.datadir.served():
        expires, meaning = served.not_valid_after_utc, "When the certificate expires"
        yield _gauge("certificate_expiry_timestamp_seconds", meaning, expires.timestamp())
        is_soon = expiry_warning(expires) is not None
        yield _gauge("certificate_expires_soon", f"1 from {WARNING_DAYS} days before that", is_soon)
    yield _gauge("store_damage", "Damaged places found", len(store.damage))
    yield _gauge("store_losses", "Files that lacked commits at the start", len(store.losses))
    deepest = max((inbox.depth for inbox in stats.inboxes), default=0)
    yield _gauge("inbox_depth_max", "Events in the fullest inbox", deepest)
    yield _gauge("waits", "Waits on rooms", backend.rooms.waiting)
    yield _gauge("http_requests_open", "HTTP requests under way", len(ctx.all_open))


def _of_rooms(total: int, most: int) -> Iterator[Metric]:
    yield _gauge("room_unread", "Entries of open rooms after their members' read positions", total)
    yield _gauge("room_unread_max", "The most for one member", most)


def _of_uplinks(uplinks: list[UplinkInfo]) -> Iterator[Metric]:
    for name, (meaning, read) in _UPLINK_GAUGES.items() if uplinks else ():
        worst: dict[tuple[str, str], float] = {}  # Leaves that share a key share their labels.
        for each in uplinks:
            if (value := read(each)) is not None:
                worst[each.name, each.side] = max(value, worst.get((each.name, each.side), 0))
        yield _labelled(f"uplink_{name}", meaning, "name side", worst)


def _of_queues(queues: list[QueueInfo]) -> Iterator[Metric]:
    queues = [each for each in queues if not each.partial]
    for name, meaning in _QUEUE_GAUGES.items():
        values = {(each.name,): getattr(each, name) for each in queues}
        yield _labelled(f"queue_{name}", meaning, "queue", values)
    workers = {(each.name,): len(each.workers) for each in queues}
    yield _labelled("queue_workers", "Workers that are alive", "queue", workers)
    finished = {(each.name, state): getattr(each, state) for each in queues for state in FINISHED}
    yield _labelled("queue_finished", "Jobs finished", "queue state", finished, CounterMetricFamily)


def _of_streams(streams: list[StreamInfo]) -> Iterator[Metric]:
    for name, meaning in _STREAM_GAUGES.items():
        values = {(each.name,): getattr(each, name) for each in streams if not each.partial}
        yield _labelled(f"stream_{name}", meaning, "stream", values)
    for name, meaning in _GROUP_GAUGES.items():
        counts = {
            (each.name, its.name): getattr(its, name) for each in streams for its in each.groups
        }
        yield _labelled(f"group_{name}", meaning, "stream group", counts)
