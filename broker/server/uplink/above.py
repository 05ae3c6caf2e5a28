"""The calls that a leaf makes to the station above it, for as long as one link lasts."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from broker.client.connection.connection import Connection
from broker.client.connection.session import Session
from broker.transport.transfer import deflate
from station_protocol import frames
from station_protocol.errors import ProtocolError, StationError, Unreachable
from station_protocol.framing import pack, unpack
from station_protocol.operations.base import Operation, R

SLOW_SECONDS = 0.5
_DIAL_SECONDS, _IDLE_SECONDS = 3, 30
_IN_BULK = 4


class Above:
    """A call in bulk is deflated and has a stream of its own, so that live traffic passes it.

    Both QUIC engines take any lost packet for congestion, and the kernel's TCP may know better: at
    2% loss BBR carries ten times as much. So once such a call is slow, the next ones go on a
    second link by TCP, if that can be had.
    """

    def __init__(
        self, name: str, main: Connection, session: Session, by_tcp: Callable[[], Connection] | None
    ) -> None:
        self.name, self.welcome = name, session.welcome
        self._main, self._session = main, session
        self._by_tcp = by_tcp if session.link.transport == "quic" else None
        self._second: Connection | None = None
        self._used = self._calling = 0
        self._dialled = asyncio.Event()
        self._dialled.set()
        self._places = asyncio.Semaphore(min(_IN_BULK, session.welcome.limits.transfers))
        self._keeping: asyncio.Task[None] | None = None

    async def close(self) -> None:
        self._by_tcp = None
        if self._keeping is not None:
            self._keeping.cancel()
            await asyncio.wait([self._keeping])

    async def call(self, op: Operation[R], *, bulk: bool = False) -> R:
        if bulk:
            async with self._places:
                self._used = self._calling = self._calling + 1
                try:
                    return await self._call_in_bulk(op)
                finally:
                    self._calling -= 1
        try:
            return await self._main.call(op)
        except TimeoutError:
            raise Unreachable("the station above did not answer in time") from None

    async def _call_in_bulk(self, op: Operation[R]) -> R:
        data = await deflate(pack(op))
        await self._dialled.wait()
        transfer = ((self._second and self._second.session) or self._session).open_transfer()
        slow = self._main.clock.call_later(SLOW_SECONDS, self._dial_second)
        try:
            transfer.send(frames.Bulk(op.op, len(data)))
            await transfer.send_bytes(data)
            if not isinstance(head := await transfer.receive(), frames.Result):
                raise ProtocolError("the station above did not answer a call in bulk")
            value = await transfer.receive_deflated(unpack(head.value, int))
        finally:
            slow.cancel()
            transfer.finish()
        result: R = unpack(value, op.result_type)
        return result

    def _dial_second(self) -> None:
        if self._by_tcp is not None and (self._keeping is None or self._keeping.done()):
            self._keeping = asyncio.create_task(self._keep(self._by_tcp()))

    async def _keep(self, second: Connection) -> None:
        """While a backlog drains. One that cannot be dialled is not tried again meanwhile."""
        self._dialled.clear()
        try:
            with suppress(StationError, TimeoutError):
                async with asyncio.timeout(_DIAL_SECONDS):
                    await second.start()
                self._second = second
            self._dialled.set()
            while self._used:
                self._used = self._calling
                await asyncio.sleep(_IDLE_SECONDS)
        finally:
            self._second = None
            self._dialled.set()
            await second.abort()
