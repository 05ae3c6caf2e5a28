"""Finding a station and logging in: the first time, and whenever a session needs a new link."""

import asyncio
import os
from contextlib import suppress
from copy import copy
from secrets import randbits
from typing import Literal, Self

from broker.client import home
from broker.client.connection.endpoints import Locate
from broker.client.connection.login import Identity, Login
from broker.transport.dialer import HEAD_START_SECONDS, Endpoint, dial
from broker.transport.link import Link, LinkLost
from station_protocol.errors import InvalidRequest, StationError, Unreachable
from station_protocol.frames import SESSIONS_PER_ORIGIN

_WELCOME_SECONDS = 15
_TURN_SECONDS = 2
"""A link that waited longer to log in may have been given up by the station, with no word of it."""
_UNANSWERED = "the station did not answer the login"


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

    def another(self) -> Self:
        """For a second connection of the same participant."""
        other = copy(self)
        other._origin, other._station = randbits(39) * SESSIONS_PER_ORIGIN, None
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
