"""What is measured."""

from functools import partial
from typing import Any, Literal

import msgspec

from benchmarks.job import Transport, Work
from benchmarks.stage.network import DELAY_SECONDS, LOSS, MTU, Link

SYSTEMS = {
    "station": "Station",
    "aioquic": "Station, aioquic alone",
    "unindexed": "Station, with no search index",
    "bare": "The floor",
    "nats": "NATS",
    "door": "Station, to nats-py",
    "zenoh": "Zenoh",
    "zenoh-shm": "Zenoh, shared memory",
    "zenoh-low": "Zenoh, low-latency mode",
    "redis": "Redis",
    "jetstream": "JetStream",
    "queue": "Station",
    "celery": "Celery",
    "dramatiq": "Dramatiq",
    "arq": "arq",
    "taskiq": "taskiq",
}
_TRANSPORTS = {"quic": "QUIC", "tcp": "TCP", "local": "Local"}
_LINKS = {
    "loopback": "",
    "veth": f", MTU {MTU}",
    "lossy": f", {LOSS:.0%} loss, {DELAY_SECONDS * 1000:g} ms each way",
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
    records: int = 0
    """Records already in the stream."""
    mesh: Literal["none", "within", "across"] = "none"
    commit: str = ""
    """Its station and clients run this commit's source."""

    def on(self, commit: str) -> "Case":
        name, title = f"{self.name}@{commit}", f"{self.title} at {commit}"
        return msgspec.structs.replace(self, name=name, title=title, commit=commit)


class Row(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    group: str
    title: str
    work: Work
    cases: tuple[Case, ...]
    link: Link = "loopback"
    transport: Transport = "quic"
    needs: tuple[str, ...] = ()
    """Arguments of `connect` and calls of `Node` or `Room` that an earlier commit may lack."""
    fresh: bool = False
    """Each sample gets new servers, because it measures how they grow."""
    once: bool = False
    """Too long to repeat."""

    @property
    def path(self) -> str:
        return _TRANSPORTS[self.transport] + _LINKS[self.link]

    @property
    def peers(self) -> tuple[str, ...]:
        """The cases that are not this project's."""
        ours = ("station", "aioquic", "unindexed", "bare", "door", "queue")
        return tuple(case.name for case in self.cases if case.system not in ours)

    def against(self, commit: str, features: set[str]) -> "Row":
        """With a twin on `commit` after each of the station's cases, if that can run the row.

        A long room has none: it is filled once, in a form that an earlier commit may not open.
        """
        if not features.issuperset(self.needs + ("transport",) * (self.transport != "quic")):
            return self
        cases = []
        for case in self.cases:
            paired = case.system == "station" and not case.history
            cases += [case, case.on(commit)] if paired else [case]
        return msgspec.structs.replace(self, cases=tuple(cases))


def _systems(*names: str) -> tuple[Case, ...]:
    return tuple(Case(name, SYSTEMS[name], name) for name in names)


_BROKERS = _systems("station", "nats", "zenoh")
_BOTH_ENGINES = _systems("station", "aioquic", "nats", "zenoh")
# Zenoh puts only messages of 3 KiB or more into shared memory.
_SHARED_MEMORY = _systems("station", "nats", "zenoh", "zenoh-shm")
_LOW_LATENCY = _systems("station", "nats", "zenoh", "zenoh-low")
_WITH_ZENOH, _WITH_REDIS = _systems("station", "zenoh"), _systems("station", "redis")

_FLOOR = _systems("bare")

_SMALL, _LATENCY = Work("throughput"), Work("latency")
_DURABLE = Work("durable", size=256, count=64)
_LOADS = {
    "128": ("128 B", _SMALL),
    "1k": ("1 KiB", Work("throughput", size=1024)),
    "16k": ("16 KiB", Work("throughput", size=16_384)),
    "1m": ("1 MiB", Work("throughput", size=1024 * 1024)),
    "fanout": ("128 B to 20 readers", Work("throughput", readers=20)),
    "topics": ("128 B over 1,000 topics", Work("throughput", topics=1000)),
    "batch": ("128 B, batch calls", Work("throughput", calls="batch")),
    "latency": ("One at a time", _LATENCY),
    "request": ("A request's round trip", Work("request")),
    "serve": ("128 B, 64 requests in flight", Work("serve", count=64)),
    "paced": ("1,000 a second", Work("paced", rate=1000)),
    "bare-loop": ("128 B, a bare loop", Work("bare_loop")),
    "blocking": ("128 B, blocking calls", Work("throughput", calls="blocking")),
}


def _row(group: str, load: str, cases: tuple[Case, ...] = _BROKERS, **more: Any) -> Row:
    """Off QUIC on loopback, its name starts with its transport or its link."""
    prefix = more.get("transport") or more.get("link")
    return Row(f"{prefix}-{load}" if prefix else load, group, *_LOADS[load], cases, **more)


_loopback = partial(_row, "loopback")
_veth = partial(_row, "veth", link="veth")
_tcp = partial(_row, "tcp", link="veth", transport="tcp")
_local = partial(_row, "local", transport="local")
_program = partial(_row, "programs", cases=_WITH_ZENOH)
_service = partial(_row, "services", "serve", _systems("station", "nats"), needs=("serve",))
_stream = partial(Row, needs=("open_stream",))
_LOGS = _systems("station", "redis", "jetstream")
_STREAM_LOADS = {
    "batch": ("`append_many`, 1,000 at a time", Work("append", 256, batch=1000)),
    "flight": ("`append`, 1,000 in flight", Work("append", 256, count=1000, shared=True)),
    "64": ("`append`, 64 connections", Work("append", 256, count=64)),
    "consume": ("Consume and acknowledge", Work("consume", 256, count=100_000, stretch=3)),
    "replay": ("Replay", Work("replay", 256, count=100_000)),
}
_QUEUES = _systems("queue", "celery", "dramatiq", "arq", "taskiq")
_DOOR = _systems("door", "nats")
_MESH = (
    Case("plain", "One plain station"),
    Case("within", "One station of a mesh", mesh="within"),
    Case("across", "Across two stations", mesh="across"),
)

ROWS = (
    _loopback("128", _BOTH_ENGINES),
    _loopback("1k"),
    _loopback("16k", _BOTH_ENGINES),
    _loopback("fanout"),
    _loopback("topics"),
    _loopback("batch", needs=("publish_many",)),
    _loopback("latency", _BROKERS + _FLOOR),
    _loopback("request"),
    _loopback("paced"),
    _veth("128", _BOTH_ENGINES),
    _veth("1k", _BROKERS + _FLOOR),
    _veth("16k", _BOTH_ENGINES + _FLOOR),
    _veth("latency"),
    _tcp("1k"),
    _tcp("16k"),
    _tcp("latency", _LOW_LATENCY + _FLOOR),
    _local("128"),
    _local("1k"),
    _local("16k", _SHARED_MEMORY),
    _local("1m", _SHARED_MEMORY + _FLOOR),
    _local("latency", _LOW_LATENCY + _FLOOR),
    _service(),
    _service(transport="local"),
    _program("bare-loop", needs=("overflow",)),
    _program("bare-loop", needs=("overflow",), transport="local"),
    _program("blocking"),
    _program("blocking", transport="local"),
    Row("lossy", "lossy", "1,000 a second", Work("paced", rate=1000, stretch=3), _BROKERS, "lossy"),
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
        _systems("station", "bare"),
        fresh=True,
        once=True,
    ),
    *(
        Row(
            f"durable-{senders}",
            "durable",
            f"256 B durable, {senders} sending",
            Work("durable", size=256, count=senders),
            _WITH_REDIS,
        )
        for senders in (1, 64)
    ),
    Row(
        "durable-tasks",
        "durable",
        "256 B durable, 64 on one node",
        Work("durable", size=256, count=64, shared=True),
        _WITH_REDIS,
    ),
    Row(
        "local-durable",
        "durable",
        "256 B durable, 64 sending",
        _DURABLE,
        _WITH_REDIS,
        transport="local",
    ),
    Row(
        "indexing",
        "indexing",
        "256 B durable, 64 on one node",
        Work("indexing", size=256, count=64, stretch=3),
        _systems("station", "unindexed"),
        needs=("search",),
    ),
    *(
        _stream(f"stream-{name}", "streams", *load, _LOGS + _FLOOR * (name == "64"))
        for name, load in _STREAM_LOADS.items()
    ),
    _stream(
        "stream-singles",
        "streams",
        "Replay of single appends",
        Work("replay", 256, count=20_000, batch=1),
        _systems("station"),
    ),
    _stream(
        "local-stream-64", "streams", *_STREAM_LOADS["64"], _WITH_REDIS + _FLOOR, transport="local"
    ),
    _stream(
        "local-stream-1",
        "streams",
        "`append`, one connection",
        Work("append", 256, count=1),
        _WITH_REDIS + _FLOOR,
        transport="local",
    ),
    Row("jobs", "queues", "Empty jobs, with results", Work("jobs", count=1000), _QUEUES),
    Row("job-latency", "queues", "From submit to result", Work("job", count=1, stretch=2), _QUEUES),
    _stream(
        "stream-beside",
        "beside",
        "A room send beside appends",
        Work("beside", 256, count=8, batch=1000, stretch=3),
        _systems("station"),
    ),
    _stream(
        "stream-backlog",
        "backlog",
        "A long stream",
        Work("backlog", 64),
        (
            Case("short", "10,000 records", records=10_000),
            Case("long", "10,000,000 records", records=10_000_000),
        ),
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
    *(
        Row(f"door-{load}", "door", *_LOADS[load], _DOOR, transport="tcp")
        for load in ("128", "16k", "fanout", "request")
    ),
    Row("door-local-128", "door", *_LOADS["128"], _DOOR, transport="local"),
    Row("mesh-128", "mesh", "128 B", _SMALL, _MESH),
    Row("mesh-latency", "mesh", "One at a time", _LATENCY, _MESH),
    Row("mesh-durable", "mesh", "256 B durable, 64 sending", _DURABLE, _MESH),
)
BY_NAME = {row.name: row for row in ROWS}

HEADLINES = {
    "128": "rate",
    "batch": "rate",
    "fanout": "rate",
    "latency": "p50",
    "veth-16k": "rate",
    "tcp-1k": "rate",
    "tcp-16k": "rate",
    "local-128": "rate",
    "local-16k": "rate",
    "local-latency": "p50",
    "local-bare-loop": "rate",
    "local-durable": "rate",
}
"""The rows of the plot, each with its figure."""
