"""The listening socket."""

import asyncio

from broker.doors.http.app import App
from broker.doors.http.connection import Connections
from broker.doors.http.site import Site
from broker.doors.serving import cannot_listen
from broker.server.backend import Backend
from broker.transport.certificates import Certificate, server_context
from station_protocol.urls import Address

_BACKLOG = 2048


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
        self._app: App | None = None
        self._listener: asyncio.Server | None = None

    async def start(self) -> str:
        """Listen, and return the public URL. After cancelling, `close()` frees what was made."""
        limits = self._backend.limits
        self._app = App(self._backend, self._site)
        self._connections = Connections(self._app, limits.silence_seconds, limits.connections)
        tls = None
        if self._certificate is not None:
            self.present(self._certificate)
            tls = self._tls
            # A listener keeps its context for good, but each handshake may switch to another.
            tls.sni_callback = lambda handshake, *_: setattr(handshake, "context", self._tls)
        try:
            self._listener = await asyncio.get_running_loop().create_server(
                self._connections.new,
                *self.address,
                backlog=_BACKLOG,
                ssl=tls,
                ssl_handshake_timeout=limits.auth_seconds if tls else None,
            )
        except OSError as error:
            raise cannot_listen("HTTP", self.address, error) from None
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
            await self._connections.close()
        finally:
            await app.close()
