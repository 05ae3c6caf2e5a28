"""The link on TLS over TCP, for networks that block UDP."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast

from broker.transport.certificates import Certificate, server_context
from broker.transport.dialer import Target
from broker.transport.link import Link, LinkLost
from broker.transport.multiplex import SocketLink
from broker.transport.strangers import Strangers
from station_protocol.errors import Unreachable
from station_protocol.frames import ALPN
from station_protocol.limits import KIB
from station_protocol.urls import Address, format_address

_UNSENT_BYTES = 128 * KIB
"""What the kernel may hold unsent. With more, a small message would queue behind a transfer."""
_BACKLOG = 1024


class TcpLink(SocketLink):
    def __init__(self, on_open: Callable[[SocketLink], None] | None = None) -> None:
        super().__init__("tcp", on_open)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        with suppress(OSError):
            options = transport.get_extra_info("socket")
            options.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        super().connection_made(transport)

    def feed(self, data: bytes) -> None:
        while data and not self.closed:
            buffer = self.get_buffer(len(data))
            size = min(len(buffer), len(data))
            buffer[:size], data = data[:size], data[size:]
            self.buffer_updated(size)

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
            _, link = await asyncio.get_running_loop().create_connection(
                TcpLink, *target.peer[:2], ssl=_client_context(), server_hostname=target.host
            )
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


class TcpListener:
    """A connection counts as a stranger from its first byte, and not only after its handshake."""

    def __init__(
        self,
        certificate: Certificate,
        private_dir: Path,
        strangers: Strangers,
        on_link: Callable[[Link], None],
    ) -> None:
        self._private_dir = private_dir
        self._strangers = strangers
        self.on_link = on_link
        self.present(certificate)
        self._server: asyncio.Server | None = None
        self._handshakes: set[asyncio.Task[None]] = set()

    def present(self, certificate: Certificate) -> None:
        """To the connections that are accepted from now on."""
        context = server_context(certificate, self._private_dir, ALPN)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.num_tickets = 0
        self.context = context

    async def bind(self, address: Address) -> None:
        """Raises `OSError`."""
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        port = socket.create_server(address, family=family, dualstack_ipv6=address[0] == "::")
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Accepted(self._accept), sock=port, backlog=_BACKLOG, start_serving=False
        )

    async def start(self) -> None:
        if self._server is not None:
            await self._server.start_serving()

    async def close(self) -> None:
        if self._server is not None:
            self._server.close()
        for handshake in self._handshakes:
            handshake.cancel()
        await asyncio.gather(*self._handshakes, return_exceptions=True)

    def _accept(self, plain: asyncio.Transport) -> None:
        plain.pause_reading()
        link = TcpLink(self.on_link)
        self._strangers.add(link, (plain.get_extra_info("peername") or [""])[0])
        link.on_close.append(lambda _: plain.abort())
        handshake = asyncio.create_task(self._shake(plain, link, self.context))
        self._handshakes.add(handshake)
        handshake.add_done_callback(self._handshakes.discard)

    async def _shake(
        self, plain: asyncio.Transport, link: TcpLink, context: ssl.SSLContext
    ) -> None:
        secure = None
        try:
            with suppress(OSError):
                if not plain.is_closing():
                    loop = asyncio.get_running_loop()
                    early = _Early()
                    secure = await loop.start_tls(plain, early, context, server_side=True)
        finally:
            if secure is None or secure.is_closing():
                link.close()
            else:
                secure.set_protocol(link)
                link.connection_made(secure)
                link.feed(early.data)


class _Accepted(asyncio.Protocol):
    def __init__(self, accept: Callable[[asyncio.Transport], None]) -> None:
        self._accept = accept

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._accept(cast(asyncio.Transport, transport))


class _Early(asyncio.Protocol):
    """Keeps what comes in the one turn between the handshake's end and our hearing of it."""

    data = b""

    def data_received(self, data: bytes) -> None:
        self.data += data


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
