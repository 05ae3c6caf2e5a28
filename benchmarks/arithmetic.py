"""Percentiles, spreads and intervals."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple, Self

from benchmarks.job import Figures

_STUDENT = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45}
"""Student's t for 95%, by degrees of freedom. Past these, a formula is within 1% of it."""


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(statistics.median(values), min(values), max(values))


class Interval(NamedTuple):
    """The geometric mean of some ratios, and its 95% confidence interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, ratios: Sequence[float]) -> Self:
        logs = list(map(math.log, ratios))
        middle, margin = statistics.fmean(logs), math.inf
        if freedom := len(logs) - 1:
            student = _STUDENT.get(freedom, 1.96 + 2.8 / freedom)
            margin = student * statistics.stdev(logs) / math.sqrt(len(logs))
        return cls(math.exp(middle), math.exp(middle - margin), math.exp(middle + margin))

    def is_within(self, share: float) -> bool:
        return self.high <= self.mean * (1 + share)


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def latencies(starts: Sequence[float], ends: Sequence[float], prefix: str = "") -> Figures:
    """From moments in seconds to percentiles in microseconds."""
    taken = [(end - start) * 1e6 for start, end in zip(starts, ends, strict=True)]
    return {f"{prefix}p{percent}": percentile(taken, percent) for percent in (50, 99)}
