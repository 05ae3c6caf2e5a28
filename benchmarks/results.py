"""All that a run found, as it is kept in JSON."""

from collections.abc import Sequence
from typing import Self

import msgspec

from benchmarks.arithmetic import Spread
from benchmarks.job import Figures, Settings
from benchmarks.rows import Row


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


class Results(msgspec.Struct):
    machine: dict[str, str]
    versions: dict[str, str]
    rows: dict[str, Measured] = {}

    @classmethod
    def merged(cls, runs: Sequence[Self]) -> Self:
        """A later run replaces whole rows, so that each ratio is still from one run."""
        rows = {name: measured for run in runs for name, measured in run.rows.items()}
        return cls(runs[-1].machine, runs[-1].versions, rows)

    @property
    def failed(self) -> bool:
        return any(cell.failed for each in self.rows.values() for cell in each.cells.values())
