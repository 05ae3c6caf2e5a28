"""Our targets, and how far a run came."""

from typing import Literal, NamedTuple

from benchmarks.results import Results

_BEST = ("nats", "zenoh")
_CALLS = ("say", "read", "unseen", "lanes", "pending", "claim_status")


class Target(NamedTuple):
    """`case` is held against the best of `against` or, with none, against the bare `bound`."""

    row: str
    metric: str
    relation: Literal["at least", "at most", "under"]
    bound: float
    against: tuple[str, ...] = ()
    case: str = "station"

    def reached(self, results: Results) -> float | None:
        """None unless every case in it was measured: a missing peer is not a beaten one."""
        measured = results.rows.get(self.row)
        medians = []
        for case in (self.case, *self.against):
            if measured is None or (spread := measured.spread(case, self.metric)) is None:
                return None
            medians.append(spread.median)
        ours, *theirs = medians
        return ours / (max if self.relation == "at least" else min)(theirs, default=1)

    def is_met(self, reached: float) -> bool:
        if self.relation == "at least":
            return reached >= self.bound
        return reached < self.bound if self.relation == "under" else reached <= self.bound


TARGETS = (
    Target("128", "rate", "at least", 1.5, _BEST),
    Target("128", "rate", "at least", 3, ("nats",)),
    Target("128", "rate", "at least", 0.8, ("zenoh",)),
    Target("128", "rate", "at least", 2, ("nats",), "aioquic"),
    Target("fanout", "rate", "at least", 2, _BEST),
    Target("fanout", "rate", "at least", 3, ("nats",)),
    Target("fanout", "rate", "at least", 0.8, ("zenoh",)),
    Target("1k", "rate", "at least", 1, _BEST),
    Target("1k", "rate", "at least", 1.5, ("nats",)),
    Target("16k", "rate", "at least", 1, _BEST),
    Target("topics", "rate", "at least", 1, _BEST),
    Target("latency", "p50", "at most", 1, ("zenoh",)),
    Target("latency", "p99", "at most", 1, ("zenoh",)),
    Target("latency", "p50", "at most", 1.5, ("nats",)),
    Target("latency", "p99", "at most", 1.5, ("nats",)),
    Target("crowd", "rate", "at least", 0.9, ("none",), "crowd"),
    Target("idle", "connection_kib", "under", 100),
    Target("idle", "core_share", "under", 25),
    Target("durable-64", "rate", "at least", 1, ("redis",)),
    Target("durable-64", "rate", "at least", 0.5, ("redis",)),
    Target("durable-tasks", "rate", "at least", 1, ("redis",)),
    *(Target("history", call, "at most", 1.5, ("short",), "long") for call in _CALLS),
    Target("artifact", "broker_growth", "under", 64),
    Target("artifact", "client_growth", "under", 64),
    Target("mesh-128", "rate", "at least", 0.5, ("plain",), "across"),
    Target("mesh-128", "rate", "at least", 0.95, ("plain",), "within"),
)
