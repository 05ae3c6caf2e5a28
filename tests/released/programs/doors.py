"""`HOME`: prints what the library, HTTP, MCP and the command line offer, and how they answer.

Ids, times and explanations are masked, so two runs print the same.
"""

import asyncio
import inspect
import json
import os
import re
import shlex
import sys
import tempfile
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from urllib.parse import urlsplit

import httpx

import broker
import broker.sync

COMMANDS = """demo, serve, ui, mcp, doctor, pub, sub, request, reply, open, rooms, room info,
    room join, room leave, room close, room members, room transcript, room invite, room remove, say,
    ask, read, wait, tail, react, pending, wait-any, agents, status, ring, rings list, rings accept,
    rings decline, rings policy, lanes, lane claim, lane release, claim-status, head, review,
    findings, finding answer, finding resolve, put, get, url, keys create, keys list, keys revoke,
    names list, names release, certs show, certs new, certs rotate, certs promote, stats, backup,
    migrate, bench"""

SESSION = """open cli --purpose 'ship it' --name ada
    room join cli --name bob
    say cli '@bob which port?' --kind question_asked --idempotency-key once --name ada
    pending --name bob
    say cli blind --require-read --name bob
    read cli --peek --limit 2 --name bob
    wait cli --name bob
    say cli 8080 --kind answer_given --reply-to 3 --after-seq 3 --name bob
    react cli 4 👍 --name ada
    lane claim cli src --ttl 5m --name ada
    lane claim cli src/api --name bob
    lanes cli --name bob
    head cli 9fceb02 --name ada
    review cli request_changes -f 'a.py:12: major: leaks' --name bob
    finding answer cli 8.1 fixed --name ada
    findings cli --name ada
    room members cli --name ada
    room info cli --name ada
    read nowhere --name ada
    pub greet.ada hello --count 2
    request nobody.home hello
    keys create ci --trusted
    keys revoke ci
    keys list
    names list"""

_VARYING = re.compile(r"qsk_[\w-]+|[0-9a-f]{32,}|\b\d{13}\b|(?<=127\.0\.0\.1:)\d+")
_EXPLANATIONS = {"message", "reason", "hint", "warning", "version"}


