"""A link until it has shown a key. It may send HELLO and LOGIN, and nothing else."""

import asyncio
import os
from collections.abc import Callable, Iterable
from dataclasses import replace

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from broker.server.access.service import Access
from broker.server.core.caller import Caller
from broker.server.sessions.calls import failure_of
from broker.transport.link import Discard, Link
from station_protocol import frames
from station_protocol.errors import ProtocolError, StationError, Unauthorized
from station_protocol.framing import FrameReader, encode
from station_protocol.limits import HELLO_FRAME_BYTES

LINGER_SECONDS = 2


class Leaving(Discard):
    """A link that has been told goodbye. Closing at once could lose the reason on the way."""

    def __init__(self, link: Link, goodbye: frames.Goodbye, stream: int) -> None:
        link.receiver = self
        link.write(stream, encode(goodbye))
        self._timer = link.clock.call_later(LINGER_SECONDS, link.close)

    def on_lost(self, reason: str) -> None:
        self._timer.cancel()


class Login:
    def __init__(
        self,
        link: Link,
        access: Access,
        pin: str,
        admit: Callable[[Link, Caller, frames.Login, FrameReader], None],
        own: Callable[[Iterable[asyncio.Task[None]]], None],
    ) -> None:
        self._link = link
        self._access = access
        self._pin = pin
        self._admit = admit
        self._own = own
        self._reader = FrameReader(HELLO_FRAME_BYTES)
        self._nonce: bytes | None = None
        self._check: asyncio.Task[None] | None = None

    def on_data(self, stream: int, data: frames.Buffer, end: bool) -> None:
        if stream != frames.CONTROL_STREAM:
            self._link.close()
            return
        try:
            for frame in self._reader.feed(data):
                self._handle(frame)
        except StationError as error:
            self._refuse(error)

    def on_lost(self, reason: str) -> None:
        if self._check is not None:
            self._check.cancel()

    def _handle(self, frame: frames.Frame) -> None:
        if isinstance(frame, frames.Hello) and self._nonce is None:
            if frames.VERSION not in frame.versions:
                older = "client" if max(frame.versions, default=0) < frames.VERSION else "station"
                raise ProtocolError(
                    f"the station speaks wire version {frames.VERSION} alone; upgrade the {older}"
                )
            self._nonce = os.urandom(32)
            challenge = frames.Challenge(frames.VERSION, self._nonce)
            self._link.write(frames.CONTROL_STREAM, encode(challenge))
        elif isinstance(frame, frames.Login) and self._nonce and self._check is None:
            _check_signature(frame, frames.login_proof(self._nonce, self._pin))
            self._check = asyncio.create_task(self._check_key(frame))
            self._own([self._check])
        else:
            raise ProtocolError("send HELLO, then LOGIN, and nothing else before WELCOME")

    async def _check_key(self, login: frames.Login) -> None:
        try:
            caller = await self._access.admit(login.key, login.name, login.identity)
            node = login.origin // frames.SESSIONS_PER_ORIGIN
            caller = replace(caller, automated=login.automated, node=node)
            self._admit(self._link, caller, login, self._reader)
        except Exception as error:
            self._check = None
            self._refuse(error)

    def _refuse(self, error: Exception) -> None:
        self.on_lost("refused")
        failure = failure_of(0, error)
        Leaving(self._link, frames.Goodbye(failure.code, failure.message), frames.CONTROL_STREAM)


def _check_signature(login: frames.Login, proof: bytes) -> None:
    if login.name is None and login.identity is None:
        return
    if login.name is None or login.identity is None or login.signature is None:
        raise Unauthorized("a name, an identity and a signature go together")
    try:
        Ed25519PublicKey.from_public_bytes(login.identity).verify(login.signature, proof)
    except (InvalidSignature, ValueError):
        raise Unauthorized("the signature does not prove this identity") from None
