"""Agents: the SDK's own client, on each way in."""

import asyncio
import json
import os
import sys
from contextlib import aclosing, asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from broker.doors.mcp.quic_gateway import QuicGateway
from broker.doors.mcp.server import build
from station_protocol.urls import parse_url

ACCEPT = {"Accept": "application/json, text/event-stream"}


class Agent:
    """Keeps the client in one task, as its cancel scopes require."""

    def __init__(self, opening):
        self._opening = opening

    async def __aenter__(self):
        opened, self._done = asyncio.Future(), asyncio.Event()

        async def hold():
            async with self._opening as client:
                opened.set_result(client)
                await self._done.wait()

        self._holding = asyncio.create_task(hold())
        await asyncio.wait([opened, self._holding], return_when="FIRST_COMPLETED")
        self.client = opened.result() if opened.done() else self._holding.result()
        return self

    async def __aexit__(self, *_):
        self._done.set()
        await self._holding

    async def call(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert json.loads(result.content[0].text) == result.structured_content
        assert result.is_error == ("error" in result.structured_content)
        return result.structured_content

    async def __call__(self, tool, **arguments):
        result = await self.call(tool, **arguments)
        assert "error" not in result
        return result

    async def text(self, tool, **arguments):
        """A brief result."""
        result = await self.client.call_tool(tool, arguments)
        assert result.structured_content is None
        return result.content[0].text

    async def refused(self, tool, **arguments):
        return (await self.call(tool, **arguments))["error"]

    def start(self, tool, **arguments):
        return asyncio.create_task(self.call(tool, **arguments))


def headers(url, name=None):
    named = {"Station-Name": name} if name else {}
    return {"Authorization": f"Bearer {parse_url(url).key}", **named}


def http_client(url, name=None, **options):
    # Plain HTTP on loopback, so loading the system's certificates would only cost time.
    return httpx2.AsyncClient(
        headers=headers(url, name), timeout=60, trust_env=False, verify=False, **options
    )


@asynccontextmanager
async def over_http(http_url, url, name, mode="auto", query="?results=full", **options):
    async with (
        http_client(url, name, **options) as http,
        Client(
            streamable_http_client(f"{http_url}/mcp{query}", http_client=http), mode=mode
        ) as client,
    ):
        yield client


@asynccontextmanager
async def over_quic(url, name, results="full", **options):
    """All of `station mcp` but its process, which takes seconds to start."""
    async with (
        aclosing(QuicGateway(url, name)) as gateway,
        Client(build(lambda _: gateway, lambda _: results), mode="legacy", **options) as client,
    ):
        yield client


def over_stdio(*arguments, mode="auto"):
    command = StdioServerParameters(
        command=sys.executable,
        args=["-m", "broker", "mcp", "--results", "full", *arguments],
        env={"STATION_HOME": os.environ["STATION_HOME"]},
    )
    return Client(command, mode=mode)


def request(number, tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}


def waits(station):
    return station._backend.rooms.waiting
