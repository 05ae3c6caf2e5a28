"""The station's UDP port: it hands each datagram to its link, and lets new connections in."""

import asyncio
import errno
import hmac
import os
import socket
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from aioquic.buffer import Buffer  # type: ignore[attr-defined]
from aioquic.quic.packet import QuicHeader, QuicPacketType, encode_quic_retry, pull_quic_header
from aioquic.quic.retry import QuicRetryTokenHandler

from broker.system import LINUX
from broker.transport.link import Link
from broker.transport.pending_logins import PendingLogins
from broker.transport.quic import paths
from broker.transport.quic.engine import CID_BYTES, Acceptor, Quic
from broker.transport.quic.link import QuicLink
from broker.transport.quic.udp import SocketAddress, Source, Udp
from station_protocol.errors import Conflict, InvalidRequest
from station_protocol.urls import Address, format_address

RETRY_AT = 64
"""With this many strangers connected, a new one must first show that its address is real."""

_WAITING_CALLERS, _INITIALS_PER_CALLER = 2048, 4
_PROBES, _PROBE_SECONDS = 32, 0.2
_TURN_SECONDS = 0.002
_INITIAL_BYTES = range(paths.SMALLEST_PACKET, paths.LOOPBACK_PACKET + 1)
_QUIC_VERSION = 1
_LONG_HEADER = 0x80
_RESET_BYTES = range(21, 42)


class _Initial(NamedTuple):
    """A datagram that asks for a new connection."""

    header: QuicHeader
    data: bytes
    peer: SocketAddress
    source: Source


class _AcceptedLink(QuicLink):
    """It keeps its connection ids in the listener's table."""

    def __init__(self, quic: Quic, peer: SocketAddress, listener: "QuicListener") -> None:
        super().__init__(quic, listener.udp, peer)
        self.cids: set[bytes] = set()
        self._listener = listener

    def reset_tokens(self) -> list[bytes]:
        return [self._listener.reset_token(cid) for cid in self.cids]

    def probe(self) -> None:
        """Its machine refuses a datagram if the process has ended, and takes it if that is busy."""
        probes = self._listener.probes
        if not LINUX or self.closed or self in probes or len(probes) >= _PROBES:
            return
        if monotonic() - self.heard_at >= _PROBE_SECONDS:
            with suppress(OSError):
                twin = probes[self] = self._udp.twin(self.sent_to, self.source)
                twin.on_refused = lambda: self.close("the client's port is closed")
                twin.send([b""], self.sent_to, [])
                self.clock.call_later(_PROBE_SECONDS, self._end_probe)

    def _end_probe(self) -> None:
        if twin := self._listener.probes.pop(self, None):
            twin.read_and_close()

    def on_connection_id(self, cid: bytes, live: bool) -> None:
        if not live:
            self.cids.discard(cid)
            self._listener.routes.pop(cid, None)
        elif not self.closed:
            self.cids.add(cid)
            self._listener.routes[cid] = self

    def _shut(self) -> None:
        super()._shut()
        if twin := self._listener.probes.pop(self, None):
            twin.close()
        for cid in self.cids:
            self._listener.routes.pop(cid, None)


