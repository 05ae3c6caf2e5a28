"""The link on TLS over TCP, for networks that block UDP."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import cast

from broker import system
from broker.transport.certificates import Certificate, server_context
from broker.transport.clock import Alarm, Clock
from broker.transport.dialer import Target
from broker.transport.link import Link, LinkLost
from broker.transport.multiplex import SocketLink
from broker.transport.pending_logins import PendingLogins
from station_protocol.errors import Unreachable
from station_protocol.frames import ALPN
from station_protocol.limits import KIB
from station_protocol.urls import Address, format_address

log = logging.getLogger(__name__)

_UNSENT_BYTES = 128 * KIB
"""What the kernel may hold unsent. With more, a small message would queue behind a transfer."""
_BACKLOG = 1024
_ACCEPTED_IN_A_TURN = 16
_REST_SECONDS = 1.0


class TcpLink(SocketLink):
    def __init__(self, on_open: Callable[[SocketLink], None] | None = None) -> None:
        super().__init__("tcp", on_open)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        with suppress(OSError):
            options = transport.get_extra_info("socket")
            options.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if system.TCP_NOTSENT_LOWAT:
                options.setsockopt(socket.IPPROTO_TCP, system.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        super().connection_made(transport)

    def peer_certificates(self) -> list[bytes]:
        # The public method is new in Python 3.13, and this is what it calls.
        chain = self.socket.get_extra_info("ssl_object")._sslobj.get_unverified_chain()
        return [ssl.PEM_cert_to_DER_cert(each.public_bytes()) for each in chain]


@dataclass(frozen=True)
class TcpEndpoint:
    target: Target
    transport = "tcp"

    async def open(self, answered: Callable[[], None]) -> Link:
        target, where = self.target, format_address(self.target.peer)
        try:
            link = await _connect(target)
        except ConnectionRefusedError:
            raise Unreachable(
                f"nothing is listening on TCP {where}; start a station with `station serve`"
            ) from None
        except ssl.SSLError:
            raise _no_station(where) from None
        except ConnectionError as error:
            raise LinkLost(f"TCP {where} hung up: {type(error).__name__}") from None
        except OSError as error:
            raise Unreachable(f"cannot reach TCP {where}: {error.strerror}") from None
        if link.closed:
            raise LinkLost(f"TCP {where} hung up")
        if link.socket.get_extra_info("ssl_object").selected_alpn_protocol() != ALPN:
            link.close()
            raise _no_station(where)
        return link


async def _connect(target: Target) -> TcpLink:
    loop, link, plain = asyncio.get_running_loop(), TcpLink(), socket.socket(target.family)
    try:
        plain.setblocking(False)
        await loop.sock_connect(plain, target.peer)
    except BaseException:
        plain.close()
        raise
    handshake = loop.create_task(
        loop.create_connection(
            lambda: link, sock=plain, ssl=_client_context(), server_hostname=target.host
        )
    )
    try:
        await asyncio.shield(handshake)
    except asyncio.CancelledError:
        # Cancelled amid a handshake, uvloop goes on writing to the closed socket, and logs that.
        link.close()
        _hang_up(plain, link)
        await asyncio.gather(handshake, return_exceptions=True)
        raise
    return link


class TcpListener:
    """A connection counts as a stranger from its first byte, and not only after its handshake."""

    def __init__(
        self,
        certificate: Certificate,
        private_dir: Path,
        pending_logins: PendingLogins,
        on_link: Callable[[Link], None],
    ) -> None:
        self._private_dir = private_dir
        self._pending_logins = pending_logins
        self.on_link = on_link
        self.present(certificate)
        self._port: socket.socket | None = None
        self._unwatch: Callable[[], object] = lambda: None
        self._resting = Alarm(Clock.real())
        self._handshakes: dict[asyncio.Task[None], Link] = {}

    def present(self, certificate: Certificate) -> None:
        """To the connections that are accepted from now on."""
        context = server_context(certificate, self._private_dir, ALPN)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.num_tickets = 0
        self.context = context

    async def bind(self, address: Address) -> None:
        """Raises `OSError`."""
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._port = socket.create_server(
            address, family=family, backlog=_BACKLOG, dualstack_ipv6=address[0] == "::"
        )
        self._port.setblocking(False)

    def start(self) -> None:
        if self._port is not None:
            self._unwatch = system.watch(self._port, partial(self._accept, self._port))

    async def close(self) -> None:
        self._resting.cancel()
        port, self._port = self._port, None
        if port is not None:
            self._unwatch()
            port.close()
        for link in list(self._handshakes.values()):
            link.close()
        await asyncio.gather(*self._handshakes, return_exceptions=True)

    def _accept(self, port: socket.socket) -> None:
        """Not a server of the loop's, which tells of a connection only after its handshake."""
        for _ in range(_ACCEPTED_IN_A_TURN):
            try:
                plain, (host, *_) = port.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                log.warning("cannot accept on TCP for a moment: %s", error.strerror)
                self._unwatch()
                self._resting.set(_REST_SECONDS, self.start)
                return
            link, context = self._meet(plain)
            self._pending_logins.add(link, host)
            link.on_close.append(partial(_hang_up, plain))
            handshake = asyncio.create_task(_shake(plain, link, context))
            self._handshakes[handshake] = link
            handshake.add_done_callback(self._handshakes.pop)

    def _meet(self, plain: socket.socket) -> tuple[Link, ssl.SSLContext | None]:
        """A new connection's link, which is also its protocol, and the TLS that it must speak."""
        return TcpLink(self.on_link), self.context


async def _shake(plain: socket.socket, link: Link, context: ssl.SSLContext | None) -> None:
    loop = asyncio.get_running_loop()
    try:
        await loop.connect_accepted_socket(lambda: cast(asyncio.Protocol, link), plain, ssl=context)
    except OSError:
        link.close()


def _hang_up(plain: socket.socket, _link: Link) -> None:
    """This ends a handshake too, after which the loop closes the socket."""
    with suppress(OSError):
        plain.shutdown(socket.SHUT_RDWR)


def _no_station(where: str) -> Unreachable:
    return Unreachable(f"what listens on TCP {where} is not a station")


@cache
def _client_context() -> ssl.SSLContext:
    # `trust.verify` checks the certificate, the same way as on QUIC.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.set_alpn_protocols([ALPN])
    return context
