"""Our targets, and how far a run came."""

from typing import Literal, NamedTuple

from benchmarks.arithmetic import Interval
from benchmarks.job import more_is_better
from benchmarks.results import Measured
from benchmarks.rows import BY_NAME

_CALLS = ("say", "read", "unseen", "lanes", "pending", "overview", "claim_status")


class Target(NamedTuple):
    """`case` is held against the best of `against` or, with none, against the bare `bound`."""

    row: str
    metric: str
    relation: Literal["at least", "at most", "under"]
    bound: float
    against: tuple[str, ...] = ()
    case: str = "station"

    def reached(self, measured: Measured) -> Interval | None:
        """None unless every case in it was measured. A bare figure has its samples' range."""
        if not self.against:
            spread = measured.spread(self.case, self.metric)
            return spread and Interval(*spread)
        best = measured.best_of(self.against, self.metric)
        return measured.ratio(self.case, best, self.metric) if best else None

    def is_met(self, reached: float) -> bool:
        if self.relation == "at least":
            return reached >= self.bound
        return reached < self.bound if self.relation == "under" else reached <= self.bound


def _beside_the_best(row: str, metric: str, bound: float, case: str = "station") -> Target:
    relation = "at least" if more_is_better(metric) else "at most"
    return Target(row, metric, relation, bound, BY_NAME[row].peers, case)


TARGETS = (
    _beside_the_best("128", "rate", 2),
    Target("128", "rate", "at least", 3, ("nats",)),
    Target("128", "rate", "at least", 2, ("nats",), "aioquic"),
    _beside_the_best("fanout", "rate", 2),
    Target("fanout", "rate", "at least", 3, ("nats",)),
    _beside_the_best("batch", "rate", 3),
    _beside_the_best("1k", "rate", 1),
    Target("1k", "rate", "at least", 1.5, ("nats",)),
    _beside_the_best("16k", "rate", 1),
    _beside_the_best("topics", "rate", 1),
    Target("latency", "p50", "at most", 1.1, ("nats",)),
    Target("latency", "p99", "at most", 1.5, ("nats",)),
    Target("latency", "p50", "at most", 1, ("zenoh",)),
    Target("latency", "p99", "at most", 1, ("zenoh",)),
    Target("request", "p50", "at most", 1.1, ("nats",)),
    _beside_the_best("serve", "rate", 2),
    _beside_the_best("local-serve", "rate", 2),
    _beside_the_best("veth-1k", "rate", 1.1),
    _beside_the_best("veth-16k", "rate", 0.9),
    _beside_the_best("tcp-1k", "rate", 1.5),
    _beside_the_best("tcp-16k", "rate", 0.9),
    Target("tcp-latency", "p50", "at most", 0.9, ("nats",)),
    _beside_the_best("local-128", "rate", 3),
    _beside_the_best("local-1k", "rate", 1.3),
    _beside_the_best("local-16k", "rate", 1.5),
    _beside_the_best("local-1m", "rate", 1),
    _beside_the_best("local-latency", "p50", 0.55),
    _beside_the_best("local-durable", "rate", 1),
    _beside_the_best("durable-64", "rate", 0.6),
    Target("crowd", "rate", "at least", 0.9, ("none",), "crowd"),
    Target("idle", "connection_kib", "under", 100),
    Target("idle", "core_share", "under", 5),
    Target("idle", "connect_rate", "at least", 500),
    Target("durable-tasks", "rate", "at least", 1, ("redis",)),
    Target("indexing", "rate", "at least", 0.85, ("unindexed",)),
    _beside_the_best("stream-batch", "rate", 6),
    _beside_the_best("stream-flight", "rate", 2),
    _beside_the_best("stream-consume", "rate", 3),
    _beside_the_best("stream-replay", "rate", 3),
    Target("stream-64", "rate", "at least", 0.8, ("redis",)),
    Target("local-stream-64", "rate", "at least", 1.5, ("redis",)),
    Target("local-stream-1", "rate", "at least", 0.7, ("redis",)),
    _beside_the_best("jobs", "job_rate", 3, "queue"),
    _beside_the_best("job-latency", "p50", 0.5, "queue"),
    Target("stream-beside", "slowdown", "at most", 3),
    *(
        Target("stream-backlog", cost, "at most", 1.5, ("short",), "long")
        for cost in ("append", "replay", "last", "start", "resident")
    ),
    *(Target("history", call, "at most", 1.5, ("short",), "long") for call in _CALLS),
    Target("history", "search", "at most", 2, ("short",), "long"),
    Target("artifact", "broker_growth", "under", 64),
    Target("artifact", "client_growth", "under", 64),
    Target("door-128", "rate", "at least", 0.8, ("nats",), "door"),
    Target("mesh-128", "rate", "at least", 0.5, ("plain",), "across"),
    Target("mesh-128", "rate", "at least", 0.95, ("plain",), "within"),
)
