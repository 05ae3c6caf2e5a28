"""The TCP connections. All use of uvicorn is here: it has no public way to drive its protocol."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from starlette.types import ASGIApp, Scope
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from broker import system

_SPARE_FILES = 64
_TOLD_OFF = 16
"""How many connections past the limit get a refusal in words. Any more are just dropped."""
_STALL_PATIENCE = 4
_HEADER_BYTES = 32 * 1024
_FAREWELL_SECONDS = 2


class Connection(H11Protocol):
    """Adds what uvicorn leaves to a proxy: deadlines for a silent peer, and a bound in number."""

    def __init__(self, config: Config, state: ServerState, patience: float, most: int) -> None:
        super().__init__(config, state, {"connection": self}, asyncio.get_running_loop())
        self.access_log = False
        self.most = most
        self.surplus = False
        self.lost = False
        self.on_lost: Callable[[], None] | None = None
        self._patience = patience
        self._awaiting_request: asyncio.TimerHandle | None = None
        self._stalled: asyncio.TimerHandle | None = None

    @staticmethod
    def of(scope: Scope) -> "Connection":
        connection: Connection = scope["state"]["connection"]
        return connection

    @property
    def congested(self) -> bool:
        return self.flow.write_paused

    def repeater(self, data: bytes) -> Callable[[], None]:
        """A function that adds `data` to the response under way, at the cost of the write alone."""
        is_chunked = self.scope["http_version"] >= "1.1"
        framed = b"%x\r\n%b\r\n" % (len(data), data) if is_chunked else data

        def repeat() -> None:
            if not (self.congested or self.transport.is_closing()):
                self.transport.write(framed)

        return repeat

    def cut(self) -> None:
        """End a response in the middle, so that the client cannot take it for whole."""
        self.cycle.disconnected = True
        if self.transport.get_write_buffer_size():
            self.transport.abort()
        else:
            self.transport.close()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.surplus = len(self.connections) > self.most
        if len(self.connections) > self.most + _TOLD_OFF:
            transport.abort()
            return
        self._await_request()
        # Without this, a peer that vanished keeps its wait for a quarter of an hour of resending.
        if (option := getattr(socket, "TCP_USER_TIMEOUT", None)) is not None:
            milliseconds = int(1000 * _STALL_PATIENCE * self._patience)
            with suppress(OSError):
                tcp = transport.get_extra_info("socket")
                tcp.setsockopt(socket.IPPROTO_TCP, option, milliseconds)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.lost = True
        _cancel(self._awaiting_request, self._stalled, self.timeout_keep_alive_task)
        self.app_state.clear()
        if self.on_lost is not None:
            self.on_lost()

    def handle_events(self) -> None:
        super().handle_events()
        if self.cycle is not None and not self.cycle.response_complete:
            _cancel(self._awaiting_request)

    def on_response_complete(self) -> None:
        self._await_request()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        _cancel(self._stalled)
        self._stalled = self.loop.call_later(_STALL_PATIENCE * self._patience, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        _cancel(self._stalled)

    def _await_request(self) -> None:
        """The deadline is for all of the headers, so that a trickle does not extend it."""
        _cancel(self._awaiting_request)
        self._awaiting_request = self.loop.call_later(self._patience, self.transport.close)


class _Config(Config):
    def configure_logging(self) -> None:
        """Logging belongs to the program that embeds the station."""


class Connections:
    """Makes the connections of one listener, without uvicorn's ticking main loop."""

    def __init__(self, app: ASGIApp, patience: float, most: int) -> None:
        config = _Config(
            app,
            http="h11",
            ws="none",
            lifespan="off",
            interface="asgi3",
            proxy_headers=False,
            timeout_keep_alive=int(patience) + 1,
            h11_max_incomplete_event_size=_HEADER_BYTES,
        )
        config.load()
        self._state = ServerState()
        self.new = partial(Connection, config, self._state, patience, most_connections(most))

    async def close(self) -> None:
        """Cancelling cuts short the time that clients get to read their last answers."""
        try:
            for connection in list(self._state.connections):
                connection.shutdown()
            await self._settle()
        finally:
            for connection in list(self._state.connections):
                connection.transport.abort()
            await self._settle()

    async def _settle(self) -> None:
        await asyncio.sleep(0)  # A closed transport lets go of its socket on the next turn.
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=_FAREWELL_SECONDS)


def most_connections(wanted: int) -> int:
    """Sockets must not use up the files that the store needs."""
    files = system.open_files()
    return wanted if files is None else max(1, min(wanted, files - _SPARE_FILES - _TOLD_OFF))


def _cancel(*timers: asyncio.TimerHandle | None) -> None:
    for timer in timers:
        if timer is not None:
            timer.cancel()
