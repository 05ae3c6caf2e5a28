"""The aioquic adapter. Each use of a private attribute is checked by the transport's tests."""

import ssl
from typing import Any

from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.packet import QuicProtocolVersion
from cryptography import x509
from cryptography.hazmat.primitives import serialization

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
from station_protocol.frames import ALPN, Buffer

NAME = "aioquic"

_FIRST_WINDOW = 128 * 1024


class _Connection:
    def __init__(self, quic: QuicConnection) -> None:
        self._quic = quic
        self._certificates: list[x509.Certificate] = []
        self.cid = quic.host_cid
        if quic.configuration.max_datagram_size == LOOPBACK_PACKET:
            # Within one machine there is no queue to protect, and the pacer only adds delay.
            quic._loss._pacer.update_rate = lambda **_: None  # type: ignore[method-assign]

    def receive(self, data: bytes, segment: int, peer: SocketAddress, now: float) -> None:
        for start in range(0, len(data), segment):
            self._quic.receive_datagram(data[start : start + segment], peer, now)

    def report(self, observer: Observer) -> None:
        while event := self._quic.next_event():
            match event:
                case events.StreamDataReceived():
                    observer.on_data(event.stream_id, event.data, event.end_stream)
                case events.StreamReset() | events.StopSendingReceived():
                    observer.on_reset(event.stream_id)
                case events.ConnectionIdIssued():
                    observer.on_connection_id(event.connection_id, True)
                case events.ConnectionIdRetired():
                    observer.on_connection_id(event.connection_id, False)
                case events.HandshakeCompleted():
                    self._certificates = event.peer_certificates
                    observer.on_handshake()
        # Its own event comes only after the draining period.
        if self._quic.is_closing():
            closed = self._quic._close_event
            observer.on_closed(closed.reason_phrase if closed else "")

    def datagrams(self, now: float) -> Batches:
        # The link decides when to acknowledge, so whatever is owed goes out now.
        for space in self._quic._loss.spaces:
            if space.ack_at is not None and space.ack_at > now:
                space.ack_at = now
        return batches(self._quic.datagrams_to_send(now))

    def timer(self, ack_delay: float = 0) -> float | None:
        return self._quic.get_timer()

    def on_timer(self, now: float) -> None:
        self._quic.handle_timer(now)

    def write(self, stream: int, data: Buffer, end: bool) -> None:
        self._quic.send_stream_data(stream, bytes(data), end)

    def backlog(self) -> int:
        senders = (stream.sender for stream in self._quic._streams.values())
        return sum(sender._buffer_stop - sender.highest_offset for sender in senders)

    def peer_certificates(self) -> list[bytes]:
        return [each.public_bytes(serialization.Encoding.DER) for each in self._certificates]

    def close(self) -> None:
        self._quic.close()

    def release(self) -> None:
        for stream in self._quic._streams.values():
            stream.sender._buffer.clear()


def _configuration(packet_bytes: int, **options: Any) -> QuicConfiguration:
    return QuicConfiguration(
        alpn_protocols=[ALPN],
        idle_timeout=IDLE_SECONDS,
        max_data=2 * STREAM_WINDOW,
        max_stream_data=STREAM_WINDOW,
        max_datagram_size=packet_bytes,
        supported_versions=[QuicProtocolVersion.VERSION_1],
        **options,
    )


def dial(host: str, peer: SocketAddress, cid: bytes, packet_bytes: int, now: float) -> Quic:
    # `trust.verify` checks the certificate, the same way for both engines.
    quic = QuicConnection(
        configuration=_configuration(packet_bytes, server_name=host, verify_mode=ssl.CERT_NONE)
    )
    quic.host_cid = quic._host_cids[0].cid = quic._local_initial_source_connection_id = cid
    quic.connect(peer, now)
    return _Connection(quic)


def acceptor(certificate: Certificate) -> Acceptor:
    leaf, *chain = x509.load_pem_x509_certificates(certificate.chain_pem)
    key = serialization.load_pem_private_key(certificate.key_pem, None)

    def accept(packet_bytes: int, original_cid: bytes, retry_cid: bytes | None) -> Quic:
        configuration = _configuration(
            packet_bytes,
            is_client=False,
            certificate=leaf,
            certificate_chain=chain,
            private_key=key,
        )
        quic = QuicConnection(
            configuration=configuration,
            original_destination_connection_id=original_cid,
            retry_source_connection_id=retry_cid,
        )
        # One byte far into a stream makes it allocate all that comes before. So the window starts
        # small, for a stranger, and doubles as it is used.
        credit = quic._local_max_data
        credit.value = credit.sent = quic._local_max_data_window = _FIRST_WINDOW
        return _Connection(quic)

    return accept
