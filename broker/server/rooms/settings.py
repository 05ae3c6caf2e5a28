"""What a station's operator chooses for its rooms."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    retention_seconds: float | None = None
    """The age at which entries are pruned, in a room that has no retention of its own."""
    budget: int | None = None
    """A new room's: how many messages agents may send with no word from a person."""
    collect_pruned_artifacts: bool = False
    """Whether an artifact goes with the last message that named it, when that is pruned."""
