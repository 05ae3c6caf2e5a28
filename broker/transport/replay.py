"""A session's one-way stream at its sender: each frame is sent, and kept until it is credited."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from broker.transport.link import Link
from station_protocol.errors import ProtocolError
from station_protocol.frames import Buffer, Frame, Shared
from station_protocol.framing import (
    LENGTH,
    VIEW_BYTES,
    encode,
    encode_in_pieces,
    frame_too_large,
    to_body,
)


class Replay:
    """Offsets count from the start of the session, across its links."""

    def __init__(self, stream: int, limit: int) -> None:
        self.link: Link | None = None
        self.written = self.credited = 0
        self.share: Callable[[Any, bytes], Shared | None] | None = None
        """Names the place of a large frame's payloads in shared memory, if they have one."""
        self._stream, self._limit = stream, limit
        self._frames: deque[tuple[int, Sequence[Buffer], int, Frame | None]] = deque()
        """Each with its end, its bytes, its events, and what keeps its shared memory in use."""

    @property
    def events(self) -> int:
        """How many events are without credit."""
        return sum(events for _, _, events, _ in self._frames)

    @property
    def shared(self) -> list[Frame]:
        """The frames whose payloads the other end may yet read from shared memory."""
        return [shared for *_, shared in self._frames if shared is not None]

    def write(
        self, frame: Frame, events: int = 0, head: bytes = b"", now: bool | None = None
    ) -> int:
        """Returns its size. Raises `TooLarge`, and then has sent nothing.

        `head` is the start of its payloads. `now` is for a caller that has a turn of its own.
        """
        pieces: Sequence[Buffer]
        shared = None
        if len(getattr(frame, "payloads", b"")) < VIEW_BYTES:
            size = len(body := to_body(frame))
            if size > self._limit:
                raise frame_too_large(size, self._limit)
            pieces = (LENGTH.pack(size) + body,)
            size += 4
        elif self.share is not None and (named := self.share(frame, head)):
            pieces, shared = (encode(named),), frame
            size = len(pieces[0]) + named.size
        else:
            pieces = encode_in_pieces(frame, self._limit, head)
            size = sum(map(len, pieces))
        if (link := self.link) is not None:
            if now is None:
                link.send_frame(self._stream, pieces)
            else:
                (link.send_now if now else link.send_later)(self._stream, pieces)
        self.written += size
        self._frames.append((self.written, pieces, events, shared))
        return size

    def credit(self, offset: int) -> None:
        if offset > self.written:
            raise ProtocolError("credit was given for bytes that were never sent")
        self.credited = max(self.credited, offset)
        frames = self._frames
        while frames and frames[0][0] <= offset:
            frames.popleft()

    def resume(self, link: Link, offset: int) -> None:
        """Go on over a new link, whose other end has taken in the stream up to `offset`."""
        if offset != self.credited and all(end != offset for end, *_ in self._frames):
            raise ProtocolError("a session can resume only where a frame without credit begins")
        self.link = link
        for end, pieces, *_ in self._frames:
            if end > offset:
                link.send_later(self._stream, pieces)
