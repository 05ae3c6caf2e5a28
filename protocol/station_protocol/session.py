"""What both ends of a session share: its states, and what it keeps in order to resume.

A session is a login with its subscriptions and its two one-way streams. A link only carries it.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from station_protocol.errors import ProtocolError
from station_protocol.frames import Buffer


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


class Replay:
    """The frames that one end has written to its one-way stream, until the other credits them.

    Offsets count from the start of the session, across its links.
    """

    __slots__ = ("_frames", "credited", "written")

    def __init__(self) -> None:
        self.written = self.credited = 0
        self._frames: deque[tuple[int, Sequence[Buffer], int]] = deque()

    @property
    def events(self) -> int:
        """How many events are without credit."""
        return sum(events for _, _, events in self._frames)

    def add(self, frame: Sequence[Buffer], events: int = 0) -> None:
        for piece in frame:
            self.written += len(piece)
        self._frames.append((self.written, frame, events))

    def credit(self, offset: int) -> None:
        if offset > self.written:
            raise ProtocolError("credit was given for bytes that were never sent")
        self.credited = max(self.credited, offset)
        frames = self._frames
        while frames and frames[0][0] <= offset:
            frames.popleft()

    def since(self, offset: int) -> Iterator[Buffer]:
        """What to send again to a peer that has taken in the stream up to `offset`."""
        if offset != self.credited and all(end != offset for end, _, _ in self._frames):
            raise ProtocolError("a session can resume only where a frame without credit begins")
        return (piece for end, frame, _ in self._frames if end > offset for piece in frame)
