"""The qh3 adapter. Each use of a private attribute is checked by the transport's tests.

qh3 is a Python facade over a native core. The facade runs the handshake; after that we speak to the
core directly, which saves an object per event and keeps a peer's ordinary close out of the log.
"""

import ssl
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

from qh3._hazmat import QuicConnectionCore
from qh3.quic import events
from qh3.quic.configuration import QuicConfiguration
from qh3.quic.connection import QuicConnection
from qh3.quic.tls_bridge import QuicTlsBridge
from qh3.tls import ExtensionType, SignatureAlgorithm

from broker.transport.certificates import Certificate
from broker.transport.quic.engine import (
    IDLE_SECONDS,
    STREAM_WINDOW,
    Acceptor,
    Batches,
    Observer,
    Quic,
    batches,
)
from broker.transport.quic.paths import LOOPBACK_PACKET
from broker.transport.quic.udp import SocketAddress
from station_protocol.frames import ALPN

NAME = "qh3"

_DATAGRAM, _PEER = itemgetter(0), itemgetter(1)

# qh3's own list leaves out Ed25519, which a user's certificate may have.
_SIGNATURES: list[int] = [
    SignatureAlgorithm.ECDSA_SECP256R1_SHA256,
    SignatureAlgorithm.ECDSA_SECP384R1_SHA384,
    SignatureAlgorithm.ED25519,
    SignatureAlgorithm.RSA_PSS_RSAE_SHA256,
    SignatureAlgorithm.RSA_PSS_RSAE_SHA384,
    SignatureAlgorithm.RSA_PKCS1_SHA256,
]


class _Client(QuicConnection):
    """Tells the station the packet size that the path has shown, where qh3 always says 1472."""

    def _create_tls(self, remote_source_cid: bytes | None) -> QuicTlsBridge:
        bridge = super()._create_tls(remote_source_cid)
        extensions = bridge.tls.handshake_extensions
        for index, (kind, value) in enumerate(extensions):
            if kind == ExtensionType.QUIC_TRANSPORT_PARAMETERS:
                ours = _packet_size(self.configuration.max_datagram_size)
                extensions[index] = (kind, value.replace(_packet_size(1472), ours, 1))
        return bridge


def _packet_size(size: int) -> bytes:
    """The transport parameter: its id, its length, and a varint of two bytes."""
    return b"\x03\x02" + (0x4000 | size).to_bytes(2)


