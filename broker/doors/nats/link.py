"""A NATS client's socket, as a link with one stream."""

import asyncio
from collections.abc import Callable, Sequence
from typing import cast

from broker.server.sessions.login import LINGER_SECONDS
from broker.transport.clock import Clock
from broker.transport.link import Discard, Link
from station_protocol.frames import Buffer
from station_protocol.limits import CHUNK_BYTES
from station_protocol.urls import format_address

STREAM = 0


class NatsLink(Link, asyncio.Protocol):
    transport = "nats"

    def __init__(self, on_open: Callable[["NatsLink"], None]) -> None:
        super().__init__(Clock.real())
        self.writable = False
        """Whether the socket takes more. What is written meanwhile is buffered."""
        self.on_writable: Callable[[], None] = lambda: None
        self._on_open = on_open
        self._socket: asyncio.Transport | None = None
        self._unsent: list[Buffer] = []
        self._unsent_bytes = 0
        self._paused = self._leaving = self._heard_end = False

    def send(self, data: bytes) -> None:
        self.send_frame(STREAM, (data,))

    def transmit(self) -> None:
        unsent, self._unsent, self._unsent_bytes = self._unsent, [], 0
        if not (socket := self._open_socket()):
            self.writable = False
        elif data := b"".join(unsent):
            socket.write(data)

    def backlog(self) -> int:
        socket = self._open_socket()
        return self._unsent_bytes + socket.get_write_buffer_size() if socket else 0

    def pause(self, paused: bool) -> None:
        if paused != self._paused and not self._heard_end and (socket := self._open_socket()):
            self._paused = paused
            (socket.pause_reading if paused else socket.resume_reading)()

    def whence(self) -> str:
        peer = self._socket and self._socket.get_extra_info("peername")
        return format_address(peer) if peer else ""

    def leave(self, last: bytes) -> None:
        """Close once the client has, or soon. Closing at once could lose the end on the way."""
        if self._leaving or self.closed:
            return
        self.send_now(STREAM, (last,))
        self._leaving, self.receiver = True, Discard()
        linger = self.clock.call_later(LINGER_SECONDS, self.close)
        self.on_close.append(lambda _: linger.cancel())
        self.pause(False)
        if socket := self._open_socket():
            try:
                (socket.write_eof if self._can_half_close() else socket.close)()
            except OSError:
                self.close()

    def _queue(self, stream: int, pieces: Sequence[Buffer], end: bool) -> None:
        if not self._leaving:
            self._unsent += pieces
            self._unsent_bytes += sum(map(len, pieces))
            if self._unsent_bytes >= CHUNK_BYTES:  # So that `writable` follows the socket.
                self.transmit()

    def _open_socket(self) -> asyncio.Transport | None:
        return None if self._socket is None or self._socket.is_closing() else self._socket

    def _can_half_close(self) -> bool:
        return self._socket is not None and self._socket.can_write_eof() and not self._heard_end

    def _shut(self) -> None:
        self.writable = False
        if self._socket is not None:
            self._socket.abort()

    # What the socket reports

    def data_received(self, data: bytes) -> None:
        self.receiver.on_data(STREAM, data, False)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        if self.closed:
            self._socket.abort()
        else:
            self.writable = True
            self._on_open(self)

    def eof_received(self) -> bool:
        """What the client sent before it stopped sending is still carried out, and answered."""
        stays_open = self._can_half_close() and not self._leaving
        self._heard_end = True
        self.receiver.on_data(STREAM, b"", True)
        return stays_open

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = True
        self.clock.call_soon(lambda: self.on_writable())
