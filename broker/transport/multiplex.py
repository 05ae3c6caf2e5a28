"""Numbered streams over one socket: the link on TCP and on a Unix socket.

Each record is the stream's number, the length of its data, and the data. The top bit of the length
ends the stream.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from struct import Struct
from typing import cast

from broker.transport.clock import Clock
from broker.transport.link import Link
from station_protocol.frames import CONTROL_STREAM, EVENT_STREAM, Buffer
from station_protocol.framing import VIEW_BYTES
from station_protocol.limits import CHUNK_BYTES, KIB

_HEADER = Struct(">II")
_END = 1 << 31
_SHARES = (256 * KIB, 512 * KIB, CHUNK_BYTES)
"""What calls, events and transfers may each write in one round, so that none holds up another."""


class SocketLink(Link, asyncio.Protocol):
    socket: asyncio.Transport

    def __init__(self, transport: str, on_open: Callable[["SocketLink"], None] | None = None):
        super().__init__(Clock.real())
        self.transport = transport
        self._on_open = on_open
        self._opened = self._scheduled = False
        self._writable = True
        self._queues: tuple[deque[tuple[bytes, Buffer]], ...] = (deque(), deque(), deque())
        self._queued = 0
        # The record being read: the start of its header, or its stream and what is missing of it.
        self._head = b""
        self._stream = self._missing = 0
        self._ends = False

    def write(self, stream: int, data: Buffer, end: bool = False) -> None:
        if self.closed:
            return
        kind = 0 if stream == CONTROL_STREAM else 1 if stream <= EVENT_STREAM else 2
        self._queues[kind].append((_HEADER.pack(stream, len(data) + end * _END), data))
        self._queued += _HEADER.size + len(data)
        if not self._scheduled:
            self._scheduled = True
            self.clock.call_soon(self._transmit_scheduled)

    def transmit(self) -> None:
        """Records wait here while the socket is full, where an urgent one can still overtake."""
        while self._queued and self._writable and not self.socket.is_closing():
            pieces: list[Buffer] = []
            size = 0
            for queue, share in zip(self._queues, _SHARES, strict=True):
                stop = size + share
                while queue and size < stop:
                    pieces += queue.popleft()
                    size += _HEADER.size + len(pieces[-1])
            self._queued -= size
            if size < VIEW_BYTES:
                self.socket.write(b"".join(pieces))
            else:
                self.socket.writelines(_joined(pieces))

    def backlog(self) -> int:
        return 0 if self.closed else self._queued + self.socket.get_write_buffer_size()

    def pause(self, paused: bool) -> None:
        if not self.socket.is_closing():
            (self.socket.pause_reading if paused else self.socket.resume_reading)()

    def _shut(self) -> None:
        self._queued = 0
        for queue in self._queues:
            queue.clear()
        if self._opened:
            self.socket.abort()

    def _transmit_scheduled(self) -> None:
        self._scheduled = False
        self.transmit()

    # What the socket reports

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket, self._opened = cast(asyncio.Transport, transport), True
        if self.closed:
            self.socket.abort()
        elif self._on_open is not None:
            self._on_open(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(f"the connection broke: {type(exc).__name__}" if exc else "closed by peer")

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self.clock.call_soon(self.transmit)

    def data_received(self, data: bytes) -> None:
        self.heard_at = self.clock.now()
        self.allowance -= len(data)
        if self.allowance < 0:
            self.close()
            return
        try:
            self._read(self._head + data)
        except Exception as error:
            self.fail(error)

    def _read(self, data: bytes) -> None:
        """Pass on each part of a record as it comes, so that nothing is kept but half a header."""
        start, size = 0, len(data)
        while not self.closed:
            if not self._missing:
                if size - start < _HEADER.size:
                    self._head = data[start:]
                    return
                self._stream, length = _HEADER.unpack_from(data, start)
                self._missing, self._ends = length % _END, length >= _END
                self._head = b""
                start += _HEADER.size
            stop = min(size, start + self._missing)
            self._missing -= stop - start
            part = data[start:stop] if stop - start < VIEW_BYTES else memoryview(data)[start:stop]
            self.receiver.on_data(self._stream, part, self._ends and not self._missing)
            if stop == size:
                return
            start = stop


def _joined(pieces: list[Buffer]) -> list[Buffer]:
    """Small neighbours become one piece, since TLS makes a record of each. Large ones stay."""
    joined: list[Buffer] = []
    start = 0
    for at, piece in enumerate(pieces):
        if len(piece) >= VIEW_BYTES:
            joined += b"".join(pieces[start:at]), piece
            start = at + 1
    return [*joined, b"".join(pieces[start:])] if start < len(pieces) else joined
