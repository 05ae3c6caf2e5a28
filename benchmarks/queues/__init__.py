"""Each job queue, with a job that returns its argument.

A module is both the worker's application and the submitter's client. `opened(job)` gives a call
that submits one job, and that call gives another, which waits for the job's result.
"""

import os
from collections.abc import Awaitable, Callable
from typing import NamedTuple

Submit = Callable[[int], Awaitable[Callable[[], Awaitable[object]]]]

POLL_SECONDS = 0.001
"""For the peers that poll. Their defaults, 0.2 and 0.5 s, would decide the latency alone."""


class Peer(NamedTuple):
    packages: tuple[str, ...]
    """They go into an environment of their own, as the peers need different versions of redis."""
    worker: str
    """Its command line, with its default processes and concurrency."""


PEERS = {
    "celery": Peer(
        ("celery[redis]==5.7.0",), "celery -A {} worker --without-gossip --without-mingle"
    ),
    "dramatiq": Peer(("dramatiq[redis]==2.2.1",), "dramatiq {}"),
    "arq": Peer(("arq==0.28.0",), "arq {}.WorkerSettings --custom-log-dict {}.QUIET"),
    "taskiq": Peer(
        ("taskiq==0.13.0", "taskiq-redis==1.2.4"), "taskiq worker {}:broker --log-level WARNING"
    ),
}


def redis_url() -> str:
    return os.environ["BENCH_REDIS"]
