import asyncio
import json
import logging
from itertools import cycle
from urllib.parse import urlsplit

import pytest

from broker import Station
from tests.doors.mcp.agents import ACCEPT, Agent, headers, http_client, over_http, request, waits
from tests.processes import until
from tests.servers import Nats

WAIT = {"room": "lobby", "timeout_seconds": 3600}
MODERN = "2026-07-28"


def in_revision(revision, call):
    """The headers and body of a tool call."""
    fields = {**ACCEPT, "Content-Type": "application/json", "MCP-Protocol-Version": revision}
    if revision == MODERN:
        fields |= {"Mcp-Method": "tools/call", "Mcp-Name": call["params"]["name"]}
        call["params"]["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": revision,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
    return fields, json.dumps(call)


async def post(http, station, revision, call, **more):
    fields, body = in_revision(revision, call)
    answer = await http.post(
        f"{station.http_url}/mcp?results=full", content=body, headers=fields | more
    )
    return json.loads(answer.text.rpartition("\ndata: ")[2])


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-11-25", MODERN])
async def test_a_lone_surrogate_is_refused_by_name_and_uses_nothing_up(station, revision):
    send = {"room": "lobby", "idempotency_key": "k"}
    async with http_client(station.url, "ada") as http:
        bad = await post(http, station, revision, request(7, "send_message", **send, body="\ud83d"))
        good = await post(http, station, revision, request(8, "send_message", **send, body="😀"))
    assert bad["id"] == 7
    assert "'body' holds a lone surrogate" in bad["error"]["message"]
    sent = json.loads(good["result"]["content"][0]["text"])
    assert (sent["message"]["seq"], sent["message"]["text"], sent["duplicate"]) == (1, "😀", False)


@pytest.mark.long
async def test_two_hundred_clients_vanish_from_their_waits(station, join):
    address, writers = urlsplit(station.http_url), []
    for number, revision in zip(range(200), cycle(["2025-11-25", MODERN])):
        fields, body = in_revision(revision, request(number, "wait_for_messages", **WAIT))
        fields |= headers(station.url, "ada") | {
            "Host": address.netloc,
            "Content-Length": len(body),
        }
        _, writer = await asyncio.open_connection(address.hostname, address.port)
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        writer.write(f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode())
        writers.append(writer)
    await until(lambda: waits(station) == 200)
    for writer in writers:
        writer.transport.abort()
    await until(lambda: waits(station) == 0)
    room = (await join(station, "bob")).room("lobby")
    await room.say("too late")
    assert {member.name: member.read_seq for member in await room.members()}["ada"] == 0


async def test_a_cancellation_ends_only_the_call_that_it_names(station):
    url, revision = f"{station.http_url}/mcp?results=full", "2025-11-25"
    async with http_client(station.url, "ada") as ada, http_client(station.url, "eve") as eve:

        def wait(session):
            call = request(1, "wait_for_messages", **WAIT)
            named = {"Mcp-Session-Id": session}
            return asyncio.create_task(post(ada, station, revision, call, **named))

        async def cancel(http, session):
            note = {"jsonrpc": "2.0", "method": "notifications/cancelled"}
            note["params"] = {"requestId": 1}
            await http.post(url, json=note, headers=ACCEPT | {"Mcp-Session-Id": session})

        first, second = wait("first"), wait("second")
        await until(lambda: waits(station) == 2)
        await cancel(eve, "second")
        await cancel(ada, "first")
        assert "cancelled" in str(await first)
        await cancel(ada, "overtaken")
        assert "cancelled" in str(await wait("overtaken"))
        assert (second.done(), waits(station)) == (False, 1)
        second.cancel()


async def test_any_station_of_a_mesh_answers_any_request(tmp_path, exits, postgres):
    shared = {"store": postgres.new_database(), "backplane": exits.enter_context(Nats()).url}
    a, b = [
        await exits.enter_async_context(Station(tmp_path / n, port=0, http="127.0.0.1:0", **shared))
        for n in "ab"
    ]

    async def balance(request):
        station = b if request.content and b"tools/call" in request.content else a
        request.url = request.url.copy_with(port=urlsplit(station.http_url).port)
        request.headers["Host"] = urlsplit(station.http_url).netloc

    url = await a.create_key("team")
    opening = over_http(a.http_url, url, "ada", "legacy", event_hooks={"request": [balance]})
    async with Agent(opening) as ada:
        waiting = ada.start("wait_for_messages", **WAIT)
        await until(lambda: waits(b) == 1)
        waiting.cancel()
        await until(lambda: waits(b) == 0)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_stopping_answers_the_waits_and_leaves_nothing_behind(tmp_path, mode, monkeypatch):
    root, tasks = logging.getLogger(), asyncio.all_tasks()
    level = root.level
    monkeypatch.setattr(root, "handlers", [])  # Or basicConfig would do nothing.
    async with (
        Station(tmp_path / "data", port=0, http="127.0.0.1:0") as station,
        Agent(over_http(station.http_url, station.url, "ada", mode)) as ada,
    ):
        waiting = ada.start("wait_for_messages", **WAIT)
        await until(lambda: waits(station) == 1)
        await station.close()
        assert (await waiting)["error"]["code"] == "unavailable"
    assert (root.handlers, root.level) == ([], level)
    await until(lambda: asyncio.all_tasks() == tasks, timeout=5)


async def test_stopping_one_station_leaves_the_streams_of_another_open(tmp_path):
    async with (
        Station(tmp_path / "a", port=0, http="127.0.0.1:0") as staying,
        Station(tmp_path / "b", port=0, http="127.0.0.1:0") as leaving,
        Agent(over_http(leaving.http_url, leaving.url, "bob", "legacy")),
        Agent(over_http(staying.http_url, staying.url, "ada", "legacy")) as ada,
    ):
        waiting = ada.start("wait_for_messages", **WAIT)
        await until(lambda: waits(staying) == 1)
        await leaving.close()
        await staying.close()
        assert (await waiting)["error"]["code"] == "unavailable"
