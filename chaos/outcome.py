"""What a scenario is given, and what it finds."""

from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from tempfile import mkdtemp


@dataclass(frozen=True)
class Plan:
    directory: Path
    seed: int = 1
    size: float = 1.0
    """A factor on each count and duration."""
    cases: tuple[str, ...] = ()
    """If any are given, only the cases whose name holds one of them run."""

    def chance(self, purpose: str) -> Random:
        return Random(f"{self.seed} {purpose}")

    def count(self, full: int) -> int:
        return max(1, round(full * self.size))

    def wants(self, case: str) -> bool:
        return not self.cases or any(part in case for part in self.cases)

    def new_directory(self) -> Path:
        return Path(mkdtemp(dir=self.directory))


@dataclass
class Outcome:
    case: str
    figures: dict[str, float] = field(default_factory=dict)
    broken: list[str] = field(default_factory=list)

    def require(self, holds: object, otherwise: str) -> None:
        if not holds:
            self.broken.append(otherwise)

    def add(self, name: str, amount: float) -> None:
        self.figures[name] = self.figures.get(name, 0) + amount

    def peak(self, name: str, value: float) -> None:
        self.figures[name] = max(self.figures.get(name, value), value)
