"""A client's side of the login, on one link."""

import asyncio
import os
from collections import deque
from typing import NamedTuple, TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from broker.client.home import RUN_NAME
from broker.transport import trust
from broker.transport.link import Link, LinkLost
from station_protocol import frames
from station_protocol.errors import ProtocolError, StationError, from_wire
from station_protocol.frames import CONTROL_STREAM, Buffer, Frame
from station_protocol.framing import FrameReader, encode
from station_protocol.urls import Url

F = TypeVar("F", bound=Frame)

_MOST_EARLY = 4096


class Identity(NamedTuple):
    name: str
    key: Ed25519PrivateKey
    automated: bool = False


class Login:
    """The link's receiver until a session takes it over, with whatever has come early."""

    welcome: frames.Welcome

    def __init__(self, link: Link, url: Url, host: str) -> None:
        """Checks the certificate, before anything is sent."""
        self.link = link
        self.neighbour = link.neighbour()
        self.control = FrameReader()
        self.frames: deque[Frame] = deque()
        self.early: list[tuple[int, Buffer, bool]] = []
        """What came on other streams."""
        self.lost: str | None = None
        self._key = url.key
        self._pin = trust.verify(url, host, link.peer_certificates())
        self._error: StationError | None = None
        self._changed = asyncio.Event()
        link.receiver = self

    async def greet(self) -> None:
        self._send(frames.Hello([frames.VERSION]))
        challenge = await self._expect(frames.Challenge)
        if challenge.version != frames.VERSION:
            raise ProtocolError(f"the station chose wire version {challenge.version}")
        self._nonce = challenge.nonce

    async def log_in(self, identity: Identity | None, origin: int, session: bytes | None) -> None:
        login = frames.Login(self._key, origin=origin, session=session)
        login.automated = bool(os.environ.get(RUN_NAME) or (identity and identity.automated))
        login.shares = self.neighbour is not None
        if identity is not None:
            login.name, login.identity = identity.name, identity.key.public_key().public_bytes_raw()
            login.signature = identity.key.sign(frames.login_proof(self._nonce, self._pin))
        self._send(login)
        self.welcome = await self._expect(frames.Welcome)

    def on_data(self, stream: int, data: Buffer, end: bool) -> None:
        try:
            if len(self.frames) + len(self.early) > _MOST_EARLY:
                raise ProtocolError("the station spoke out of turn")
            if stream == CONTROL_STREAM:
                self.frames += self.control.feed(data)
            else:
                self.early.append((stream, data, end))
        except StationError as error:
            self._error = error
            self.link.close()
        self._changed.set()

    def on_lost(self, reason: str) -> None:
        self.lost = reason
        self._changed.set()

    def _send(self, frame: Frame) -> None:
        self.link.write(CONTROL_STREAM, encode(frame))

    async def _expect(self, kind: type[F]) -> F:
        while not self.frames:
            if self.lost is not None:
                raise self._error or LinkLost(f"the link was lost: {self.lost}")
            self._changed.clear()
            await self._changed.wait()
        frame = self.frames.popleft()
        if isinstance(frame, frames.Goodbye):
            raise error_of(frame)
        if not isinstance(frame, kind):
            raise ProtocolError(f"the station sent {type(frame).__name__.upper()} in the login")
        return frame


def error_of(goodbye: frames.Goodbye) -> StationError:
    if goodbye.redial:
        return LinkLost(goodbye.message)
    return from_wire(goodbye.code, goodbye.message, {})
