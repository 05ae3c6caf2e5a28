"""A subscription as the router sees it, and the sink that takes its events."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from station_protocol.grants import Grants
from station_protocol.runs import Run

ANYONE = Grants()
UNTOLD = 1 << 30
"""The free slots of a reader that never tells how many it has."""


class Vacancy(NamedTuple):
    """What a member of a queue group can take."""

    linked: bool
    free: int
    """Empty slots in its inbox; below 0 if that is overfull."""
    spare: int = 0
    """How many more its recent pace says that it would take in a burst."""


class Sink(Protocol):
    """A client's outlet, or another station."""

    def deliver(self, subscriptions: Sequence["Subscription"], run: Run) -> None:
        """Take one run for some of this sink's subscriptions. It must not change the router."""

    def vacancy(self, subscription: "Subscription") -> Vacancy: ...

    def lose(self, subscription: int, count: int) -> None:
        """Count events that were discarded on their way to a subscription."""

    def interrupt(self, subscription: int) -> None:
        """Tell a subscription that it may have missed events which nobody could count."""


@dataclass(eq=False, slots=True)
class Subscription:
    id: int
    sink: Sink
    pattern: str
    group: str | None = None
    grants: Grants = ANYONE
    owner: Hashable = None
    """Stands for its session, which is who answers its requests."""
    member: str | None = None
    """The participant, if rooms may show it what it is a member of."""
    watches: bool = False
    """It could answer and has chosen not to, so it also sees the requests that nobody answers."""
    takes_batches: bool = False
    """Whether a run for it may hold more than one request."""
    discards_oldest: bool = False
    far: bool = False
    """It stands for subscribers behind an uplink, so a group prefers its other members."""

    @property
    def is_service(self) -> bool:
        """A request to many goes to every member of a group that is named after its pattern."""
        return self.group == self.pattern
