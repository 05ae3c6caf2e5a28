"""All that a run found, as it is kept in JSON."""

from collections.abc import Sequence
from typing import Self

import msgspec

from benchmarks.arithmetic import Interval, Spread
from benchmarks.job import Figures, Settings, more_is_better
from benchmarks.rows import BY_NAME, Case, Row


class Cell(msgspec.Struct, omit_defaults=True):
    """One case of one row."""

    samples: list[Figures] = []
    failed: str | None = None
    left_out: str | None = None


class Measured(msgspec.Struct):
    row: Row
    settings: Settings
    cells: dict[str, Cell]

    def spread(self, case: str, metric: str) -> Spread | None:
        """One failure voids the other samples too."""
        cell = self.cells.get(case)
        if cell is None or cell.failed or not cell.samples or metric not in cell.samples[0]:
            return None
        return Spread.of([sample[metric] for sample in cell.samples])

    def best_of(self, cases: Sequence[str], metric: str) -> str | None:
        """None unless all of them were measured: a missing peer is not a beaten one."""
        spreads = {case: spread for case in cases if (spread := self.spread(case, metric))}
        if not cases or len(spreads) < len(cases):
            return None
        return (max if more_is_better(metric) else min)(cases, key=spreads.__getitem__)

    def ratio(self, case: str, other: str, metric: str) -> Interval | None:
        """Of each sample to the one that was taken beside it."""
        if not (self.spread(case, metric) and self.spread(other, metric)):
            return None
        pairs = zip(self.cells[case].samples, self.cells[other].samples, strict=False)
        return Interval.of([ours[metric] / theirs[metric] for ours, theirs in pairs])


class Results(msgspec.Struct):
    machine: dict[str, str]
    versions: dict[str, str]
    rows: dict[str, Measured] = {}

    @classmethod
    def merged(cls, runs: Sequence[Self]) -> Self:
        """A later run replaces whole rows, so that each ratio is still from one run."""
        rows = {name: measured for run in runs for name, measured in run.rows.items()}
        rows = {name: rows[name] for name in BY_NAME if name in rows} | rows
        return cls(runs[-1].machine, runs[-1].versions, rows)

    def titled(self, case: Case) -> str:
        """With the version of nats-server, which matters most and which a user may choose."""
        version = self.versions.get("nats-server") if case.system in ("nats", "jetstream") else None
        return f"{case.title} {version}" if version else case.title

    @property
    def failed(self) -> bool:
        return any(cell.failed for each in self.rows.values() for cell in each.cells.values())
