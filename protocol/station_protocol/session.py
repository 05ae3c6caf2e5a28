"""What both ends of a session share: its states, and what it keeps in order to resume.

A session is a login with its subscriptions and its two one-way streams. A link only carries it.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from station_protocol.errors import ProtocolError
from station_protocol.frames import Buffer, Frame, Shared
from station_protocol.framing import LENGTH, VIEW_BYTES, encode_in_pieces, frame_too_large, to_body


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

    __slots__ = ("_frames", "_limit", "credited", "written")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.written = self.credited = 0
        self._frames: deque[tuple[int, Sequence[Buffer], int, object]] = deque()

    @property
    def events(self) -> int:
        """How many events are without credit."""
        return sum(events for _, _, events, _ in self._frames)

    @property
    def shared(self) -> list[object]:
        return [shared for *_, shared in self._frames if shared is not None]

    def add(
        self, frame: Frame, events: int = 0, head: bytes = b"", shared: object = None
    ) -> Sequence[Buffer]:
        """Keep a frame, and return its bytes. Raises `TooLarge`, and then has kept nothing.

        `shared` is what must last as long as a `Shared` frame may be read.
        """
        pieces: Sequence[Buffer]
        if len(getattr(frame, "payloads", b"")) >= VIEW_BYTES:
            pieces = encode_in_pieces(frame, self._limit, head)
            self.written += sum(map(len, pieces))
        else:
            size = len(body := to_body(frame))
            if size > self._limit:
                raise frame_too_large(size, self._limit)
            pieces = (LENGTH.pack(size) + body,)
            self.written += 4 + size + (frame.size if type(frame) is Shared else 0)
        self._frames.append((self.written, pieces, events, shared))
        return pieces

    def credit(self, offset: int) -> None:
        if offset > self.written:
            raise ProtocolError("credit was given for bytes that were never sent")
        self.credited = max(self.credited, offset)
        frames = self._frames
        while frames and frames[0][0] <= offset:
            frames.popleft()

    def since(self, offset: int) -> Iterator[Buffer]:
        """What to send again to a peer that has taken in the stream up to `offset`."""
        if offset != self.credited and all(end != offset for end, *_ in self._frames):
            raise ProtocolError("a session can resume only where a frame without credit begins")
        return (piece for end, frame, *_ in self._frames if end > offset for piece in frame)
