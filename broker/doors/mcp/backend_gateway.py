"""The gateway inside a station. Each HTTP request has its own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from hashlib import sha256

from broker.doors.mcp.gateway import check_inline
from broker.server.backend import Backend
from broker.server.core.caller import Caller
from station_protocol.errors import StationError
from station_protocol.operations.base import Operation, R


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
            with closing(self._backend.rooms.attend(self._caller)):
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
