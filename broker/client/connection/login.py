"""Finding a station and logging in: the first time, and whenever a session needs a new link."""

import asyncio
import os
from collections import deque
from contextlib import suppress
from copy import copy
from secrets import randbits
from typing import Literal, NamedTuple, Self, TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from broker.client import home
from broker.client.connection.endpoints import Locate
from broker.client.home import RUN_NAME
from broker.transport import trust
from broker.transport.dialer import HEAD_START_SECONDS, Endpoint, dial
from broker.transport.link import Link, LinkLost
from station_protocol import frames
from station_protocol.errors import (
    InvalidRequest,
    ProtocolError,
    StationError,
    Unreachable,
    from_wire,
)
from station_protocol.frames import CONTROL_STREAM, SESSIONS_PER_ORIGIN, Buffer, Frame
from station_protocol.framing import FrameReader, encode
from station_protocol.urls import Url

F = TypeVar("F", bound=Frame)

_MOST_EARLY = 4096
_WELCOME_SECONDS = 15
_TURN_SECONDS = 2
"""A link that waited longer to log in may have been given up by the station, with no word of it."""
_UNANSWERED = "the station did not answer the login"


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


class Dialler:
    def __init__(
        self,
        locate: Locate,
        name: str | Literal[False] | None,
        identity: str | bytes | None = None,
        automated: bool = False,
    ) -> None:
        """A `name` of None is the environment's. With False, the key speaks for itself."""
        name = name if name is not None else os.environ.get("STATION_NAME") or None
        name = None if name is False else name
        if name is None and identity is not None:
            raise InvalidRequest("an identity proves a name; give the name too")
        self._locate = locate
        self._identity = (
            None if name is None else Identity(name, home.identity(name, identity), automated)
        )
        self._origin = randbits(39) * SESSIONS_PER_ORIGIN
        self._station: object = None
        """The address of the station that it last logged in to."""

    def another(self, *, named: bool = True) -> Self:
        """For a further link of the same node, which publishes nothing.

        Unless it is `named`, it speaks as the key, and can be pickled for another process.
        """
        other = copy(self)
        other._identity, other._station = self._identity if named else None, None
        return other

    async def log_in(self, session: bytes | None, timeout: float) -> Login:
        """With the token of a `session`, the station that has it is preferred to the others."""
        try:
            async with asyncio.timeout(timeout):
                url, endpoints = await self._locate()
        except TimeoutError:
            raise Unreachable(f"the station's host was not resolved within {timeout:g} s") from None
        last = [each for each in endpoints if session and each.target.peer[:2] == self._station]
        # One LOGIN at a time, or two links could take the session from each other.
        one_at_a_time = asyncio.Lock()
        winners: list[Login] = []

        async def greet(link: Link, endpoint: Endpoint) -> Login:
            login = Login(link, url, endpoint.target.host)
            if last and endpoint not in last:
                with suppress(StationError):
                    resumed = await dial(last, greet, HEAD_START_SECONDS)
                    link.close()
                    return resumed
            await login.greet()
            try:
                async with asyncio.timeout(_TURN_SECONDS):
                    await one_at_a_time.acquire()
            except TimeoutError:
                raise LinkLost(_UNANSWERED) from None
            try:
                await self._log_in(login, session)
            except BaseException:
                one_at_a_time.release()
                raise
            winners.append(login)
            self._station = endpoint.target.peer[:2]
            return login

        transports = list(dict.fromkeys(each.transport for each in endpoints))
        endpoints.sort(key=lambda each: (transports.index(each.transport), each not in last))
        try:
            return await dial(endpoints, greet, timeout, in_crowd=self._station is not None)
        except BaseException:
            for login in winners:
                login.link.close()
            raise

    async def _log_in(self, login: Login, session: bytes | None) -> None:
        if self._station is not None:
            self._origin += 1  # It is used only if a new session begins, and only has to rise.
        try:
            async with asyncio.timeout(_WELCOME_SECONDS):
                await login.log_in(self._identity, self._origin, session)
        except TimeoutError:
            raise LinkLost(_UNANSWERED) from None
