"""The ports that clients dial: QUIC and TCP on one port number, and the local socket."""

import errno
import logging
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from broker.server.backend import Backend
from broker.server.certificate import ServedCertificate
from broker.server.sessions.sessions import Sessions
from broker.transport.certificates import Certificate
from broker.transport.local import LocalListener
from broker.transport.quic.engine import Engine
from broker.transport.quic.listener import QuicListener
from broker.transport.tcp import TcpListener
from station_protocol.frames import NO_PIN
from station_protocol.urls import Address, Url, format_address

log = logging.getLogger(__name__)

_FREE_PORT_TRIES = 5


class Server:
    def __init__(self, backend: Backend, engine: Engine, served: ServedCertificate) -> None:
        self.sessions = Sessions(backend)
        self.on_new_url: Callable[[Url], None] = self.announce
        self._backend, self._served = backend, served
        served.watch(self._present)
        certificate = served.current
        self._directory = backend.datadir.path
        self._engine = engine
        pending_logins, accept = self.sessions.pending_logins, self.sessions.accept
        accept_tls = partial(accept, pin=certificate.pin)
        # The secret must outlive the process, and differ between the stations of a mesh.
        reset_secret = backend.datadir.secret("owner").encode()
        self.quic = QuicListener(
            engine.acceptor(certificate), reset_secret, pending_logins, accept_tls
        )
        self._tcp = TcpListener(certificate, self._directory, pending_logins, accept_tls)
        self._local = LocalListener(pending_logins, partial(accept, pin=NO_PIN))

    async def bind(self, address: Address, public: Address) -> None:
        """Take the ports. Only QUIC's is a must. A `public` port of 0 is the one that was bound."""
        for tries_left in reversed(range(_FREE_PORT_TRIES)):
            bound = await self.quic.bind(address)
            try:
                await self._tcp.bind(bound)
            except OSError as error:
                if error.errno == errno.EADDRINUSE and not address[1] and tries_left:
                    self.quic.close()
                    continue
                log.warning(
                    "cannot listen on TCP %s (%s), so clients without UDP cannot connect",
                    format_address(bound),
                    os.strerror(error.errno or 0),
                )
            except BaseException:
                self.quic.close()
                raise
            break
        self.bound = bound
        self.url = Url(((public[0], public[1] or bound[1]),), pins=self._served.pins())

    def announce(self, url: Url) -> None:
        """Its own address comes first, which is how the owner's commands find it in a mesh."""
        addresses = tuple(dict.fromkeys((*self.url.addresses, *url.addresses)))
        self._backend.url = replace(url, addresses=addresses).reveal()
        self._backend.datadir.write_address(self._backend.url)

    async def start(self) -> None:
        try:
            await self._local.start(self._directory, self.url)
        except OSError as error:
            log.warning("cannot make a socket in %s: %s", self._directory, error.strerror)
        self._tcp.start()
        self.quic.accepting = True

    def _present(self, certificate: Certificate) -> None:
        """Serve another certificate. A login signs the pin that its own link was shown."""
        acceptor = self._engine.acceptor(certificate)
        self._tcp.present(certificate)
        self._tcp.on_link = accept = partial(self.sessions.accept, pin=certificate.pin)
        self.quic.present(acceptor, accept)
        self.url = replace(self.url, pins=self._served.pins())
        self._local.signpost(self._directory, self.url)
        self._backend.datadir.note_served(certificate)
        self.on_new_url(self.url)

    async def close(self) -> None:
        self.quic.accepting = False
        self._local.close()
        try:
            await self._tcp.close()
        finally:
            try:
                await self.sessions.close()
            finally:
                self.quic.close()
