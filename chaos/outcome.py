"""What a scenario is given, and what it finds."""

from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from tempfile import mkdtemp

ENGINES = ("aioquic", "qh3")
TRANSPORTS = ("quic", "tcp", "local")
STATIONS = {
    "aioquic": ("aioquic", "quic"),
    "qh3": ("qh3", "quic"),
    "tcp": (None, "tcp"),
    "local": (None, "local"),
}
"""Each kind of link that a station serves: its engine, and the transport that its clients dial."""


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

    def include(self, link: str, trial: "Outcome", *, worst: tuple[str, ...]) -> None:
        """Add a trial on one link. Of a figure that begins with one of `worst`, keep the peak."""
        self.add("trials", 1)
        self.broken += [f"{link}: {what}" for what in trial.broken]
        for name, value in trial.figures.items():
            (self.peak if name.startswith(worst) else self.add)(name, value)
