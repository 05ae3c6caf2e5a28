"""`/mcp`: admits the caller like any other route, then hands over to the MCP door."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING

from broker.doors.http import bodies
from broker.doors.http.context import RequestContext
from broker.doors.mcp.gateway import BODY_BYTES
from broker.server.backend import Backend

if TYPE_CHECKING:
    from broker.doors.mcp.http import McpDoor


class Mcp:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._door: McpDoor | None = None

    async def close(self) -> None:
        """Cancelling may leave calls to unwind by themselves."""
        if self._door is not None:
            await self._door.close()

    async def hand_over(self, ctx: RequestContext) -> None:
        body = await bodies.whole(ctx, BODY_BYTES)
        if self._door is None:
            # Importing the SDK takes longer than either the start or the loop can spare.
            module = await asyncio.to_thread(import_module, "broker.doors.mcp.http")
            self._door = self._door or module.McpDoor(self._backend)
        await self._door.handle(ctx.caller, ctx.request, body, ctx.send)
