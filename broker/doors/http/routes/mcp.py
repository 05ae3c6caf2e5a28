"""`/mcp`: admits the caller like any other route, then hands over to the MCP door."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING

from starlette.types import Message

from broker.doors.http import bodies
from broker.doors.http.context import RequestContext
from broker.doors.http.route import Route
from broker.server.backend import Backend
from station_protocol.limits import MIB

if TYPE_CHECKING:
    from broker.doors.mcp.http import McpDoor

BODY_BYTES = 4 * MIB


class Mcp:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._door: McpDoor | None = None

    def routes(self) -> list[Route]:
        return [Route(verb, "/mcp", None, self._hand_over, "key") for verb in _METHODS]

    async def close(self) -> None:
        """Cancelling may leave calls to unwind by themselves."""
        if self._door is not None:
            await self._door.close()

    async def _hand_over(self, ctx: RequestContext, _: None) -> None:
        unread = [await bodies.whole(ctx, BODY_BYTES)]
        door = await self._open()

        async def receive() -> Message:
            if unread:
                return {"type": "http.request", "body": unread.pop(), "more_body": False}
            return await ctx.request.receive()

        await door.handle(ctx.caller, ctx.request.scope, receive, ctx.send)

    async def _open(self) -> "McpDoor":
        if self._door is None:
            # Importing the SDK takes longer than either the start or the loop can spare.
            module = await asyncio.to_thread(import_module, "broker.doors.mcp.http")
            self._door = self._door or module.McpDoor(self._backend)
        return self._door


_METHODS = ("POST", "GET", "DELETE")
