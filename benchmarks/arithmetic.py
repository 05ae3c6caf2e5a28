"""Percentiles and spreads."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple, Self

from benchmarks.job import Figures


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(statistics.median(values), min(values), max(values))


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def latencies(starts: Sequence[float], ends: Sequence[float], prefix: str = "") -> Figures:
    """From moments in seconds to percentiles in microseconds."""
    taken = [(end - start) * 1e6 for start, end in zip(starts, ends, strict=True)]
    return {f"{prefix}p{percent}": percentile(taken, percent) for percent in (50, 99)}
