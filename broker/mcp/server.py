"""The MCP server that both transports run.

It is the SDK's low-level `Server`: `MCPServer` would parse strings that look like JSON, and pass
over misspelt arguments.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import anyio
import msgspec
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult

from broker.mcp.gateway import Gateway
from broker.mcp.instructions import instructions
from broker.mcp.results import RESULT_BYTES, failure
from broker.mcp.tools import TOOLS
from station_protocol.errors import StationError
from station_protocol.operations.messages import Transcript
from station_protocol.operations.rooms import ListRooms

log = logging.getLogger(__name__)

T = TypeVar("T")
Context = ServerRequestContext[Any, Any]

PROGRESS_SECONDS = 15.0
_TRANSCRIPT_BYTES = 3 * RESULT_BYTES
_TRANSCRIPT = "station://rooms/{room}/transcript"
_TRANSCRIPT_URI = re.compile(_TRANSCRIPT.format(room="([^/]+)"))
_MARKDOWN = "text/markdown"


def build(gateway_of: Callable[[Context], Gateway]) -> Server[Any]:
    server: Server[Any] = Server(
        "quic-station",
        version=version("quic-station"),
        get_tool_input_schema=lambda name: TOOLS[name].schema() if name in TOOLS else None,
        on_list_tools=_list_tools,
        on_call_tool=partial(_call_tool, gateway_of),
        on_list_resources=partial(_list_resources, gateway_of),
        on_list_resource_templates=_list_templates,
        on_read_resource=partial(_read_resource, gateway_of),
    )

    async def introduce(ctx: Context, call_next: CallNext) -> HandlerResult:
        result = await call_next(ctx)
        if ctx.method in ("initialize", "server/discover") and isinstance(result, dict):
            return result | {"instructions": instructions(gateway_of(ctx).name)}
        return result

    server.middleware.append(introduce)
    return server


async def _list_tools(_ctx: Context, _params: object) -> types.ListToolsResult:
    return types.ListToolsResult(
        tools=[
            types.Tool(
                name=name,
                description=tool.description(),
                input_schema=tool.schema(),
                annotations=types.ToolAnnotations(
                    read_only_hint=tool.read_only, destructive_hint=tool.destructive
                ),
            )
            for name, tool in TOOLS.items()
        ]
    )


async def _call_tool(
    gateway_of: Callable[[Context], Gateway], ctx: Context, params: types.CallToolRequestParams
) -> types.CallToolResult:
    gateway, tool = gateway_of(ctx), TOOLS.get(params.name)
    if tool is None:
        raise MCPError(
            types.INVALID_PARAMS, f"there is no tool {params.name!r:.80}; use {', '.join(TOOLS)}"
        )
    try:
        result = await _attended(ctx, gateway, tool.parse(params.arguments or {}).run)
    except StationError as error:
        result = failure(error, tool.renamed)
    result["you"] = gateway.name
    return types.CallToolResult(
        content=[types.TextContent(text=msgspec.json.encode(result).decode())],
        structured_content=result,
        is_error="error" in result,
    )


async def _list_resources(
    gateway_of: Callable[[Context], Gateway], ctx: Context, _params: object
) -> types.ListResourcesResult:
    try:
        rooms = await _attended(ctx, gateway_of(ctx), lambda gateway: gateway.call(ListRooms()))
    except StationError:
        # Hosts list resources as they start, and may drop a server that fails. The tools say why.
        rooms = []
    return types.ListResourcesResult(
        resources=[
            types.Resource(
                uri=_TRANSCRIPT.format(room=quote(room.name)), name=room.name, mime_type=_MARKDOWN
            )
            for room in rooms
            if room.joined
        ]
    )


async def _list_templates(_ctx: Context, _params: object) -> types.ListResourceTemplatesResult:
    transcript = types.ResourceTemplate(
        uri_template=_TRANSCRIPT,
        name="transcript",
        description="A room's last 200 entries. Reading it leaves them unread.",
        mime_type=_MARKDOWN,
    )
    return types.ListResourceTemplatesResult(resource_templates=[transcript])


async def _read_resource(
    gateway_of: Callable[[Context], Gateway], ctx: Context, params: types.ReadResourceRequestParams
) -> types.ReadResourceResult:
    found = _TRANSCRIPT_URI.fullmatch(params.uri)
    if found is None:
        raise MCPError(types.INVALID_PARAMS, f"the only resource is {_TRANSCRIPT}")
    op = Transcript(unquote(found[1]), _TRANSCRIPT_BYTES)
    try:
        text = await _attended(ctx, gateway_of(ctx), lambda gateway: gateway.call(op))
    except StationError as error:
        code = types.INVALID_PARAMS if error.http_status < 500 else types.INTERNAL_ERROR
        data = failure(error)["error"]
        raise MCPError(code, data["message"], data) from None
    contents = types.TextResourceContents(uri=params.uri, text=text, mime_type=_MARKDOWN)
    return types.ReadResourceResult(contents=[contents])


async def _attended(ctx: Context, gateway: Gateway, work: Callable[[Gateway], Awaitable[T]]) -> T:
    """Do the work, and report progress while it lasts. Cancelling cancels it."""

    async def attend() -> T:
        try:
            async with gateway.attend():
                return await work(gateway)
        except StationError:
            raise
        except Exception:
            log.exception("an MCP call failed")
            raise StationError("the call failed unexpectedly; the server's log says why") from None

    # In a task of its own it is cancelled once; anyio would cancel its cleaning up as well.
    task, started = asyncio.create_task(attend()), monotonic()
    try:
        while True:
            await asyncio.wait([task], timeout=PROGRESS_SECONDS)
            if task.done():
                return task.result()
            await ctx.session.report_progress(round(monotonic() - started, 3), message="waiting")
    finally:
        task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(task, return_exceptions=True)
