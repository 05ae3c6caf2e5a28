"""The gateway of `station mcp`: a connection over QUIC, opened whenever a station can be found.

A host gives a call 60 s, so everything here but a wait or a transfer gives up well before that.
"""

import asyncio
import os
import shlex
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from broker import system
from broker.client.connection.connection import Connection
from broker.client.home import find_url, home
from broker.client.rooms.artifacts import Artifacts
from broker.client.rooms.positions import Positions
from broker.client.tasks import until_first
from broker.doors.mcp.call import check_inline, user_key_refusal
from broker.doors.mcp.hosts import station_command
from broker.doors.mcp.names import Name, wanted_name
from station_protocol.arguments import room_topic
from station_protocol.errors import Conflict, Forbidden, InvalidRequest, StationError, Unreachable
from station_protocol.limits import Limits
from station_protocol.operations.base import Operation, R
from station_protocol.operations.messages import Page, Read, Say, Sent

T = TypeVar("T")

_DIAL_SECONDS = 5.0
_OPEN_SECONDS = 8.0
"""For all the dials that it takes to find a free name."""
_REDIAL_SECONDS = 4.0
"""How long a call waits for a lost link to come back."""
_ANSWER_SECONDS = 25.0
_LOOK_SECONDS = 0.5
_RETRY_SECONDS = 2.0
_DEFAULT_STATION = "default"


class QuicGateway:
    def __init__(self, url: str | None, name: str | None) -> None:
        self._url = url if url is not None else os.environ.get("STATION_URL") or None
        self._name = Name(wanted_name(name))
        self._connection: Connection | None = None
        self._opening = asyncio.Lock()
        self._name.hold(self._marks())

    @property
    def name(self) -> str:
        return self._name.text

    @property
    def limits(self) -> Limits:
        return self._positions.connection.welcome.limits

    async def connect(self) -> None:
        """Return once there is a link. Cancelling leaves no socket or task behind."""
        try:
            async with asyncio.timeout(_OPEN_SECONDS), self._opening:
                if self._connection is None or self._connection.error is not None:
                    await self._open()
            await self._positions.connection.ready(_REDIAL_SECONDS)
        except TimeoutError:
            raise self._advised(f"no station answered in {_OPEN_SECONDS:g} s") from None
        except Unreachable as error:
            raise self._advised(error.message) from None

    async def await_station(self) -> None:
        """Connect once a station is up, so that the agent can be rung. Safe to cancel."""
        while self._connection is None:
            await asyncio.sleep(_RETRY_SECONDS)
            try:
                await self.connect()
            except Unreachable:
                continue
            except StationError:
                return  # The next tool call meets this too, and tells the agent.

    async def aclose(self) -> None:
        """Cancelling goes without a goodbye."""
        try:
            if self._connection is not None:
                await self._connection.close()
        finally:
            self._name.close()

    @asynccontextmanager
    async def attend(self) -> AsyncIterator[None]:
        await self.connect()
        yield

    async def call(self, op: Operation[R]) -> R:
        positions, topic = self._positions, None
        if isinstance(op, Read | Say):
            # So that a cursor from before a restored backup is refused, not read against it.
            cursor = op.after_seq or (op.before_seq if isinstance(op, Read) else None)
            topic = room_topic(op.room)
            op = replace(cast(Operation[R], op), epoch=positions.epoch(topic, cursor))
        waits = bool(op.wait_field and getattr(op, op.wait_field))
        try:
            if waits:
                # A wait outlasts a restart of the station, up to its own deadline.
                result = await positions.call(op)
            else:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    result = await self._while_linked(positions.call(op))
        except TimeoutError:
            raise self._advised("the station has stopped answering", doubt=not waits) from None
        if topic is not None and isinstance(result, Page | Sent):
            positions.learn(topic, result.epoch, afresh=isinstance(result, Page))
        return result

    async def put(self, content: bytes) -> str:
        return await self._while_linked(self._files.put(content))

    async def get(self, artifact: str) -> bytes:
        return await self._while_linked(self._inline.get(artifact))

    async def put_file(self, path: Path, name: str | None) -> str:
        try:
            return await self._while_linked(self._files.put(path, name))
        except OSError as error:
            raise InvalidRequest(f"cannot read {path}: {error.strerror}") from None

    async def get_file(self, artifact: str, to: Path) -> Path:
        return await self._while_linked(self._files.save(artifact, to))

    async def _open(self) -> None:
        if self._connection is not None:
            await self._connection.abort()
        while True:
            self._name.hold(self._marks())
            try:
                connection = await Connection.open(
                    self._url, name=self.name, timeout=_DIAL_SECONDS, automated=True
                )
            except Conflict:
                self._name.step_on()
            except Forbidden:
                # The one key that may take no name.
                raise user_key_refusal() from None
            else:
                self._connection, self._positions = connection, Positions(connection)
                self._files = Artifacts(connection)
                self._inline = Artifacts(connection, lambda _done, size: check_inline(size))
                return

    def _marks(self) -> list[str]:
        """What the station is known by, however its URL is spelt and before it has ever run."""
        if self._url is not None:
            url = find_url(self._url)
            return list(url.pins or url.where.split(","))
        with suppress(StationError):
            return [_DEFAULT_STATION, *find_url().pins]
        return [_DEFAULT_STATION]

    async def _while_linked(self, work: Coroutine[Any, Any, T]) -> T:
        """Alone, a connection would wait a whole minute for its link to come back."""

        async def until_lost() -> None:
            while True:
                await connection.ready(_REDIAL_SECONDS)
                await asyncio.sleep(_LOOK_SECONDS)

        connection = self._positions.connection
        try:
            return cast(T, await until_first(work, until_lost()))
        except Unreachable as error:
            raise self._advised(error.message, doubt=True) from None

    def _advised(self, why: str, *, doubt: bool = False) -> Unreachable:
        if self._url is not None:
            cure = f"Ask your operator to check the station at {find_url(self._url).where}"
        else:
            command = system.join_command([*station_command(), "serve"])
            if os.environ.get("STATION_HOME"):
                command = f"STATION_HOME={shlex.quote(str(home().absolute()))} {command}"
            cure = f"Run `{command}` in a terminal and leave it running"
        warning = " A change that you asked for may or may not have been made." if doubt else ""
        return Unreachable(
            f"{why}. {cure}, then call again; this server needs no restart.{warning}"
        )
