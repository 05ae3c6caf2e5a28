"""The listening socket. It drives uvicorn's connections without uvicorn's ticking main loop."""

import asyncio
import errno

from uvicorn import Config
from uvicorn.server import ServerState

from broker.doors.http.app import App
from broker.doors.http.connection import Connection, most_connections
from broker.doors.http.site import Site
from broker.server.backend import Backend
from broker.transport.certificates import Certificate, server_context
from station_protocol.errors import Conflict, InvalidRequest
from station_protocol.urls import Address, format_address

_BACKLOG = 2048
_HEADER_BYTES = 32 * 1024
_FAREWELL_SECONDS = 2


class _Config(Config):
    def configure_logging(self) -> None:
        """Logging belongs to the program that embeds the station."""


class WebServer:
    def __init__(
        self,
        backend: Backend,
        address: Address,
        *,
        certificate: Certificate | None,
        behind_proxy: bool,
        advertise: str | None,
        public_url: str | None = None,
    ) -> None:
        self._backend = backend
        self.address = address
        self._certificate = certificate
        self._site = Site(address[0], certificate, behind_proxy, advertise, public_url)
        self._state = ServerState()
        self._app: App | None = None
        self._listener: asyncio.Server | None = None

    async def start(self) -> str:
        """Listen, and return the public URL. After cancelling, `close()` frees what was made."""
        limits = self._backend.limits
        self._app = App(self._backend, self._site)
        config = _Config(
            self._app,
            http="h11",
            ws="none",
            lifespan="off",
            interface="asgi3",
            proxy_headers=False,
            timeout_keep_alive=int(limits.silence_seconds) + 1,
            h11_max_incomplete_event_size=_HEADER_BYTES,
        )
        config.load()
        most = most_connections(limits.connections)
        tls = None
        if self._certificate is not None:
            self.present(self._certificate)
            tls = self._tls
            # A listener keeps its context for good, but each handshake may switch to another.
            tls.sni_callback = lambda handshake, *_: setattr(handshake, "context", self._tls)
        try:
            self._listener = await asyncio.get_running_loop().create_server(
                lambda: Connection(config, self._state, limits.silence_seconds, most),
                *self.address,
                backlog=_BACKLOG,
                ssl=tls,
                ssl_handshake_timeout=limits.auth_seconds if tls else None,
            )
        except OSError as error:
            raise _cannot_listen(self.address, error) from None
        self.address = (self.address[0], self._listener.sockets[0].getsockname()[1])
        return self._site.url(self.address[1])

    def present(self, certificate: Certificate) -> None:
        """To the connections that are accepted from now on."""
        self._tls = server_context(certificate, self._backend.datadir.path, "http/1.1")
        self._site.answer_to(certificate.hosts)

    async def close(self) -> None:
        """End every wait and stream. Cancelling cuts short the time clients get to hear it."""
        app, self._app = self._app, None
        if app is None:
            return
        if self._listener is not None:
            self._listener.close()
        app.dismiss()
        try:
            for connection in list(self._state.connections):
                connection.shutdown()
            await self._settle()
        finally:
            for connection in list(self._state.connections):
                connection.transport.abort()
            await self._settle()
            await app.close()

    async def _settle(self) -> None:
        await asyncio.sleep(0)  # A closed transport lets go of its socket on the next turn.
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=_FAREWELL_SECONDS)


def _cannot_listen(address: Address, error: OSError) -> Conflict | InvalidRequest:
    where = format_address(address)
    if error.errno == errno.EADDRINUSE:
        return Conflict(
            f"the HTTP address {where} is in use; stop what listens there, "
            "or choose another with --http"
        )
    return InvalidRequest(
        f"cannot serve HTTP on {where} ({error.strerror or error}); choose another with --http"
    )