def masked(value, key=None):
    if isinstance(value, dict):
        return {name: masked(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [masked(each) for each in value]
    if isinstance(value, str):
        return "…" if key in _EXPLANATIONS else _VARYING.sub("…", value)
    return "…" if isinstance(value, int) and value > 10**12 else value


def library():
    def arguments(function):
        found = {}
        for place, each in enumerate(inspect.signature(function).parameters.values()):
            found[each.name] = {}
            if each.kind is not each.KEYWORD_ONLY:
                found[each.name]["place"] = place
            if each.default is not each.empty:
                found[each.name]["default"] = repr(each.default)
        return found

    def offer(thing):
        if inspect.isfunction(thing):
            return arguments(thing)
        if not inspect.isclass(thing):
            return {}
        members = {name: offer(getattr(thing, name)) for name in dir(thing) if name[0] != "_"}
        if issubclass(thing, Exception):
            members |= {"code": thing.code, "is a": {base.__name__: {} for base in thing.__mro__}}
        return members | ({"()": arguments(thing)} if thing is broker.Station else {})

    return {
        module.__name__: {name: offer(getattr(module, name)) for name in module.__all__}
        for module in (broker, broker.sync)
    }


def command(*words):
    os.environ["TYPER_USE_RICH"] = "0"  # Plain help, which Typer decides on as it is imported.
    from broker.cli import main as station_command

    with tempfile.TemporaryFile("w+", encoding="utf-8") as out:
        with redirect_stdout(out):
            code = station_command(words)
        out.seek(0)
        return code, out.read()


def command_line():
    flags, answers = {}, {}
    for name in COMMANDS.split(","):
        code, text = command(*name.split(), "--help")
        assert code == 0, name
        listed = re.findall(r"^ {2}(-[\w-]+)(?:, (-[\w-]+))?", text, re.MULTILINE)
        flags[name.strip()] = {flag: {} for pair in listed for flag in pair if flag}
        assert "--help" in flags[name.strip()], text
    for line in SESSION.splitlines():
        code, text = command(*shlex.split(line), "--json")
        answers[line.strip()] = {"code": code, "lines": list(map(json.loads, text.splitlines()))}
    stats = {field: {} for field in json.loads(command("stats", "--json")[1])}
    return {"flags": flags, "commands": masked(answers), "stats": stats}


def named(who):
    return {"Station-Name": who} if who else {}


class Web:
    def __init__(self, client):
        self.client = client
        self.route_calls, self.tool_calls = defaultdict(list), defaultdict(list)

    async def route(self, who, route, /, body=None, query=None, **places):
        method, path = route.split()
        response = await self.client.request(
            method,
            "/api/v1" + path.format(room="web", **places),
            headers=named(who),
            params=query,
            **{"content" if isinstance(body, bytes) else "json": body},
        )
        kind = response.headers.get("Content-Type", "").partition(";")[0]
        answer = response.json() if kind == "application/json" else None
        self.route_calls[route].append([response.status_code, kind, masked(answer)])
        return answer

    async def mcp(self, who, method, **params):
        headers = named(who) | {"Accept": "application/json, text/event-stream"}
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        text = (await self.client.post("/mcp?results=full", json=request, headers=headers)).text
        return json.loads(text[text.index("{") :])["result"]

    async def tool(self, who, tool, /, **arguments):
        result = await self.mcp(who, "tools/call", name=tool, arguments=arguments)
        answer = result["structuredContent"]
        assert json.loads(result["content"][0]["text"]) == answer
        self.tool_calls[tool].append([result.get("isError", False), masked(answer)])
        return answer

    async def offers(self):
        paths = (await self.client.get("/api/v1/openapi.json")).json()["paths"]
        tools = (await self.mcp("eve", "tools/list"))["tools"]
        metrics = re.findall(r"# TYPE (\w+) (\w+)", (await self.client.get("/metrics")).text)
        return {
            "health": (await self.client.get("/healthz")).json(),
            "metrics": dict(metrics),
            "routes": {
                f"{method.upper()} {path.removeprefix('/api/v1')}": {
                    each["name"]: each["in"] for each in operation.get("parameters", ())
                }
                for path, methods in paths.items()
                if path.startswith("/api/v1")
                for method, operation in methods.items()
            },
            "tools": {tool["name"]: tool_arguments(tool["inputSchema"]) for tool in tools},
        }


def tool_arguments(schema):
    optional = schema["properties"].keys() - set(schema.get("required", ()))
    types = {name: each.get("type") for name, each in schema["properties"].items()}
    return {"types": types, "optional": {name: {} for name in optional}}


async def routes(call):
    room, say = "/rooms/{room}", "POST /rooms/{room}/messages"
    message = room + "/messages/{message_id}"
    await call("eve", "POST /rooms", {"name": "web", "purpose": "ship it", "private": True})
    await call("max", "GET /me")
    await call("max", f"GET {room}")
    await call("eve", f"POST {room}/invitations", {"who": "max"})
    await call("max", f"POST {room}/join")
    ref = (await call("eve", "POST /artifacts", b"the log"))["id"]
    await call("max", "GET /artifacts/{id}", id=ref)
    sent = await call("eve", say, {"body": "@max test", "kind": "task_handed_over", "refs": [ref]})
    await call("max", "GET /pending")
    await call("max", "POST /wait", {"timeout_seconds": 1})
    await call("max", say, {"body": "blind", "require_read": True})
    await call("max", say, {"bdy": "misspelt"})
    await call("max", f"GET {room}/messages", query={"after_seq": 1, "limit": 5, "wait": 1})
    report = {"body": "9/9", "kind": "result_reported", "reply_to": sent["message"]["message_id"]}
    result = {"message_id": (await call("max", say, report))["message"]["message_id"]}
    await call("max", say, {"body": "mine", "kind": "lane_claimed", "lane": "src", "ttl": 300})
    await call("eve", f"POST {message}/reactions", {"emoji": "👍"}, **result)
    await call("eve", f"PUT {room}/read-position", {"seq": 4})
    await call("eve", f"PUT {room}/head", {"commit": "9fceb02"})
    review = {"verdict": "comment", "findings": [{"text": "leaks", "file": "a.py", "line": 3}]}
    finding = (await call("eve", f"POST {room}/reviews", review))["findings"][0]["id"]
    await call("max", f"POST {room}/findings/{{id}}/answers", {"text": "fixed"}, id=finding)
    await call("eve", f"POST {room}/findings/{{id}}/resolve", id=finding)
    for part in ("", "/members", "/transcript", "/reactions", "/overview", "/lanes", "/findings"):
        await call("eve", f"GET {room}{part}")
    for path in (message, f"{message}/claim-status", "/rooms", "/stats"):
        await call("eve", f"GET {path}", **result)
    await call("max", "PUT /me/status", {"text": "testing"})
    await call("max", "PUT /me/contact-policy", {"policy": "allowlist", "allow": ["eve"]})
    ring = (await call("eve", "POST /rings", {"who": "local", "purpose": "pair"}))["id"]
    await call("eve", "GET /rings")
    await call(None, "POST /rings/{id}/answer", {"accept": True}, id=ring)
    await call("eve", "POST /rings/seen-outcomes", {"ids": [ring]})
    await call("eve", f"DELETE {room}/members/{{who}}", who="max")
    await call("eve", f"POST {room}/close")
    await call("eve", f"GET {room}/events", query={"after_seq": 0})
    await call("eve", f"POST {room}/leave")


async def tools(call):
    await call("ivy", "mesh_open_room", name="mcp", purpose="ship it", private=True)
    await call("joe", "mesh_set_status", text="testing", contact_policy="open")
    await call("ivy", "mesh_invite", room="mcp", who="joe")
    await call("joe", "mesh_join_room", room="mcp")
    ref = (await call("ivy", "mesh_put", content="the log"))["id"]
    await call("joe", "mesh_get", id=ref)
    task = {"text": "@joe test", "kind": "task_handed_over", "refs": [ref]}
    sent = (await call("ivy", "mesh_say", room_topic="mcp", **task))["message"]
    await call("joe", "mesh_pending")
    await call("joe", "send_message", room="mcp", body="blind", require_read=True)
    await call("joe", "wait_for_messages")
    await call("joe", "wait_for_messages", room="mcp", timeout_seconds=1)
    await call("joe", "send_message", room="mcp", body="on it", idempotency_key="k", after_seq=3)
    report = {"text": "9/9", "kind": "result_reported", "in_reply_to": sent["message_id"]}
    sent = (await call("joe", "mesh_say", room_topic="mcp", **report))["message"]
    await call("ivy", "mesh_claim_status", room="mcp", message_id=sent["message_id"])
    await call("ivy", "mesh_move_head", room="mcp", commit="9fceb02")
    await call("ivy", "mesh_review", room="mcp", verdict="comment", findings=[{"text": "leaks"}])
    await call("joe", "mesh_finding", room="mcp", id="7.1", answer="fixed")
    await call("ivy", "read_messages", room="mcp", after_seq=2, limit=4)
    await call("ivy", "mesh_room_state", room="mcp")
    await call("ivy", "mesh_rooms")
    ring = await call("ivy", "mesh_ring", who="local", purpose="pair")
    await call(None, "mesh_answer_ring", id=ring["id"], accept=True)
    await call("joe", "mesh_leave_room", room="mcp")
    await call("ivy", "mesh_close_room", room="mcp")


async def main(home):
    os.environ["STATION_HOME"] = home
    async with (
        broker.Station(Path(home, "data"), port=0, http="127.0.0.1:0") as station,
        broker.connect(),  # So that `local` can be rung.
        httpx.AsyncClient(
            base_url=station.http_url,
            headers={"Authorization": f"Bearer {urlsplit(station.url).username}"},
            timeout=60,
            trust_env=False,
            verify=False,
        ) as client,
    ):
        web = Web(client)
        # First, because who is present depends on time once others have come and gone.
        await web.route("eve", "GET /agents")
        await web.route("eve", "GET /station")
        await web.tool("eve", "mesh_agents")
        await routes(web.route)
        await tools(web.tool)
        found = await web.offers() | await asyncio.to_thread(command_line)
    calls = {"route calls": web.route_calls, "tool calls": web.tool_calls}
    print(json.dumps(found | calls | {"library": library()}))


asyncio.run(main(sys.argv[1]))
