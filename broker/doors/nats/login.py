"""A NATS client until it has shown a key. It may send CONNECT, and must then wait."""

import asyncio
from collections.abc import Callable, Iterable, Iterator

from broker.doors.nats import errors
from broker.doors.nats.link import STREAM, NatsLink
from broker.doors.nats.parser import Connect, Operation, Parser
from broker.doors.nats.session import NatsSession
from broker.server.backend import Backend
from broker.server.core.caller import Caller
from broker.server.sessions.calls import failure_of
from broker.transport.clock import Alarm
from station_protocol.frames import Buffer


class NatsLogin:
    def __init__(
        self,
        link: NatsLink,
        backend: Backend,
        admit: Callable[[NatsLink, Caller, Connect], NatsSession],
        own: Callable[[Iterable[asyncio.Task[None]]], None],
    ) -> None:
        self._link = link
        self._access = backend.access
        self._admit = admit
        self._own = own
        self._parser = Parser(backend.limits.payload_bytes)
        self._check: asyncio.Task[None] | None = None
        self._early: list[tuple[Buffer, bool]] = []
        """What the socket still gave after it was paused."""
        self._deadline = Alarm(link.clock)
        late = errors.Fatal(errors.AUTHORIZATION_TIMEOUT)
        self._deadline.set(backend.limits.auth_seconds, lambda: self._refuse(late))

    def on_data(self, stream: int, data: Buffer, end: bool) -> None:
        if self._check is not None:
            self._early.append((data, end))
            return
        operations = self._parser.feed(bytes(data))
        try:
            options = next(operations, None)
        except errors.Fatal as error:
            self._refuse(error)
            return
        if isinstance(options, Connect):
            self._link.pause(True)
            self._check = asyncio.create_task(self._check_key(options, operations))
            self._own([self._check])
        elif end:
            self._link.close()

    def on_lost(self, reason: str) -> None:
        self._deadline.cancel()
        if self._check is not None:
            self._check.cancel()

    async def _check_key(self, options: Connect, rest: Iterator[Operation]) -> None:
        try:
            caller = await self._access.admit(*options.credentials())
            session = self._admit(self._link, caller, options)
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
        self._link.leave(errors.last_line(failure_of(0, error).error()))