class QuicListener:
    def __init__(
        self,
        accept: Acceptor,
        reset_secret: bytes,
        pending_logins: PendingLogins,
        on_link: Callable[[Link], None],
    ) -> None:
        self._accept = accept
        self._reset_secret = reset_secret
        self._pending_logins = pending_logins
        self._on_link = on_link
        self.routes: dict[bytes, _AcceptedLink] = {}
        self.probes: dict[_AcceptedLink, Udp] = {}
        self._initials: OrderedDict[bytes, list[_Initial]] = OrderedDict()
        self._answering: asyncio.Handle | None = None
        self._retry = QuicRetryTokenHandler()
        self.accepting = False

    def present(self, accept: Acceptor, on_link: Callable[[Link], None]) -> None:
        """Another certificate, for the handshakes that begin from now on."""
        self._accept, self._on_link = accept, on_link

    async def bind(self, address: Address) -> Address:
        """Take the port, and return the address that was bound."""
        where = format_address(address)
        try:
            found = await asyncio.get_running_loop().getaddrinfo(*address, type=socket.SOCK_DGRAM)
            family, *_, local = min(found, key=lambda entry: entry[0] != socket.AF_INET)
            self.udp = Udp(family, self._receive)
            try:
                self.udp.bind(local)
            except OSError:
                self.udp.close()
                raise
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise Conflict(
                    f"UDP port {where} is in use; stop what holds it, or choose another port"
                ) from None
            raise InvalidRequest(f"cannot listen on {where}: {error.strerror}") from None
        return self.udp.address[0], self.udp.address[1]

    def close(self) -> None:
        self._initials.clear()
        for link in set(self.routes.values()):
            link.close()
        self.udp.close()

    def _receive(self, data: bytes, segment: int, peer: SocketAddress, source: Source) -> None:
        if data[0] & _LONG_HEADER:
            if segment >= len(data):
                self._receive_long(data, peer, source)
                return
            for start in range(0, len(data), segment):
                datagram = data[start : start + segment]
                self._receive(datagram, len(datagram), peer, source)
            return
        cid = data[1 : 1 + CID_BYTES]
        link = self.routes.get(cid)
        if link is not None:
            link.receive(data, segment, peer, source)
        elif segment > _RESET_BYTES[0]:
            # A stateless reset (RFC 9000, 10.3), shorter than its cause so that two cannot loop.
            padding = os.urandom(min(segment - 1, _RESET_BYTES[-1]) - 17)
            self.udp.send([b"\x40" + padding + self.reset_token(cid)], peer, source)

    def _receive_long(self, data: bytes, peer: SocketAddress, source: Source) -> None:
        version = int.from_bytes(data[1:5])
        if version != _QUIC_VERSION:
            if version and len(data) >= paths.SMALLEST_PACKET and self.accepting:
                self.udp.send([paths.answer_to(data)], peer, source)
            return
        try:
            header = pull_quic_header(Buffer(data=data), host_cid_length=CID_BYTES)
        except ValueError:
            return
        link = self.routes.get(header.destination_cid)
        if link is not None:
            link.receive(data, len(data), peer, source)
        elif header.packet_type == QuicPacketType.INITIAL and len(data) in _INITIAL_BYTES:
            self._enqueue(_Initial(header, data, peer, source))

    def _enqueue(self, initial: _Initial) -> None:
        cid = initial.header.destination_cid
        self._initials[cid] = [initial, *self._initials.pop(cid, ())][:_INITIALS_PER_CALLER]
        if len(self._initials) > _WAITING_CALLERS:
            self._initials.popitem(last=False)
        self._answer_soon()

    def _answer_soon(self) -> None:
        if self._initials and self._answering is None:
            self._answering = asyncio.get_running_loop().call_soon(self._answer_initials)

    def _answer_initials(self) -> None:
        """A handshake takes a millisecond or more, so open links are served between handshakes.

        The newest caller goes first, since in a crowd the oldest has probably given up. So does a
        caller's newest datagram: if that closes the connection, the handshake is skipped.
        """
        self._answering, end = None, monotonic() + _TURN_SECONDS
        while self._initials and monotonic() < end:
            _, initials = self._initials.popitem()
            header, _, peer, source = initials[0]
            if link := self._open(header, peer, source):
                for initial in initials:
                    link.receive(initial.data, len(initial.data), initial.peer, source)
        self._answer_soon()

    def _open(self, header: QuicHeader, peer: SocketAddress, source: Source) -> QuicLink | None:
        if not self.accepting:
            return None
        original, retry = header.destination_cid, None
        if header.token:
            retry = header.destination_cid
            try:
                original = self._retry.validate_token(
                    address=peer, destination_cid=retry, token=header.token, now=monotonic()
                )
            except ValueError:
                return None
        elif len(self._pending_logins) >= RETRY_AT:
            self.udp.send([self._retry_packet(header, peer)], peer, source)
            return None
        quic = self._accept(paths.stated_size(header.source_cid, peer), original, retry)
        link = _AcceptedLink(quic, peer, self)
        link.source, link.on_ready = source, self._on_link
        self._pending_logins.add(link, peer[0])
        for cid in (quic.cid, header.destination_cid):
            link.on_connection_id(cid, True)
        return link

    def _retry_packet(self, header: QuicHeader, peer: SocketAddress) -> bytes:
        cid = os.urandom(CID_BYTES)
        token = self._retry.create_token(
            address=peer,
            original_destination_connection_id=header.destination_cid,
            retry_source_connection_id=cid,
            now=monotonic(),
        )
        return encode_quic_retry(
            _QUIC_VERSION, cid, header.source_cid, header.destination_cid, token
        )

    def reset_token(self, cid: bytes) -> bytes:
        return hmac.digest(self._reset_secret, cid, "sha256")[:16]
