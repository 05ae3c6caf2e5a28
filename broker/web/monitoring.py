"""`/healthz` and `/metrics`."""

from collections.abc import Callable, Iterator
from typing import Literal

import msgspec
from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from broker.station.hub import Hub
from broker.web.context import RequestContext
from broker.web.route import Route, plain

_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"
_COMMIT_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_COUNTERS = {
    "published": "Events published",
    "published_bytes": "Bytes of events published",
    "delivered": "Events sent on to subscriptions",
    "dropped": "Events that an inbox discarded",
    "room_entries": "Entries of rooms delivered",
}
_GAUGES = {
    "uptime_seconds": "Time since the station started",
    "connections": "QUIC connections that have logged in",
    "subscriptions": "Subscriptions",
    "inbox_depth": "Events waiting, in all inboxes",
}


class Health(msgspec.Struct):
    """`parts` holds the store and, in a mesh, the backplane."""

    status: Literal["ok", "down"]
    parts: dict[str, Literal["ok", "down"]]


class Monitoring(Collector):
    """No label holds a name or a pattern, as any key may read the metrics."""

    def __init__(self, hub: Hub, requests_open: Callable[[], int]) -> None:
        self._hub = hub
        self._requests_open = requests_open
        self._registry = CollectorRegistry()
        self._registry.register(self)
        hub.store.on_commit = Histogram(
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
        stats = self._hub.stats()
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"station_{name}", meaning, getattr(stats, name))
        for name, meaning in _GAUGES.items():
            yield GaugeMetricFamily(f"station_{name}", meaning, getattr(stats, name))
        deepest = max((inbox.depth for inbox in stats.inboxes), default=0)
        yield GaugeMetricFamily("station_inbox_depth_max", "Events in the fullest inbox", deepest)
        yield GaugeMetricFamily("station_waits", "Waits on rooms", self._hub.rooms.waiting)
        yield GaugeMetricFamily(
            "station_http_requests_open", "HTTP requests under way", self._requests_open()
        )

    async def _health(self, ctx: RequestContext, _: object) -> None:
        """Whether each part is up. It needs no key, and the status is 503 if one is down."""
        up = await self._hub.health()
        well = all(up.values())
        health = Health("ok" if well else "down", {p: "ok" if up[p] else "down" for p in up})
        await ctx.reply(health, 200 if well else 503)

    async def _expose(self, ctx: RequestContext, _: object) -> None:
        """Counters and gauges for Prometheus. Any valid key may read them."""
        await ctx.respond(Response(generate_latest(self._registry), media_type=_EXPOSITION))
