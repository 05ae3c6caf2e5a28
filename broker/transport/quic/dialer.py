"""A client's end of QUIC: it measures the path, shakes hands, and keeps an eye on the path."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from time import monotonic

from broker.transport.clock import Alarm
from broker.transport.dialer import Target
from broker.transport.link import Link, LinkLost
from broker.transport.quic import paths
from broker.transport.quic.engine import Engine, Quic
from broker.transport.quic.link import QuicLink
from broker.transport.quic.udp import SocketAddress, Source, Udp
from station_protocol.errors import StationError, Unreachable
from station_protocol.frames import Buffer
from station_protocol.urls import format_address

_NARROW_IN_A_ROW = 6
"""So that mere loss does not pass for a narrow path."""
_PROBE_SECONDS = (0.2, 0.4, 0.6)


@dataclass(frozen=True)
class QuicEndpoint:
    target: Target
    engine: Engine
    transport = "quic"

    async def open(self, answered: Callable[[], None]) -> Link:
        target, udp = self.target, open_socket(self.target)
        try:
            if measured := await measure(udp, target.peer):
                answered()
            size = measured or paths.SMALLEST_PACKET
            cid = paths.cid_stating(size)
            quic = self.engine.dial(target.host, target.peer, cid, size, monotonic())
        except BaseException:
            udp.close()
            raise
        link = _DialledLink(quic, udp, target, size)
        try:
            await _Handshake(link).done
        except BaseException:
            link.close()
            raise
        return link


class _Handshake:
    def __init__(self, link: QuicLink) -> None:
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        link.receiver = self
        link.on_ready = lambda _: None if self.done.done() else self.done.set_result(None)
        link.transmit()

    def on_data(self, stream: int, data: Buffer, end: bool) -> None:
        """A station says nothing before it is greeted."""

    def on_lost(self, reason: str) -> None:
        if not self.done.done():
            self.done.set_exception(LinkLost(f"the link was lost: {reason}"))


class _DialledLink(QuicLink):
    def __init__(self, quic: Quic, udp: Udp, target: Target, packet_bytes: int) -> None:
        super().__init__(quic, udp, target.peer)
        self._target = target
        self._packet_bytes = packet_bytes
        self._next_check = Alarm(self.clock)
        self._check: asyncio.Task[None] | None = None
        udp.receive = self.receive
        udp.on_refused = lambda: self.close("the station's port is closed")

    def watch(self, reset_tokens: list[bytes], seconds: float) -> None:
        def check() -> None:
            self._check = asyncio.create_task(self._check_path(reset_tokens, seconds))

        self.peer_reset_tokens = reset_tokens
        # The smallest size always fits, and a path that took the largest has no network in it.
        if self._packet_bytes == paths.ETHERNET_PACKET:
            self._next_check.set(seconds, check)

    async def _check_path(self, reset_tokens: list[bytes], seconds: float) -> None:
        """End the link if its path no longer carries its packets, so that the next measures anew.

        The heartbeat cannot tell: its small packets go on crossing while a stream is stuck.
        """
        for _ in range(_NARROW_IN_A_ROW):
            size = None
            with suppress(Unreachable), closing(open_socket(self._target)) as udp:
                size = await measure(udp, self.peer)
            if size != paths.SMALLEST_PACKET:
                self.watch(reset_tokens, seconds)
                return
        self.close("the path no longer carries packets of its size")

    def _shut(self) -> None:
        super()._shut()
        self._udp.close()
        self._next_check.cancel()
        if self._check is not None:
            self._check.cancel()


async def measure(udp: Udp, peer: SocketAddress) -> int | None:
    """The largest packet that went to `peer` and back, or None if no probe was answered."""
    answered: list[int] = []
    complete = asyncio.Event()

    def receive(data: bytes, segment: int, _peer: SocketAddress, _source: Source) -> None:
        if paths.is_answer(data):
            answered.append(segment)
            if segment <= paths.SMALLEST_PACKET or len(data) % segment:
                complete.set()

    udp.receive, udp.on_refused = receive, complete.set
    sizes = paths.sizes_to_probe(peer)
    for patience in _PROBE_SECONDS:
        for size in sizes:
            udp.send([paths.probe(size)], peer, [])
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await complete.wait()
        if answered:
            return max((size for size in answered if size in sizes), default=sizes[-1])
        if complete.is_set():
            raise _nothing_listens(peer)
    return None


def open_socket(target: Target) -> Udp:
    udp = None
    try:
        udp = Udp(target.family, lambda *_: None)
        udp.connect(target.peer)
    except OSError as error:
        if udp is not None:
            udp.close()
        raise Unreachable(f"cannot reach {format_address(target.peer)}: {error.strerror}") from None
    return udp


def _nothing_listens(peer: SocketAddress) -> StationError:
    return Unreachable(
        f"nothing is listening on UDP {format_address(peer)}; start a station with `station serve`"
    )
