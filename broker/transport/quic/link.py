"""One QUIC connection on the event loop: when to transmit, its timer, and its end."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from time import monotonic

from broker.transport.clock import Clock, Timer
from broker.transport.link import Link
from broker.transport.quic.engine import IDLE_SECONDS, Quic
from broker.transport.quic.udp import SocketAddress, Source, Udp
from station_protocol.frames import Buffer
from station_protocol.urls import format_address

# An acknowledgement of less than this waits a moment for a packet that is leaving anyway. That
# keeps it off the path of a reply, and two packets is the least that a congestion window holds.
_ACK_AT_ONCE_BYTES = 2000
_ACK_DELAY = 0.018
"""Within the 25 ms that both engines promise their peer."""
_TIMER_SLACK = 0.001
_FAR_SECONDS = IDLE_SECONDS / 2
"""So far off is only the engine's idle time-out, and our heartbeat comes before that."""


class QuicLink(Link):
    """Whatever the engine raises ends this link too, and no other."""

    transport = "quic"

    def __init__(self, quic: Quic, udp: Udp, peer: SocketAddress) -> None:
        super().__init__(Clock.real())
        self.quic = quic
        self.peer = self.sent_to = peer
        self.source: Source = []
        self.on_ready: Callable[[Link], None] = lambda _: None
        """Called when the handshake is done."""
        self.peer_reset_tokens: list[bytes] = []
        self._udp = udp
        self._now = self.heard_at
        self._paused = False
        self._unacknowledged = 0
        self._timer: Timer | None = None
        self._due = self._timer_at = inf

    def backlog(self) -> int:
        return self.quic.backlog()

    def pause(self, paused: bool) -> None:
        """Its packets are ignored meanwhile. To QUIC that is loss, so the sender slows."""
        self._paused = paused

    def whence(self) -> str:
        return format_address(self.peer)

    def peer_certificates(self) -> list[bytes]:
        return self.quic.peer_certificates()

    def receive(self, data: bytes, segment: int, peer: SocketAddress, source: Source) -> None:
        self.allowance -= len(data)
        if self.closed or self._paused or self.allowance < 0:
            return
        if segment < 64 and data[-16:] in self.peer_reset_tokens:
            self.close("the station no longer knows this connection")
            return
        self._now = now = monotonic()
        quic = self.quic
        try:
            quic.receive(data, segment, peer, now)
            self._unacknowledged += len(data)
            quic.report(self)
            if self.turn.has_gathered or self.closed or not self._unacknowledged:
                return
            # A packet that gave no data came out of order, or may tell of a loss: both are urgent.
            if self._unacknowledged >= _ACK_AT_ONCE_BYTES or self.heard_at < now or quic.backlog():
                self.turn.send_at_end()
            elif now + _ACK_DELAY < self._due:
                self._wake_by(now + _ACK_DELAY, now)
        except Exception as error:
            self.fail(error)

    def send_now(self, stream: int, pieces: Sequence[Buffer]) -> None:
        self._queue(stream, pieces, False)
        self.transmit(_ACK_DELAY if self._unacknowledged < _ACK_AT_ONCE_BYTES else 0)

    def transmit(self, ack_delay: float = 0) -> None:
        self.turn.has_gathered = False
        if self.closed:
            return
        now = monotonic()
        try:
            self._send(now)
            due = self.quic.timer(ack_delay)
        except Exception as error:
            self._fail_soon(error)
            return
        self._unacknowledged = 0
        self._due = inf if due is None else due
        if self._due < self._timer_at:
            self._wake_by(self._due, now)

    def _shut(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        with suppress(Exception):
            self.quic.close()
            self._send(monotonic())
        self.quic.release()

    # What the engine reports

    def on_handshake(self) -> None:
        self._unacknowledged = _ACK_AT_ONCE_BYTES
        if not self.closed:
            self.on_ready(self)

    def on_data(self, stream: int, data: bytes, end: bool) -> None:
        if not self.closed:
            self.heard_at = self._now
            self.receiver.on_data(stream, data, end)

    def on_reset(self, stream: int) -> None:
        self.close("the peer reset a stream")

    def on_connection_id(self, cid: bytes, live: bool) -> None:
        """Only a listener needs to know."""

    def on_closed(self, reason: str) -> None:
        self.close(f"QUIC closed the connection: {reason[:200]!r}" if reason else "closed by peer")

    def _queue(self, stream: int, pieces: Sequence[Buffer], end: bool) -> None:
        try:
            for piece in () if self.closed else pieces:
                self.quic.write(stream, piece, end)
        except Exception as error:
            self._fail_soon(error)

    def _fail_soon(self, error: Exception) -> None:
        # Not at once: the writer may be walking a table that the end of this link changes.
        self.clock.call_soon(lambda: None if self.closed else self.fail(error))

    def _send(self, now: float) -> None:
        for datagrams, peer in self.quic.datagrams(now):
            self._udp.send(datagrams, peer, self.source)
            self.sent_to = peer

    def _wake_by(self, due: float, now: float) -> None:
        # Only an earlier deadline moves the timer: waking too soon is cheaper than re-arming.
        self._due = due
        if due < self._timer_at and due < now + _FAR_SECONDS:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at = due
            self._timer = self.clock.call_later(due - now, self._on_timer)

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, inf
        self._now = now = monotonic()
        if self._due > now + _TIMER_SLACK:
            self._wake_by(self._due, now)
            return
        try:
            due = self.quic.timer()
            if due is not None and due <= now:
                self.quic.on_timer(now)
                self.quic.report(self)
        except Exception as error:
            self.fail(error)
        self.transmit()
