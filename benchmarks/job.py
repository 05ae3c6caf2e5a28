"""What the harness asks of a process of clients, and what comes back."""

from typing import Literal

import msgspec

Figures = dict[str, float]
"""One sample, by the names in `benchmarks.tables.METRICS`."""

Transport = Literal["quic", "tcp", "local"]
"""The station's way in. Each peer takes its own that is most like it."""


def more_is_better(metric: str) -> bool:
    return metric.endswith("rate")


class Failed(Exception):
    """A sample that must not count: a loss, a stall, or a process that broke."""


class Unavailable(Exception):
    """This machine cannot run a row. The message says what it would take."""


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The same for every system of a run."""

    seconds: float = 0.5
    warm_up: float = 0.2
    repeats: int = 4
    most_repeats: int = 24
    precision: float = 0.1
    """Past `repeats`, cases are sampled until the intervals of their ratios are this narrow."""
    window_messages: int = 8192
    window_bytes: int = 2 * 1024 * 1024
    patience: float = 15.0
    """How long readers may stay short of what was sent before it counts as lost."""


class Work(msgspec.Struct, frozen=True, omit_defaults=True):
    load: str
    """A module of `benchmarks.loads`."""
    size: int = 128
    readers: int = 1
    topics: int = 1
    count: int = 0
    """Of senders, connections, subscriptions or stored messages, as the load has it."""
    shared: bool = False
    """The senders are tasks on one connection, where the client allows that."""
    calls: Literal["single", "batch", "blocking"] = "single"
    """Which of the station's calls are used. A peer has one fastest way."""
    batch: int = 0
    """How many go in one call."""
    rate: int = 0
    stretch: float = 1.0
    """Runs this many times longer than the others."""


class Site(msgspec.Struct, frozen=True):
    """Running servers. Publishers use the first address, readers the last, and senders all."""

    addresses: list[str]
    pids: list[int]
    directory: str
    ca_file: str
    transport: Transport = "quic"


class Job(msgspec.Struct, frozen=True):
    system: str
    work: Work
    site: Site
    settings: Settings

    @property
    def seconds(self) -> float:
        return self.settings.seconds * self.work.stretch

    @property
    def window(self) -> int:
        """How many messages the publisher may be ahead of the slowest reader."""
        settings = self.settings
        return max(1, min(settings.window_messages, settings.window_bytes // self.work.size))
