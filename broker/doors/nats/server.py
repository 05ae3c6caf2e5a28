"""The NATS port: it greets each connection, and keeps the sessions."""

import asyncio
import secrets
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

import msgspec

from broker.doors.nats import wire
from broker.doors.nats.link import STREAM, NatsLink
from broker.doors.nats.parser import Connect, Operation, Parser
from broker.doors.nats.requests import Requests
from broker.doors.nats.session import NatsSession
from broker.doors.nats.wire import Templates
from broker.doors.serving import cannot_listen
from broker.server.backend import Backend
from broker.server.core.caller import Caller
from broker.server.sessions.calls import failure_of
from broker.server.sessions.login import LINGER_SECONDS
from broker.server.sessions.sessions import Sessions
from broker.transport.certificates import Certificate
from broker.transport.clock import Alarm
from broker.transport.link import Link
from broker.transport.tcp import TcpListener
from station_protocol.errors import InvalidRequest, Unavailable
from station_protocol.frames import Buffer
from station_protocol.urls import Address, is_loopback

_VERSION = "2.2.0"
"""Clients choose features by it. This is the first with headers and the no-responders status."""


class NatsLogin:
    def __init__(self, link: NatsLink, server: "NatsServer") -> None:
        self._link, self._server, limits = link, server, server.backend.limits
        self._parser = Parser(limits.payload_bytes)
        self._check: asyncio.Task[None] | None = None
        self._early: list[tuple[Buffer, bool]] = []
        """What the socket still gave after it was paused."""
        self._deadline = Alarm(link.clock)
        late = wire.Fatal(wire.AUTHORIZATION_TIMEOUT)
        self._deadline.set(limits.auth_seconds, lambda: self._refuse(late))

    def on_data(self, stream: int, data: Buffer, end: bool) -> None:
        if self._check is not None:
            self._early.append((data, end))
            return
        operations = self._parser.feed(bytes(data))
        try:
            options = next(operations, None)
        except wire.Fatal as error:
            self._refuse(error)
            return
        if isinstance(options, Connect):
            self._link.pause(True)
            self._check = asyncio.create_task(self._check_key(options, operations))
            self._server.native.own([self._check])
        elif end:
            self._link.close()

    def on_lost(self, reason: str) -> None:
        self._deadline.cancel()
        if self._check is not None:
            self._check.cancel()

    async def _check_key(self, options: Connect, rest: Iterator[Operation]) -> None:
        try:
            caller = await self._server.backend.access.admit(*options.credentials())
            session = self._server.admit(self._link, caller, options)
        except Exception as error:
            self._check = None
            self._refuse(error)
            return
        self._deadline.cancel()
        session.begin(self._parser, rest)
        for data, end in self._early:
            self._link.receiver.on_data(STREAM, data, end)

    def _refuse(self, error: Exception) -> None:
        self.on_lost("refused")
        self._link.leave(wire.last_line(failure_of(0, error).error()))


class NatsServer(TcpListener):
    def __init__(
        self, backend: Backend, sessions: Sessions, certificate: Certificate, *, tls: bool
    ) -> None:
        """PendingLogins and the limit of connections are shared with the native `sessions`."""
        super().__init__(certificate, backend.datadir.path, sessions.pending_logins, lambda _: None)
        self.backend = backend
        self.native = sessions
        self._tls = tls
        self._id = secrets.token_hex(16).upper()
        self._client_ids = count(1)
        self._templates = Templates()
        self._requests = Requests(backend.dispatcher)
        self._sessions: set[NatsSession] = set()
        sessions.others = self._sessions
        self._links: set[Link] = set()
        self._no_links = asyncio.Event()
        self._closing = False

    async def listen(self, address: Address) -> Address:
        """Returns the address that was bound."""
        if not (self._tls or is_loopback(address[0])):
            raise InvalidRequest(
                f"NATS on {address[0]} would send keys over the network in the clear; "
                "add --nats-tls"
            )
        try:
            await self.bind(address)
        except OSError as error:
            raise cannot_listen("NATS", address, error) from None
        self.start()
        assert self._port is not None
        self._address = address[0], self._port.getsockname()[1]
        return self._address

    async def close(self) -> None:
        """Cancelling cuts short the time that clients get to read what was sent."""
        self._closing = True
        try:
            await super().close()
            for session in list(self._sessions):
                session.warn(self._info(ldm=True))
            await self._links_gone()
            for session in list(self._sessions):
                session.end()
            await self._links_gone()
        finally:
            for link in list(self._links):
                link.close()

    async def _links_gone(self) -> None:
        self._no_links.clear()
        if self._links:
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await self._no_links.wait()

    def _info(self, **more: object) -> bytes:
        info = {
            "server_id": self._id,
            "server_name": "quic-station",
            "version": _VERSION,
            "proto": 1,
            "host": self._address[0],
            "port": self._address[1],
            "headers": True,
            "max_payload": self.backend.limits.payload_bytes,
            "auth_required": True,
            "tls_required": self._tls,
        }
        return b"INFO %b\r\n" % msgspec.json.encode(info | more)

    def _meet(self, plain: socket.socket) -> tuple[Link, ssl.SSLContext | None]:
        """The server speaks first, and in the clear even when TLS follows."""
        client_id = next(self._client_ids)
        with suppress(OSError):  # The link will find out that the client has gone.
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            plain.sendall(self._info(client_id=client_id, client_ip=plain.getpeername()[0]))
        return NatsLink(self._log_in), self.context if self._tls else None

    def _log_in(self, link: NatsLink) -> None:
        self._pending_logins.allow(link, self.backend.limits.auth_seconds + LINGER_SECONDS)
        link.receiver = NatsLogin(link, self)

    def admit(self, link: NatsLink, caller: Caller, options: Connect) -> NatsSession:
        if self._closing:
            raise Unavailable("the station is stopping")
        self.native.check_room()
        shared = (self._templates, self._requests, self._sessions.remove)
        session = NatsSession(self.backend, link, caller, options, *shared)
        self._sessions.add(session)
        self._pending_logins.admit(link)
        self._links.add(link)
        link.on_close.append(self._forget)
        return session

    def _forget(self, link: Link) -> None:
        self._links.remove(link)
        if not self._links:
            self._no_links.set()
