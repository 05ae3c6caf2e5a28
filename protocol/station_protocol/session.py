"""The states of a session, which both ends share.

A session is a login with its subscriptions and its two one-way streams. A link only carries it.
"""

from enum import Enum, auto


class State(Enum):
    NEW = auto()
    LINKED = auto()
    HELD = auto()
    """It has no link, and waits for one until `resume_seconds` have passed."""
    ENDED = auto()


class Change(Enum):
    LINK_UP = auto()
    LINK_LOST = auto()
    END = auto()
    """A goodbye, a refusal, a broken protocol, or the end of the time to resume."""


TRANSITIONS = {
    (State.NEW, Change.LINK_UP): State.LINKED,
    (State.LINKED, Change.LINK_LOST): State.HELD,
    (State.LINKED, Change.END): State.ENDED,
    (State.HELD, Change.LINK_UP): State.LINKED,
    (State.HELD, Change.END): State.ENDED,
}
"""Any other pair is a bug. A session that cannot be resumed is held for no time at all."""
