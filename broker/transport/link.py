"""A link moves bytes on numbered streams. It knows nothing of frames, logins or sessions."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from math import inf
from typing import Protocol

from broker.transport.clock import Clock
from broker.transport.turn import Turn
from station_protocol.errors import Unreachable
from station_protocol.frames import Buffer
from station_protocol.limits import FRAME_BYTES, MIB

log = logging.getLogger(__name__)


class LinkLost(Unreachable):
    """A link ended under a call. Another link may do better."""


class Receiver(Protocol):
    def on_data(self, stream: int, data: Buffer, end: bool) -> None: ...

    def on_lost(self, reason: str) -> None:
        """Called once, whoever ended the link."""


class Discard:
    """The receiver of a link that nobody reads."""

    def on_data(self, stream: int, data: Buffer, end: bool) -> None: ...

    def on_lost(self, reason: str) -> None: ...


class Link(ABC):
    """Whatever its receiver raises ends this link, and no other."""

    transport: str

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.receiver: Receiver = Discard()
        self.closed = False
        self.heard_at = clock.now()
        """When the peer last wrote to a stream."""
        self.allowance = inf
        """How many more bytes it takes from the peer. Only a stranger's are counted."""
        self.largest_frame = FRAME_BYTES
        self.on_close: list[Callable[[Link], None]] = []
        self.turn = Turn(clock, self.transmit)
        _reuse_large_buffers()

    def send_frame(self, stream: int, pieces: Sequence[Buffer]) -> None:
        """Now or later, as its turn decides."""
        turn = self.turn
        if turn.now() >= turn.gather_until:
            self.send_now(stream, pieces)
        else:
            self.send_later(stream, pieces)
        turn.count()

    def send_now(self, stream: int, pieces: Sequence[Buffer]) -> None:
        self._queue(stream, pieces, False)
        self.transmit()

    def send_later(self, stream: int, pieces: Sequence[Buffer], end: bool = False) -> None:
        """With all else that this turn of the loop gathers."""
        self._queue(stream, pieces, end)
        self.turn.send_at_end()

    def write(self, stream: int, data: Buffer, end: bool = False) -> None:
        self.send_later(stream, (data,), end)

    @abstractmethod
    def transmit(self) -> None:
        """Send now what would otherwise leave at the end of this turn."""

    @abstractmethod
    def backlog(self) -> int:
        """Bytes written and not yet sent."""

    @abstractmethod
    def pause(self, paused: bool) -> None:
        """Stop taking the peer's bytes, which slows it, or go on."""

    @abstractmethod
    def _queue(self, stream: int, pieces: Sequence[Buffer], end: bool) -> None: ...

    @abstractmethod
    def _shut(self) -> None: ...

    def whence(self) -> str:
        """Where the peer is, for people to read."""
        return ""

    def peer_certificates(self) -> list[bytes] | None:
        """In DER, leaf first; the peer has proved that it holds the leaf's key, and no more.

        None if the link has no TLS, because it cannot leave this account.
        """
        return None

    def neighbour(self) -> int | None:
        """The peer's process, if it is on this host and its shared memory can be read."""
        return None

    def reset_tokens(self) -> list[bytes]:
        """At a station: what it will answer with, should it no longer know this link."""
        return []

    def watch(self, reset_tokens: list[bytes], seconds: float) -> None:  # noqa: B027
        """At a client: look out for failures that the heartbeat would find late, or never."""

    def probe(self) -> None:  # noqa: B027
        """At a station: close if the peer's process has ended, where that would not show itself."""

    def close(self, reason: str = "closed") -> None:
        """End the link at once. What the peer has not received by now is lost."""
        if self.closed:
            return
        self.closed = True
        self._shut()
        while self.on_close:
            self.on_close.pop()(self)
        # Replaced so that they are freed now, and not by the cycle collector.
        receiver, self.receiver, self.turn.send = self.receiver, Discard(), bool
        receiver.on_lost(reason)

    def fail(self, error: Exception) -> None:
        # Any stranger can make a handshake fail, and must not fill the log by that.
        level = logging.WARNING if self.allowance == inf else logging.DEBUG
        log.log(level, "ending a %s link", self.transport, exc_info=error)
        self.close(f"the link failed: {type(error).__name__}")


@cache
def _reuse_large_buffers() -> None:
    """glibc maps each large buffer anew, and pays a page fault for each 4 KiB of it, until it has
    seen one of that size freed. This one is never touched, so it costs nothing.
    """
    bytes(8 * MIB)
