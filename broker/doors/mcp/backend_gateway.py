"""The gateway inside a station, of which each HTTP request has its own, and its cancelling.

Before MCP's revisions of 2026, a client leaves a call's response open and sends the cancellation in
a request of its own, which may overtake the call, or reach another station of a mesh.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import replace
from hashlib import sha256

from broker.doors.mcp.gateway import check_inline
from broker.server.backend import Backend
from broker.server.core.caller import Caller
from broker.server.store.base import Store
from station_protocol.errors import Closed, StationError
from station_protocol.operations.base import Operation, R

_CHANNEL = "mcp"
_REMEMBERED = 4096


class BackendGateway:
    def __init__(self, backend: Backend, caller: Caller) -> None:
        self.name = caller.author.name
        self.limits = backend.limits
        self._backend = backend
        self._caller = replace(caller, automated=True)
        self._ended: StationError | None = None
        self._attending: asyncio.Timeout | None = None

    def end(self, error: StationError) -> None:
        """Make the request's call fail with `error`, now or as it begins."""
        if self._ended is None:
            self._ended = error
            if self._attending is not None:
                self._attending.reschedule(0)

    @asynccontextmanager
    async def attend(self) -> AsyncIterator[None]:
        if self._ended is not None:
            raise self._ended
        try:
            with closing(self._backend.dispatcher.online.enter(self._caller)):
                async with asyncio.timeout(None) as self._attending:
                    yield
        except TimeoutError:
            if self._ended is None:
                raise
            raise self._ended from None
        finally:
            self._attending = None

    async def call(self, op: Operation[R]) -> R:
        return await self._backend.call(self._caller, op)

    async def put(self, content: bytes) -> str:
        async def chunks() -> AsyncIterator[bytes]:
            yield content

        # With its id known, content that is stored already takes no quota.
        known = sha256(content).hexdigest()
        artifacts = self._backend.artifacts
        return await artifacts.put(self._caller, chunks(), size=len(content), sha256=known)

    async def get(self, artifact: str) -> bytes:
        size, chunks = await self._backend.artifacts.open(self._caller, artifact)
        check_inline(size)
        return b"".join([chunk async for chunk in chunks])


class Cancellations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._open: dict[str, list[BackendGateway]] = {}
        self._early: dict[str, None] = {}
        store.listen(_CHANNEL, self._heard)

    @contextmanager
    def cancellable(
        self, caller: Caller, session: str, request: object, gateway: BackendGateway
    ) -> Iterator[None]:
        call = _call(caller, session, request)
        gateways = self._open.setdefault(call, [])
        gateways.append(gateway)
        # Only within a session is a request's id never used again.
        if session and call in self._early:
            self._end(call)
        try:
            yield
        finally:
            gateways.remove(gateway)
            if not gateways:
                del self._open[call]

    async def cancel(self, caller: Caller, session: str, request: object) -> None:
        """Cancelling this may keep the other stations from hearing of it."""
        call = _call(caller, session, request)
        elsewhere = self._store.shared and call not in self._open
        self._end(call)
        if elsewhere and caller.grants.rooms:
            with suppress(StationError):
                await self._store.write(_CHANNEL, lambda tx: tx.announce(_CHANNEL, call))

    def _heard(self, call: str | None, _local: object) -> None:
        if call is not None:
            self._end(call)

    def _end(self, call: str) -> None:
        for gateway in self._open.get(call, ()):
            gateway.end(Closed("the call was cancelled"))
        self._early[call] = None
        if len(self._early) > _REMEMBERED:
            del self._early[next(iter(self._early))]


def _call(caller: Caller, session: str, request: object) -> str:
    """Names the participant too, so that nobody can cancel another's call."""
    plain = request if isinstance(request, int | str) else None
    return sha256(json.dumps([caller.author.id, session, plain]).encode()).hexdigest()
