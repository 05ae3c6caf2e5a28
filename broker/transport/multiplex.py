"""Numbered streams over one socket: the link on TCP and on a Unix socket.

Each record is the stream's number, the length of its data, and the data. The top bit of the length
ends the stream.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from struct import Struct
from typing import cast

from broker.transport.clock import Clock
from broker.transport.link import Link
from station_protocol.frames import CONTROL_STREAM, EVENT_STREAM, Buffer
from station_protocol.framing import VIEW_BYTES
from station_protocol.limits import CHUNK_BYTES, KIB
from station_protocol.urls import format_address

_HEADER = Struct(">II")
_END = 1 << 31
_SHARES = (256 * KIB, 512 * KIB, CHUNK_BYTES)
"""What calls, events and transfers may each write in one round, so that none holds up another."""
_SCRATCH_BYTES = 64 * KIB


class _Scratch(threading.local):
    """Small records are read into this and copied out at once, so a thread's links share it."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(_SCRATCH_BYTES))


_scratch = _Scratch()


class SocketLink(Link, asyncio.BufferedProtocol):
    socket: asyncio.Transport

    def __init__(self, transport: str, on_open: Callable[["SocketLink"], None] | None = None):
        super().__init__(Clock.real())
        self.transport = transport
        self._on_open = on_open
        self._opened = False
        self._writable = True
        self._queues: tuple[deque[tuple[int, list[Buffer]]], ...] = (deque(), deque(), deque())
        self._queued = 0
        self._scratch = _scratch.view
        # The record being read: the start of its header, or its stream and what is missing of it.
        self._head = b""
        self._stream = self._missing = 0
        self._ends = False
        self._large: memoryview | None = None
        """A large record is read straight into a buffer of its own, with the next one's header."""

    def transmit(self) -> None:
        """Records wait here while the socket is full, where an urgent one can still overtake."""
        while self._queued and self._writable:
            pieces: list[Buffer] = []
            size = 0
            for queue, share in zip(self._queues, _SHARES, strict=False):
                stop = size + share
                while queue and size < stop:
                    length, record = queue.popleft()
                    pieces += record
                    size += length
            self._queued -= size
            self._send(pieces, size)

    def backlog(self) -> int:
        return 0 if self.closed else self._queued + self.socket.get_write_buffer_size()

    def pause(self, paused: bool) -> None:
        if self._fileno() >= 0 and not self.socket.is_closing():
            (self.socket.pause_reading if paused else self.socket.resume_reading)()

    def _queue(self, stream: int, pieces: Sequence[Buffer], end: bool) -> None:
        if not self.closed:
            size = sum(map(len, pieces))
            kind = 0 if stream == CONTROL_STREAM else 1 if stream <= EVENT_STREAM else 2
            record = [_HEADER.pack(stream, size + end * _END), *pieces]
            self._queues[kind].append((_HEADER.size + size, record))
            self._queued += _HEADER.size + size

    def send_now(self, stream: int, pieces: Sequence[Buffer]) -> None:
        if self._queued or len(pieces) > 1 or not self._writable:
            super().send_now(stream, pieces)
        elif self._fileno() >= 0 and not self.socket.is_closing():
            self.socket.write(_HEADER.pack(stream, len(pieces[0])) + pieces[0])

    def _send(self, pieces: list[Buffer], size: int) -> None:
        if self._fileno() < 0 or self.socket.is_closing():
            return
        if size < VIEW_BYTES:
            self.socket.write(b"".join(pieces))
        else:
            self.socket.writelines(_joined(pieces))

    def _shut(self) -> None:
        self._queued = 0
        for queue in self._queues:
            queue.clear()
        if self._opened:
            self.socket.abort()

    def whence(self) -> str:
        peer = self.socket.get_extra_info("peername")
        return format_address(peer) if isinstance(peer, tuple) else ""

    # What the socket reports

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket, self._opened = cast(asyncio.Transport, transport), True
        # Under TLS, a transport says that it is closing only a turn after its socket has closed.
        self._fileno = transport.get_extra_info("socket").fileno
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

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._large is not None:
            return self._large[-self._missing - _HEADER.size :]
        return self._scratch[len(self._head) :] if self._head else self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        self.heard_at = self.clock.now()
        self.allowance -= nbytes
        try:
            stream, length = _HEADER.unpack_from(scratch := self._scratch)
            if self.allowance < 0:
                self.close()
            elif length + 8 == nbytes and not (self._missing or self._head):  # One whole record.
                self.receiver.on_data(stream, scratch[8:nbytes].tobytes(), False)
            elif self._large is None:
                scratch[: len(self._head)] = self._head
                self._read(scratch, len(self._head) + nbytes)
            elif nbytes < self._missing:
                self._missing -= nbytes
            else:
                large, self._large = self._large, None
                after, self._missing = nbytes - self._missing, 0
                self.receiver.on_data(self._stream, large[: -_HEADER.size], self._ends)
                self._read(large[-_HEADER.size :], after)
        except Exception as error:
            self.fail(error)

    def _read(self, data: memoryview, size: int) -> None:
        """Pass on each part of a small record as it comes. A large one gets its buffer."""
        start, self._head = 0, b""
        while start < size and not self.closed:
            begins = not self._missing
            if begins:
                if size - start < _HEADER.size:
                    self._head = bytes(data[start:size])
                    return
                self._stream, length = _HEADER.unpack_from(data, start)
                self._missing, self._ends = length % _END, length >= _END
                start += _HEADER.size
            stop = min(size, start + self._missing)
            length, part = self._missing, data[start:stop]
            self._missing -= stop - start
            if begins and self._missing and VIEW_BYTES <= length <= self._largest():
                self._large = memoryview(bytearray(length + _HEADER.size))
                self._large[: len(part)] = part
                return
            self.receiver.on_data(self._stream, bytes(part), self._ends and not self._missing)
            start = stop

    def _largest(self) -> float:
        """A record's length is only a claim, so it buys no more memory than a frame may take."""
        return min(self.allowance, self.largest_frame + 4)


def _joined(pieces: list[Buffer]) -> list[Buffer]:
    """Small neighbours become one piece, since TLS makes a record of each. Large ones stay."""
    joined: list[Buffer] = []
    start = 0
    for at, piece in enumerate(pieces):
        if len(piece) >= VIEW_BYTES:
            joined += b"".join(pieces[start:at]), piece
            start = at + 1
    return [*joined, b"".join(pieces[start:])] if start < len(pieces) else joined