class _Connection:
    def __init__(self, quic: QuicConnection) -> None:
        self._quic = quic
        self._core: QuicConnectionCore | None = None
        self._is_loopback = quic.configuration.max_datagram_size == LOOPBACK_PACKET
        self._ahead = 0.0
        """How far its clock is ahead of ours."""
        self.cid = quic.host_cid
        self.write: Callable[[int, Any, bool], None] = quic.send_stream_data
        self.backlog = quic.get_send_buffer_size

    def receive(self, data: bytes, segment: int, peer: SocketAddress, now: float) -> None:
        (self._core or self._quic).receive_gro_buffer(data, segment, peer, now + self._ahead)

    def report(self, observer: Observer) -> None:
        core = self._core
        if core is None:
            self._report_handshake(observer)
            return
        while event := core.next_event():
            match event[0]:
                case "stream_data":
                    observer.on_data(event[1], event[2], event[3])
                case "stream_reset" | "stop_sending":
                    observer.on_reset(event[1])
                case "connection_id_issued" | "connection_id_retired":
                    observer.on_connection_id(event[1], event[0] == "connection_id_issued")
                case "handshake_done":
                    core.handshake_confirmed()
                case "peer_closed" | "connection_terminated":
                    observer.on_closed(event[-1].decode(errors="replace"))
                case "protocol_error":
                    observer.on_closed(event[3])

    def _report_handshake(self, observer: Observer) -> None:
        while event := self._quic.next_event():
            match event:
                case events.StreamDataReceived():
                    observer.on_data(event.stream_id, event.data, event.end_stream)
                case events.ConnectionIdIssued():
                    observer.on_connection_id(event.connection_id, True)
                case events.HandshakeCompleted():
                    self._core = self._quic._require_core()
                    self.write = self._core.send_stream
                    self.backlog = self._core.get_send_buffer_size
                    observer.on_handshake()
        if closed := self._quic._close_event:
            observer.on_closed(closed.reason_phrase)

    def datagrams(self, now: float) -> Batches:
        core = self._core
        if core is None:
            return batches(self._quic.datagrams_to_send(now))
        due = list(iter(partial(core.poll_transmit, now + self._ahead), None))
        if not due:
            return self.datagrams(now) if self._skip_pacing(core, now) else []
        peers = list(map(_PEER, due))
        if peers.count(peers[0]) == len(peers):
            return [(list(map(_DATAGRAM, due)), peers[0])]
        return batches([each[:2] for each in due])

    def _skip_pacing(self, core: QuicConnectionCore, now: float) -> bool:
        """Its pacer counts a lone frame as a whole packet, which on loopback has 16,000 bytes.

        That cannot be turned off, but its clock can be put forward.
        """
        if self._is_loopback and 0 < self.backlog() < LOOPBACK_PACKET:
            kind, due = core.get_timer() or ("", 0)
            if kind == "pacing" and due > now + self._ahead:
                self._ahead = due - now + 1e-6
                return True
        return False

    def timer(self, ack_delay: float = 0) -> float | None:
        if self._core is None:
            return self._quic.get_timer()
        timer = self._core.get_timer()
        if timer is None:
            return None
        # It puts no acknowledgement into a packet until that has been owed for a millisecond.
        is_ack = timer[0] == "ack_application" and not self.backlog()
        return timer[1] - self._ahead + ack_delay * is_ack

    def on_timer(self, now: float) -> None:
        (self._core or self._quic).handle_timer(now + self._ahead)

    def peer_certificates(self) -> list[bytes]:
        chain = [self._quic.get_peercert(), *self._quic.get_issuercerts()]
        return [each.public_bytes() for each in chain if each is not None]

    def close(self) -> None:
        self._quic.close()

    def release(self) -> None:
        self._core = self._quic._core = None
        self.write, self.backlog = self._quic.send_stream_data, self._quic.get_send_buffer_size


def _configuration(packet_bytes: int, **options: Any) -> QuicConfiguration:
    return QuicConfiguration(
        alpn_protocols=[ALPN],
        idle_timeout=IDLE_SECONDS,
        initial_rtt=0.1,
        max_data=2 * STREAM_WINDOW,
        max_stream_data=STREAM_WINDOW,
        max_datagram_size=packet_bytes,
        probe_datagram_size=False,
        **options,
    )


def dial(host: str, peer: SocketAddress, cid: bytes, packet_bytes: int, now: float) -> Quic:
    # `trust.verify` checks the certificate, the same way for both engines.
    quic = _Client(
        configuration=_configuration(
            packet_bytes,
            server_name=host,
            verify_mode=ssl.CERT_NONE,
            signature_algorithms=_SIGNATURES,
        )
    )
    quic.host_cid = cid
    quic.connect(peer, now)
    return _Connection(quic)


def acceptor(certificate: Certificate) -> Acceptor:
    loaded = QuicConfiguration()
    loaded.load_cert_chain(certificate.chain_pem, certificate.key_pem)

    def accept(packet_bytes: int, original_cid: bytes, retry_cid: bytes | None) -> Quic:
        configuration = _configuration(
            packet_bytes,
            is_client=False,
            certificate=loaded.certificate,
            certificate_chain=loaded.certificate_chain,
            private_key=loaded.private_key,
        )
        return _Connection(
            QuicConnection(
                configuration=configuration,
                original_destination_connection_id=original_cid,
                retry_source_connection_id=retry_cid,
            )
        )

    return accept
