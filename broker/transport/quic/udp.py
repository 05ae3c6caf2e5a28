"""Our own UDP driver: it reads until the socket is empty, and moves many datagrams per system call.

Linux joins datagrams of one size into one buffer (GRO) and cuts such a buffer up again (GSO).
Other systems, and devices that refuse, get plain sends.
"""

import asyncio
import errno
import ipaddress
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from typing import Any

from broker.system import LINUX, watch

SocketAddress = Any
"""A socket address."""
Source = list[tuple[int, int, bytes]]
"""Ancillary data that makes a datagram leave from the address that the peer dialled."""

BUFFER_BYTES = 4 * 1024 * 1024

_UDP_SEGMENT, _UDP_GRO = 103, 104
_IP_PKTINFO, _IP_MTU_DISCOVER, _IPV6_MTU_DISCOVER, _PMTUDISC_PROBE = 8, 10, 23, 3
_REFUSED = (ConnectionRefusedError, ConnectionResetError)  # The second is how Windows says it.
_GSO_BYTES, _GSO_SEGMENTS = 65_000, 64
_GSO_REFUSED = (errno.EIO, errno.EINVAL, errno.ENOPROTOOPT, errno.EOPNOTSUPP)
# Timers and tasks get their turn even while datagrams come faster than they are read.
_READS_PER_TURN = 32
# While small datagrams come one by one, the read that finds nothing more is mostly left out.
_LONE_READS, _LONE_BYTES = 8, 1100


class Udp:
    """`receive(data, segment, peer, source)` gets datagrams of `segment` bytes, end to end."""

    def __init__(
        self, family: int, receive: Callable[[bytes, int, SocketAddress, Source], None]
    ) -> None:
        self.receive = receive
        self.on_refused: Callable[[], None] = lambda: None
        """Called when the peer's machine says that nothing listens on its port."""
        self._loop = asyncio.get_running_loop()
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._connected = self._refused = self._closed = False
        self._lone_reads = 0
        for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):
            self._try(socket.SOL_SOCKET, buffer, BUFFER_BYTES)
        self._segments = LINUX and self._try(socket.IPPROTO_UDP, _UDP_SEGMENT, 0)
        if LINUX:
            self._try(socket.IPPROTO_UDP, _UDP_GRO, 1)
            # Never fragment, so that a probe which arrives has shown what the path carries.
            self._try(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _PMTUDISC_PROBE)
            self._try(socket.IPPROTO_IPV6, _IPV6_MTU_DISCOVER, _PMTUDISC_PROBE)
        self._unwatch = watch(self._socket, self._read)

    @property
    def address(self) -> SocketAddress:
        return self._socket.getsockname()

    def bind(self, address: SocketAddress) -> None:
        if ipaddress.ip_address(address[0]).is_unspecified:
            if self._socket.family == socket.AF_INET6:
                self._try(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
                if LINUX:
                    self._try(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
            elif LINUX:
                self._try(socket.IPPROTO_IP, _IP_PKTINFO, 1)
        self._socket.bind(address)

    def connect(self, peer: SocketAddress) -> None:
        self._socket.connect(peer)
        self._connected = True

    def twin(self, peer: SocketAddress, source: Source) -> "Udp":
        """A second socket on this address, for one peer. Only such a one hears of a refusal."""
        host, *rest = self.address
        for level, _, info in source:
            dialled = info[4:8] if level == socket.IPPROTO_IP else info[:16]
            host = str(ipaddress.ip_address(dialled))
        twin = Udp(self._socket.family, self.receive)
        try:
            for each in (self, twin):
                each._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            twin._socket.bind((host, *rest))
            twin.connect(peer)
        except OSError:
            twin.close()
            raise
        finally:
            for each in (self, twin):  # Or another program could take the port too.
                each._try(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        return twin

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._unwatch()
            self._socket.close()

    def send(self, datagrams: list[bytes], peer: SocketAddress, source: Source) -> None:
        """What cannot be sent is as good as lost on the way, which QUIC repairs."""
        if len(datagrams) == 1:
            self._send(datagrams, peer, source)
            return
        if not self._segments:
            for datagram in datagrams:
                self._send([datagram], peer, source)
            return
        # A batch is datagrams of one size, and may end with one that is shorter.
        start = stop = 0
        for size, equals in groupby(map(len, datagrams)):
            stop += len(list(equals))
            most = min(_GSO_SEGMENTS, _GSO_BYTES // size)
            while start < stop:
                end = min(start + most, stop)
                if end - start < most and end < len(datagrams) and len(datagrams[end]) < size:
                    end += 1
                self._send(datagrams[start:end], peer, source)
                start = end

    def _send(self, batch: list[bytes], peer: SocketAddress, source: Source) -> None:
        options = source
        if len(batch) > 1:
            options = [*source, (socket.IPPROTO_UDP, _UDP_SEGMENT, struct.pack("H", len(batch[0])))]
        try:
            if options:
                self._socket.sendmsg(batch, options, 0, None if self._connected else peer)
            elif self._connected:
                self._socket.send(batch[0])
            else:
                self._socket.sendto(batch[0], peer)
        except _REFUSED:
            self._refused = True
            self._loop.call_soon(self._read)
        except OSError as error:
            if len(batch) > 1 and error.errno in _GSO_REFUSED:
                self._segments = False
                self.send(batch, peer, source)

    def read_and_close(self) -> None:
        if not self._closed:
            self._lone_reads = 0
            self._read()
            self.close()

    def _read(self) -> None:
        for reads in range(_READS_PER_TURN):
            try:
                data, ancillary, _flags, peer = (
                    self._socket.recvmsg(65535, 128) if LINUX else self._read_plainly()
                )
            except _REFUSED:
                # The kernel reports this ahead of the peer's last datagrams: read those first.
                self._refused = True
                continue
            except OSError:
                self._lone_reads = _LONE_READS if reads == 1 else 0
                if self._refused and not self._closed:
                    self._refused = False
                    self.on_refused()
                return
            segment = len(data)
            source: Source = []
            for level, kind, value in ancillary:
                if level == socket.IPPROTO_UDP:
                    segment = int.from_bytes(value, sys.byteorder)
                elif level == socket.IPPROTO_IP:
                    source = [(level, kind, bytes(4) + value[4:])]  # Routing picks the interface.
                else:
                    source = [(level, kind, value[:16] + bytes(4))]
            if data:
                self.receive(data, segment, peer, source)
            if self._lone_reads and len(data) < _LONE_BYTES and not self._refused:
                self._lone_reads -= 1
                return

    def _read_plainly(self) -> tuple[bytes, Source, int, SocketAddress]:
        data, peer = self._socket.recvfrom(65535)
        return data, [], 0, peer

    def _try(self, level: int, option: int, value: int) -> bool:
        with suppress(OSError):
            self._socket.setsockopt(level, option, value)
            return True
        return False
