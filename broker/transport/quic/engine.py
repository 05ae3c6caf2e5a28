"""What a link needs of a QUIC library, and the choice between the two."""

import os
import re
from collections.abc import Callable
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Protocol

from broker.transport.quic.udp import SocketAddress
from station_protocol.errors import InvalidRequest
from station_protocol.frames import Buffer

if TYPE_CHECKING:
    from broker.transport.certificates import Certificate

CID_BYTES = 8
IDLE_SECONDS = 120.0
"""Long, because our own heartbeat decides when a link is dead."""
STREAM_WINDOW = 8 * 1024 * 1024
"""Wider than our own windows, which are the ones that hold a sender back."""
_QH3_VERSIONS = (2, 1, 2), (2, 2)
"""As in the extra `fast`."""

Batches = list[tuple[list[bytes], SocketAddress]]


def batches(datagrams: list[tuple[bytes, SocketAddress]]) -> Batches:
    by_peer = groupby(datagrams, itemgetter(1))
    return [([datagram for datagram, _ in theirs], peer) for peer, theirs in by_peer]


class Observer(Protocol):
    """Hears what an engine has found in the datagrams that it was given."""

    def on_handshake(self) -> None: ...

    def on_data(self, stream: int, data: bytes, end: bool) -> None: ...

    def on_reset(self, stream: int) -> None: ...

    def on_connection_id(self, cid: bytes, live: bool) -> None: ...

    def on_closed(self, reason: str) -> None: ...


class Quic(Protocol):
    """One connection, with no I/O and no clock. Any method may raise, which ends it."""

    cid: bytes

    def receive(self, data: bytes, segment: int, peer: SocketAddress, now: float) -> None: ...

    def report(self, observer: Observer) -> None: ...

    def datagrams(self, now: float) -> Batches:
        """What is due to be sent."""

    def timer(self, ack_delay: float = 0) -> float | None:
        """When `on_timer` is due. One that would only acknowledge may be `ack_delay` later."""

    def on_timer(self, now: float) -> None: ...

    @property
    def write(self) -> Callable[[int, Buffer, bool], None]:
        """Takes the stream, the data, and whether that ends the stream."""

    def backlog(self) -> int:
        """Bytes written and not yet sent."""

    def peer_certificates(self) -> list[bytes]:
        """In DER, leaf first. The peer has proved that it holds the leaf's key, and no more."""

    def close(self) -> None: ...

    def release(self) -> None:
        """Free its buffers, after its last datagram. The cycle collector may be long in coming."""


Acceptor = Callable[[int, bytes, bytes | None], Quic]
"""Makes a server's connection from the packet size, the original id, and the Retry's id."""


class Engine(Protocol):
    NAME: str

    def dial(
        self, host: str, peer: SocketAddress, cid: bytes, packet_bytes: int, now: float
    ) -> Quic: ...

    def acceptor(self, certificate: "Certificate") -> Acceptor: ...


def choose_engine(name: str | None = None) -> Engine:
    name = name or os.environ.get("STATION_ENGINE") or "auto"
    if name == "auto":
        name = "qh3" if has_qh3() else "aioquic"
    if name not in ("aioquic", "qh3"):
        raise InvalidRequest(f"unknown engine {name!r}; choose auto, aioquic or qh3")
    if name == "qh3" and not has_qh3():
        raise InvalidRequest("qh3 is missing, or of another version; install the extra `fast`")
    engine: Engine = import_module(f"broker.transport.quic.{name}_engine")
    return engine


@cache
def has_qh3() -> bool:
    """Whether a version that the adapter fits is installed. Another package may bring any."""
    try:
        installed = tuple(map(int, re.findall(r"\d+", metadata.version("qh3"))))
    except metadata.PackageNotFoundError:
        return False
    return _QH3_VERSIONS[0] <= installed < _QH3_VERSIONS[1] and find_spec("qh3") is not None
