"""One QUIC connection on the event loop: when to transmit, its timer, and its end."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Protocol

from broker.transport.quic.engine import Quic
from broker.transport.quic.udp import SocketAddress, Source, Udp

log = logging.getLogger(__name__)

# An acknowledgement of less than this waits a moment for a packet that is leaving anyway. That
# keeps it off the path of a reply, and two packets is the least that a congestion window holds.
_ACK_AT_ONCE_BYTES = 2000
_ACK_DELAY = 0.018
"""Within the 25 ms that both engines promise their peer."""
_TIMER_SLACK = 0.001


class Receiver(Protocol):
    def on_ready(self) -> None:
        """The handshake is done."""

    def on_data(self, stream: int, data: bytes, end: bool) -> None: ...

    def on_reset(self, stream: int) -> None: ...

    def on_lost(self, reason: str) -> None:
        """Called once, whoever ended the link."""


class Link:
    """Whatever the engine or the receiver raises ends this link, and no other."""

    receiver: Receiver

    def __init__(
        self, quic: Quic, udp: Udp, peer: SocketAddress, release: Callable[["Link"], None]
    ) -> None:
        self.quic = quic
        self.peer = peer
        self.source: Source = []
        self.closed = False
        self.heard_at = monotonic()
        """When the peer last wrote to a stream."""
        self.allowance = inf
        """How many more bytes it takes from the peer. What comes after those is as good as lost."""
        self.cids = {quic.cid}
        self.routes: dict[bytes, Link] = {}
        """The listener's table, in which this link keeps its connection ids."""
        self.reset_tokens: list[bytes] = []
        self.may_narrow = False
        self._udp = udp
        self._release = release
        self._loop = asyncio.get_running_loop()
        self._now = self.heard_at
        self._ready = self._scheduled = False
        self._unacknowledged = 0
        self._timer: asyncio.TimerHandle | None = None
        self._due = self._timer_at = inf

    def write(self, stream: int, data: bytes, end: bool = False) -> None:
        """Queue bytes. All that one turn of the loop writes leaves together."""
        if self.closed:
            return
        try:
            self.quic.write(stream, data, end)
        except Exception as error:
            # Not at once: the writer may be walking a table that the end of this link changes.
            self._loop.call_soon(self.close, f"a write failed: {error}")
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._transmit_scheduled)

    def receive(self, data: bytes, segment: int, peer: SocketAddress, source: Source) -> None:
        self.allowance -= len(data)
        if self.closed or self.allowance < 0:
            return
        if segment < 64 and data[-16:] in self.reset_tokens:
            self.close("the station no longer knows this connection")
            return
        self._now = now = monotonic()
        quic = self.quic
        try:
            quic.receive(data, segment, peer, now)
            quic.report(self)
            self._unacknowledged += len(data)
            if self._scheduled or self.closed:
                return
            # A packet that gave no data came out of order, or may tell of a loss: both are urgent.
            if self._unacknowledged >= _ACK_AT_ONCE_BYTES or self.heard_at < now or quic.backlog():
                self._scheduled = True
                self._loop.call_soon(self._transmit_scheduled)
            elif now + _ACK_DELAY < self._due:
                self._wake_by(now + _ACK_DELAY, now)
        except Exception as error:
            self.fail(error)

    def transmit(self) -> None:
        """Send now what would otherwise leave at the end of this turn."""
        self._scheduled = False
        if self.closed:
            return
        now = monotonic()
        try:
            self._send(now)
            due = self.quic.timer()
        except Exception as error:
            self.fail(error)
            return
        self._unacknowledged = 0
        self._wake_by(inf if due is None else due, now)

    def close(self, reason: str = "closed") -> None:
        """End the link at once. What the peer has not received by now is lost."""
        if self.closed:
            return
        self.closed = True
        if self._timer is not None:
            self._timer.cancel()
        with suppress(Exception):
            self.quic.close()
            self._send(monotonic())
        self._release(self)
        self.receiver.on_lost(reason)
        del self.receiver  # So that both are freed now, and not by the cycle collector.

    # What the engine reports

    def on_handshake(self) -> None:
        self._ready = True
        self._unacknowledged = _ACK_AT_ONCE_BYTES
        self.receiver.on_ready()

    def on_data(self, stream: int, data: bytes, end: bool) -> None:
        if not self.closed:
            self.heard_at = self._now
            self.receiver.on_data(stream, data, end)

    def on_reset(self, stream: int) -> None:
        if not self.closed:
            self.receiver.on_reset(stream)

    def on_connection_id(self, cid: bytes, live: bool) -> None:
        if not live:
            self.cids.discard(cid)
            self.routes.pop(cid, None)
        elif not self.closed:
            self.cids.add(cid)
            self.routes[cid] = self

    def on_closed(self, reason: str) -> None:
        self.close(f"QUIC closed the connection: {reason[:200]!r}" if reason else "closed by peer")

    def _send(self, now: float) -> None:
        for datagrams, peer in self.quic.datagrams(now):
            self._udp.send(datagrams, peer, self.source)

    def _transmit_scheduled(self) -> None:
        if self._scheduled:
            self.transmit()

    def _wake_by(self, due: float, now: float) -> None:
        # Only an earlier deadline moves the timer: waking too soon is cheaper than re-arming.
        self._due = due
        if due < self._timer_at:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at = due
            self._timer = self._loop.call_later(due - now, self._on_timer)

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

    def fail(self, error: Exception) -> None:
        level = logging.WARNING if self._ready else logging.DEBUG
        log.log(level, "ending the link with %s", self.peer[0], exc_info=error)
        self.close(f"the link failed: {type(error).__name__}")
