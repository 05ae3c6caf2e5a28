"""A subscription's inbox as the station sees it: part of it is here, and part at the client."""

from collections import deque
from dataclasses import dataclass, field

from broker.server.routing.subscription import Subscription
from station_protocol.runs import Hold


@dataclass(eq=False, slots=True)
class Inbox:
    """Each event that was routed here is `dropped`, `waiting` or `sent`."""

    subscription: Subscription
    capacity: int
    counted: bool
    """False for a room's entries, which a client reads from the log if they are discarded."""
    fits: int
    """The capacity, or less if the events are so large that their bytes are the limit."""
    dropped: int = 0
    waiting: int = 0
    sent: int = 0
    unread: int = 0
    """Of those sent: on their way, or in the client's inbox."""
    client_dropped: int = 0
    moved_at: float = 0
    """When the reader last took an event, or was given one while it had none."""
    pace: int = 0
    """How many events it took between its last two reports, if that left it with room."""
    waited_for: bool = True
    held_since: float = 0
    holds: deque[tuple[int, Hold]] = field(default_factory=deque)
    """Runs whose publishers wait, each with how many events must be `cleared` for it to fit."""

    @property
    def depth(self) -> int:
        return self.waiting + self.unread

    @property
    def cleared(self) -> int:
        """Taken or discarded by the client."""
        return self.sent - self.unread

    @property
    def taken(self) -> int:
        return self.cleared - self.client_dropped

    @property
    def lost(self) -> int:
        return self.dropped + self.client_dropped

    @property
    def routed(self) -> int:
        return self.dropped + self.waiting + self.sent

    @property
    def delivered(self) -> int:
        """Read, or sure of a place in the client's inbox."""
        return self.taken + min(self.unread, self.capacity)
