"""How large a packet a path carries: learnt before the handshake, and never assumed.

A client sends a probe of each size, in a QUIC version reserved to be unknown. The station answers
with a Version Negotiation packet of the same size. The client then states the largest size that
came back in its connection id, where the station reads it before it sets up its engine.
"""

import ipaddress
import os

from broker.system import LINUX
from broker.transport.quic.udp import SocketAddress

SMALLEST_PACKET = 1200
ETHERNET_PACKET = 1452
LOOPBACK_PACKET = 16_000
"""Anything larger corrupts aioquic's stream framing, and makes qh3 no faster."""

_SIZES = (LOOPBACK_PACKET, ETHERNET_PACKET, SMALLEST_PACKET)
_PROBE_VERSION = bytes.fromhex("7a5a1a0a")
_NEGOTIATION = bytes.fromhex("c000000000")
_CID_MARK = b"qsz1"


def sizes_to_probe(peer: SocketAddress) -> tuple[int, ...]:
    """Largest first, so that the answer to the last one says that all answers are in."""
    if _is_loopback(peer):
        return _SIZES
    # Elsewhere we cannot forbid fragments, so a large probe that arrived would prove nothing.
    return _SIZES[1:] if LINUX else _SIZES[2:]


def probe(size: int) -> bytes:
    return (b"\xc0" + _PROBE_VERSION + b"\x09" + bytes(9) + b"\x08" + bytes(8)).ljust(size, b"\0")


def answer_to(datagram: bytes) -> bytes:
    """Version Negotiation. It is never larger than what asked for it, so it amplifies nothing."""
    middle = 6 + datagram[5]
    destination, source = datagram[5:middle], datagram[middle : middle + 1 + datagram[middle]]
    header = _NEGOTIATION + source + destination
    is_probe = datagram[1:5] == _PROBE_VERSION
    return header + b"\0\0\0\1" * ((len(datagram) - len(header)) // 4 if is_probe else 1)


def is_answer(datagram: bytes) -> bool:
    return datagram.startswith(_NEGOTIATION)


def cid_stating(size: int) -> bytes:
    return _CID_MARK + size.to_bytes(2) + os.urandom(2)


def stated_size(cid: bytes, peer: SocketAddress) -> int:
    size = int.from_bytes(cid[4:6])
    return size if cid.startswith(_CID_MARK) and size in sizes_to_probe(peer) else SMALLEST_PACKET


def _is_loopback(peer: SocketAddress) -> bool:
    return ipaddress.ip_address(peer[0].removeprefix("::ffff:")).is_loopback
