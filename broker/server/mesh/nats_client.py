"""One connection to NATS at a time. All use of nats-py is here.

The library's own reconnecting is off: it would replay a buffer, and hide where a loss began.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from station_protocol.errors import InvalidRequest, Unauthorized, Unavailable
from station_protocol.urls import format_address, parse_address

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg

EVERYONE = "all"

_OLDEST_NATS_PY = (2, 17)
_NATS_PORT = 4222
_CONNECT_SECONDS = 2
_SERVER = re.compile(r"(?:(nats|tls)://)?(?:([^@/]*)@)?([^@/]+)/?")


class NatsConnection:
    """A connection. Packets go on `PREFIX.TO.FROM`, and greetings on `PREFIX.all.FROM`."""

    def __init__(self, client: "Client", prefix: str, station: str, ended: asyncio.Event) -> None:
        self.ended = ended
        self._client = client
        self._prefix, self._station = prefix, station

    @property
    def largest(self) -> int:
        return self._client.max_payload

    async def listen(self, to: str, receive: Callable[[str, bytes], None]) -> None:
        """Call `receive(sender, data)`. Empty data on its own subject means that nobody is there.

        Cancelling may or may not leave it listening.
        """

        async def on_message(message: "Msg") -> None:
            receive(message.subject.rpartition(".")[2], message.data)

        await self._client.subscribe(f"{self._prefix}.{to}.*", cb=on_message)

    async def send(self, to: str, data: bytes) -> None:
        """It only buffers, so it never waits and cannot be cancelled."""
        # NATS answers on the reply subject when a message has no subscriber, which shows at once
        # that a station has died.
        prefix, me = self._prefix, self._station
        await self._client.publish(f"{prefix}.{to}.{me}", data, f"{prefix}.{me}.{to}")

    async def round_trip(self, seconds: float) -> None:
        """Raises `TimeoutError` if the server is silent. Safe to cancel."""
        async with asyncio.timeout(seconds):
            await asyncio.sleep(0)  # The library's ping would overtake what it has yet to write.
            await self._client.flush(int(seconds) + 1)


class NatsClient:
    def __init__(self, url: str, prefix: str, station: str) -> None:
        self._servers, self._login = _parse(url)
        self.where = ",".join(server.partition("//")[2] for server in self._servers)
        self._prefix, self._station = prefix, station
        try:
            import nats.aio.client
        except ImportError:
            raise InvalidRequest(
                "a backplane needs nats-py; run: pip install 'quic-station[cluster]'"
            ) from None
        # An older one takes tls:// as a wish, and sends the password to a server that has no TLS.
        if tuple(map(int, nats.aio.client.__version__.split(".")[:2])) < _OLDEST_NATS_PY:
            raise InvalidRequest(
                "a backplane needs nats-py 2.17 or later; run: pip install --upgrade nats-py"
            )
        self._library = nats

    @asynccontextmanager
    async def connected(
        self, on_error: Callable[[Exception], None]
    ) -> AsyncIterator[NatsConnection]:
        """Failures of NATS, within the block too, become `Unavailable` or `Unauthorized`."""
        client, ended = self._library.aio.client.Client(), asyncio.Event()
        _close_abruptly(client)
        _follow_max_payload(client)
        causes: list[Exception] = []

        async def failed(error: Exception) -> None:
            causes[:] = [error]
            if isinstance(error, self._library.errors.SlowConsumerError):
                return  # The numbers on the packets show it.
            if not isinstance(error, OSError | self._library.errors.Error):
                on_error(error)
            ended.set()

        async def closed() -> None:
            ended.set()

        try:
            await client.connect(
                list(self._servers),
                name=f"quic-station {self._station}",
                error_cb=failed,
                closed_cb=closed,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=_CONNECT_SECONDS,
                no_echo=True,
                pending_size=0,  # Each peer bounds what it has in flight.
                **self._login,
            )
            await client.flush(_CONNECT_SECONDS)  # An account's own limit comes after the login.
            ended.clear()
            causes.clear()
            yield NatsConnection(client, self._prefix, self._station, ended)
        except (OSError, self._library.errors.Error) as error:
            raise self._explained(causes[0] if causes else error) from None
        except RuntimeError:
            if not _is_closing(client):
                raise
            # This is how uvloop refuses a write to a socket that has been reset.
            raise self._explained(ConnectionError("it hung up")) from None
        finally:
            with suppress(Exception):
                async with asyncio.timeout(_CONNECT_SECONDS):
                    await client.close()

    def _explained(self, error: Exception) -> Exception:
        reason = str(error).removeprefix("nats: ") or "no answer"
        if "authorization" in reason.lower() or "permissions" in reason.lower():
            return Unauthorized(
                f"NATS at {self.where} refused this station; check the user and password in the "
                "backplane's URL, and that they may publish and subscribe to 'station.>'"
            )
        return Unavailable(f"no connection to NATS at {self.where} ({reason!r:.200})")


def _close_abruptly(client: Any) -> None:
    """Have each close, the library's own too, drop what is unsent.

    Writing it would wait for ever on a frozen server, and on a dead one fail and leave tasks.
    """
    close = client._close

    async def abort_and_close(*arguments: Any, **options: Any) -> None:
        if writer := _writer(client):
            writer.transport.abort()
            client._pending_data_size = 0
        await close(*arguments, **options)

    client._close = abort_and_close


def _follow_max_payload(client: Any) -> None:
    """The library keeps the server's first word, and an account's limit comes in a later one."""
    process = client._process_info

    async def note_and_process(info: dict[str, Any], *arguments: Any, **options: Any) -> None:
        client._max_payload = info.get("max_payload", client._max_payload)
        await process(info, *arguments, **options)

    client._process_info = note_and_process


def _is_closing(client: Any) -> bool:
    writer = _writer(client)
    return writer is not None and writer.is_closing()


def _writer(client: Any) -> asyncio.StreamWriter | None:
    return getattr(client._transport, "_io_writer", None)


def _parse(url: str) -> tuple[list[str], dict[str, Any]]:
    """No error quotes the URL, and the library never sees its password as part of one."""
    servers: list[str] = []
    login: dict[str, Any] = {}
    scheme = None
    try:
        for part in url.split(","):
            found = _SERVER.fullmatch(part.strip())
            if found is None or not (scheme := found[1] or scheme):
                raise InvalidRequest("")
            servers.append(f"{scheme}://{format_address(parse_address(found[3], _NATS_PORT))}")
            if found[2]:
                user, colon, password = map(unquote, found[2].partition(":"))
                login = {"user": user, "password": password} if colon else {"token": user}
    except InvalidRequest:
        raise InvalidRequest(
            "the backplane's URL is malformed; write nats://USER:PASSWORD@HOST:PORT[,HOST:PORT…], "
            "with any @ / , or % in the password percent-encoded"
        ) from None
    return servers, login
