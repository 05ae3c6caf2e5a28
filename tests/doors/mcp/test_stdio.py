"""`station mcp` as a process. Each takes a second or two to start, so each does much."""

import asyncio
import json
import signal
from contextlib import aclosing

import pytest
from mcp import Client, StdioServerParameters

from broker import Station
from broker.doors.mcp.hosts import config
from broker.doors.mcp.quic_gateway import QuicGateway
from tests.doors.mcp.agents import Agent, over_stdio, request, waits
from tests.processes import PATIENCE, Child, until

HOUR = {"room": "lobby", "timeout_seconds": 3600}


class Host(Child):
    async def start(self):
        (command, args, env), pipe = self.arguments, asyncio.subprocess.PIPE
        self.process = await asyncio.create_subprocess_exec(
            command, *args, env=env, stdin=pipe, stdout=pipe
        )


@pytest.mark.long
async def test_five_from_one_configuration_are_five_participants(station, join, exits):
    entry = json.loads(config("cursor", "ada", station.url, "full"))["mcpServers"]["station"]
    command, args, env = entry["command"], entry["args"], entry["env"] | {"PATH": "/nowhere"}

    async def with_the_sdk(mode):
        client = Client(StdioServerParameters(command=command, args=args, env=env), mode=mode)
        agent = await exits.enter_async_context(Agent(client))
        sent = await agent("send_message", room="lobby", body='{"a":1}', idempotency_key="null")
        again = await agent("send_message", room="lobby", body="x", idempotency_key="null")
        assert (again["duplicate"], again["message"]["text"]) == (True, '{"a":1}')
        assert client.instructions.startswith(f"You are {sent['you']} ")
        return sent["you"]

    async def by_hand(end, code):
        """For what the SDK's client will not send, and does not show."""
        host = await exits.enter_async_context(Host(command, args, env))
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
        hello["clientInfo"] = {"name": "host", "version": "1"}
        host.tell(json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}))
        name = (await host.json())["result"]["instructions"].split()[2]
        host.tell(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}))
        host.tell("not JSON")
        host.tell(json.dumps(request(1, "send_message", room="lobby", body="\ud83d")))
        assert "'body' holds a lone surrogate" in (await host.json())["error"]["message"]
        host.tell(json.dumps(request(2, "mesh_open_room", name=name)))
        await host.json()
        host.tell(json.dumps(request(3, "wait_for_messages", room=name, timeout_seconds=3600)))
        endings.append((host.process, end, code))
        return name

    endings = []
    names = await asyncio.gather(
        *map(with_the_sdk, ["auto", "legacy", "auto"]),
        by_hand(lambda process: process.stdin.close(), 0),
        by_hand(lambda process: process.terminate(), 128 + signal.SIGTERM),
    )
    assert sorted(names) == ["ada", "ada-2", "ada-3", "ada-4", "ada-5"]
    agents = [each for each in await (await join(station)).agents() if each.name in names]
    assert len({each.id for each in agents if each.state != "gone"}) == 5

    await until(lambda: waits(station) == 2)
    for process, end, _ in endings:
        end(process)
    for process, _, code in endings:
        assert await asyncio.wait_for(process.wait(), PATIENCE) == code
    await until(lambda: waits(station) == 0)
    async with aclosing(QuicGateway(station.url, "ada")) as sixth:
        assert sixth.name == min(names[3:])


@pytest.mark.long
async def test_it_starts_without_a_station_and_works_once_one_is_up(home, join):
    async with Agent(over_stdio("--name", "ada")) as ada:
        error = await ada.refused("mesh_rooms")
        assert error["code"] == "unreachable"
        assert f"Run `STATION_HOME={home} " in error["message"]
        assert "station serve" in error["message"]
        assert (await ada.client.list_resources()).resources == []

        async with Station(home / "data", port=0) as station:
            await until(lambda: station.stats().connections == 1)  # Before any call.
            calls = [ada.start("wait_for_messages", **HOUR) for _ in range(200)]
            await until(lambda: waits(station) == 200)
            assert (await ada.refused("read_messages", room="lobby", after_seq=2**63))["message"]
            assert (await ada("mesh_agents"))["agents"][0]["state"] == "waiting"
            for call in calls:
                call.cancel()
            await until(lambda: waits(station) == 0)
            await (await join(station, "bob")).room("lobby").say("still unread")
            page = await ada("wait_for_messages", **HOUR)
            assert [message["text"] for message in page["messages"]] == ["still unread"]
