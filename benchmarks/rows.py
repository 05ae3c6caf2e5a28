"""What is measured."""

from typing import Literal

import msgspec

from benchmarks.job import Work
from benchmarks.stage.network import DELAY_SECONDS, LOSS, Link

SYSTEMS = {
    "station": "Station",
    "aioquic": "Station, aioquic alone",
    "nats": "NATS",
    "zenoh": "Zenoh",
    "redis": "Redis",
}


class Case(msgspec.Struct, frozen=True, omit_defaults=True):
    """One column of a row."""

    name: str
    title: str
    system: str = "station"
    crowd: int = 0
    """Unrelated subscriptions."""
    history: int = 0
    """Messages already in the room."""
    mesh: Literal["none", "within", "across"] = "none"


class Row(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    group: str
    title: str
    work: Work
    cases: tuple[Case, ...]
    link: Link = "loopback"
    fresh: bool = False
    """Each sample gets new servers, because it measures how they grow."""
    once: bool = False
    """Too long to repeat."""


def _systems(*names: str) -> tuple[Case, ...]:
    return tuple(Case(name, SYSTEMS[name], name) for name in names)


_BROKERS = _systems("station", "aioquic", "nats", "zenoh")
_SMALL, _LATENCY = Work("throughput"), Work("latency")
_BASIC = (
    ("128", "128 B", _SMALL),
    ("1k", "1 KiB", Work("throughput", size=1024)),
    ("16k", "16 KiB", Work("throughput", size=16_384)),
    ("fanout", "128 B to 20 readers", Work("throughput", readers=20)),
    ("topics", "128 B over 1,000 topics", Work("throughput", topics=1000)),
    ("latency", "One at a time", _LATENCY),
    ("paced", "1,000 a second", Work("paced", rate=1000)),
)
_MESH = (
    Case("plain", "One plain station"),
    Case("within", "One station of a mesh", mesh="within"),
    Case("across", "Across two stations", mesh="across"),
)

ROWS = (
    *(Row(name, "loopback", title, work, _BROKERS) for name, title, work in _BASIC),
    *(
        Row(f"veth-{name}", "veth", f"{title}, MTU 1500", work, _BROKERS, "veth")
        for name, title, work in _BASIC
    ),
    Row(
        "lossy",
        "lossy",
        f"1,000 a second, {LOSS:.0%} loss, {DELAY_SECONDS * 1000:g} ms each way",
        Work("paced", rate=1000, stretch=3),
        _BROKERS,
        "lossy",
    ),
    Row(
        "crowd",
        "crowd",
        "128 B",
        _SMALL,
        (Case("none", "No others"), Case("crowd", "100,000 unrelated", crowd=100_000)),
    ),
    Row(
        "idle",
        "idle",
        "5,000 idle connections",
        Work("idle", count=5000),
        _systems("station"),
        fresh=True,
        once=True,
    ),
    *(
        Row(
            f"durable-{senders}",
            "durable",
            f"256 B durable, {senders} sending",
            Work("durable", size=256, count=senders),
            _systems("station", "redis"),
        )
        for senders in (1, 64)
    ),
    Row(
        "durable-tasks",
        "durable",
        "256 B durable, 64 on one node",
        Work("durable", size=256, count=64, shared=True),
        _systems("station", "redis"),
    ),
    Row(
        "history",
        "history",
        "A long room",
        Work("history", size=256),
        (
            Case("short", "1,000 messages", history=1000),
            Case("long", "1,000,000 messages", history=1_000_000),
        ),
    ),
    Row(
        "artifact",
        "artifact",
        "256 MiB artifact",
        Work("artifact", count=256, rate=200),
        _systems("station"),
        fresh=True,
    ),
    Row("mesh-128", "mesh", "128 B", _SMALL, _MESH),
    Row("mesh-latency", "mesh", "One at a time", _LATENCY, _MESH),
    Row("mesh-durable", "mesh", "256 B durable, 64 sending", Work("durable", 256, count=64), _MESH),
)
