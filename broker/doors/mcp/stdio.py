"""`station mcp`: MCP on standard input and output, and QUIC to the station."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import TextIO

import anyio
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from broker.client.tasks import aside
from broker.doors.mcp.call import Results
from broker.doors.mcp.quic_gateway import QuicGateway
from broker.doors.mcp.server import build, peek, surrogate_refusal
from station_protocol.errors import StationError

_FIRST_DIAL_SECONDS = 3.0
"""Hosts give a server some ten seconds to start."""


class _Input(anyio.AsyncFile[str]):
    """The host's lines, less those that are refused before the SDK sees them."""

    answer: Callable[[SessionMessage], Awaitable[None]]

    async def readline(self) -> str:
        with suppress(OSError):
            # A pool's thread would keep the process alive after a signal, until the next line.
            while refusal := surrogate_refusal(peek(line := await aside(self.wrapped.readline))):
                await self.answer(SessionMessage(refusal))
            return line
        return ""


async def serve(url: str | None, name: str | None, results: Results) -> None:
    """Serve until the host closes standard input. Cancelling frees the waits and the name."""
    async with aclosing(QuicGateway(url, name)) as gateway, asyncio.TaskGroup() as tasks:
        # Connected first, because the station may know better which name is free.
        print(f"station mcp: {await _first_dial(gateway)}", file=sys.stderr, flush=True)
        watching = tasks.create_task(gateway.await_station())
        server, lines = build(lambda _: gateway, lambda _: results), _Input(_standard_input())
        async with stdio_server(stdin=lines) as (incoming, outgoing):
            lines.answer = outgoing.send
            await server.run(incoming, outgoing, server.create_initialization_options())
        watching.cancel()


async def _first_dial(gateway: QuicGateway) -> str:
    try:
        await asyncio.wait_for(gateway.connect(), _FIRST_DIAL_SECONDS)
    except TimeoutError:
        return f"serving as {gateway.name}; the station has not answered yet"
    except StationError as error:
        return f"serving as {gateway.name}, but {error.message}"
    return f"serving as {gateway.name}"


def _standard_input() -> TextIO:
    # Not sys.stdin, whose lock an abandoned read would hold as the interpreter ends.
    return open(sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False)
