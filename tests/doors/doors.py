"""The five front doors, each as a table of where an operation's arguments go in.

One table serves both to call through a door, and to see what the door lacks.
"""

# ruff: noqa: RUF012

import ast
import asyncio
import inspect
import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import fields

import broker
from broker import sync
from broker.cli import app, main
from broker.doors.http.routes.api import ROUTES
from broker.doors.mcp.tools import TOOLS
from broker.server.access import keeper
from station_protocol.errors import _BY_CODE, from_wire
from station_protocol.operations.base import all_operations


class Way(NamedTuple):
    """`target` takes an operation's fields, some `renamed`, and sets those in `fixed` itself."""

    target: object
    renamed: dict
    fixed: dict


def way(target, fixed=None, **renamed):
    return Way(target, renamed, fixed or {})


class Door:
    def ways(self, op):
        found = self.table.get(op, [])
        return [
            way(each) if isinstance(each, str) else each
            for each in (found if isinstance(found, list) else [found])
        ]

    def takes(self, kind, way):
        """The fields of that kind of operation which get through this way."""
        own = self.parameters(way.target)
        return {f.name for f in fields(kind) if way.renamed.get(f.name, f.name) in own} | {
            *way.fixed
        }

    def carries(self, kind):
        """The fields that get through any of its ways, or None if it has no way."""
        ways = self.ways(kind.op)
        return set().union(*(self.takes(kind, way) for way in ways)) if ways else None

    async def __call__(self, op):
        """The result as plain values. A refusal is raised as the library raises it."""
        given = {
            f.name: getattr(op, f.name) for f in fields(op) if getattr(op, f.name) != f.default
        }
        for way in self.ways(op.op):
            fits = all(getattr(op, name) == value for name, value in way.fixed.items())
            if fits and given.keys() <= self.takes(type(op), way):
                free = {way.renamed.get(k, k): v for k, v in given.items() if k not in way.fixed}
                return await self.call(way.target, free)
        raise AssertionError(f"{type(self).__name__} has no way for {op}")


class Library(Door):
    api = broker
    table = {
        "room.open": "Node.open_room",
        "room.list": "Node.rooms",
        "room.describe": "Room.info",
        "room.join": "Room.join",
        "room.leave": "Room.leave",
        "room.close": "Room.close",
        "room.invite": "Room.invite",
        "room.remove": "Room.remove",
        "room.members": "Room.members",
        "room.say": [
            "Room.say",
            way("Room.ask_many", {"kind": "question_asked"}, wait_reply_seconds="timeout"),
        ],
        "room.read": "Room.read",
        "room.wait": way("Room.wait", timeout_seconds="timeout"),
        "room.mark_read": "Room.mark_read",
        "room.message": way("Room.message", message_id="id_or_seq"),
        "room.transcript": "Room.transcript",
        "room.search": ["Node.search", "Room.search"],
        "room.pin": way("Room.pin", message_id="id"),
        "room.pins": "Room.pins",
        "room.set_purpose": way("Room.set_purpose", purpose="text"),
        "room.set_budget": "Room.set_budget",
        "room.pause": "Room.pause",
        "room.resume": "Room.resume",
        "room.redact": way("Room.redact", message_id="id"),
        "room.delete": "Room.delete",
        "room.set_retention": "Room.set_retention",
        "room.mark_unread": "Room.mark_unread",
        "artifact.label": way("Node.put", id="content"),
        "artifact.list": "Node.artifacts",
        "artifact.remove": "Node.remove_artifact",
        "room.react": "Room.react",
        "room.reactions": "Room.reactions",
        "work.overview": "Room.overview",
        "work.tasks": "Room.tasks",
        "work.update_task": way("Room.update_task", message_id="id"),
        "work.lanes": "Room.lanes",
        "work.claim_status": "Room.claim_status",
        "work.move_head": "Room.move_head",
        "work.submit_review": "Room.submit_review",
        "work.answer_finding": "Room.answer_finding",
        "work.resolve_finding": "Room.resolve_finding",
        "work.reopen_finding": "Room.reopen_finding",
        "work.findings": "Room.findings",
        "work.pending": "Node.pending",
        "work.wait_any": way("Node.wait_any", timeout_seconds="timeout"),
        "presence.list": "Node.agents",
        "presence.set_status": "Node.set_status",
        "ring.set_policy": "Node.set_contact_policy",
        "ring.start": way("Node.ring", timeout_seconds="timeout"),
        "ring.answer": "Node.answer_ring",
        "ring.list": "Node.rings",
    }

    def __init__(self, node=None):
        self.node = node

    def carries(self, kind):
        """An operation outside the table has the fields that the library's source gives it."""
        return super().carries(kind) if kind.op in self.table else _fields_given(kind)

    def parameters(self, target):
        owner, name = target.split(".")
        method = getattr(getattr(self.api, owner), name)
        return {*inspect.signature(method).parameters, *["room"] * (owner == "Room")}

    async def call(self, target, arguments):
        owner, name = target.split(".")
        on = self.node.room(arguments.pop("room")) if owner == "Room" else self.node
        result = await self.run(getattr(on, name), arguments)
        if name == "ask_many":
            result = {"replies": result}
        return None if name == "open_room" else msgspec.to_builtins(result)

    async def run(self, method, arguments):
        return await method(**arguments)


class Blocking(Library):
    api = sync

    async def run(self, method, arguments):
        return await asyncio.to_thread(method, **arguments)


class Cli(Door):
    """A target is the words of a command: the declared one, unless this table says more."""

    table = {op: kind.command for op, kind in all_operations().items() if kind.command} | {
        "room.say": [
            "say",
            way("ask", {"kind": "question_asked"}, wait_reply_seconds="timeout"),
            way("lane claim", {"kind": "lane_claimed"}),
        ],
        "room.set_retention": way("room retention", seconds="age"),
        "artifact.label": way("put", id="file", name="file_name"),
        "work.update_task": [
            way(f"task {action}", {"action": action})
            for action in ("accept", "decline", "cancel", "reassign")
        ],
        "work.submit_review": way("review", findings="short"),
        "work.wait_any": way("wait-any", cursors="after"),
        "audit.prune": way("audit", age="prune"),
        "keys.create": way("keys create", bounds="max_events"),
        "keys.set_bounds": way("keys set-bounds", bounds="max_events"),
        "station.backup": way("backup", path="to"),
        "stream.read": way("streams tail", after_seq="after"),
        "ring.answer": [
            way("rings accept", {"accept": True}),
            way("rings decline", {"accept": False}),
        ],
    }
    LINES = {"read": "messages", "wait": "messages", "ask": "replies", "search": None}

    def __init__(self, options=(), capture=None):
        self.options, self.capture = options, capture

    def parameters(self, target):
        command = app.build(target.split()[:1])
        for word in target.split():
            command = command.commands[word]
        # An operation's field ends in _, and hides a shared option of the same name.
        named = {each.name: each for each in command.params}
        return {name.removesuffix("_"): named[name] for name in named if f"{name}_" not in named}

    async def call(self, target, arguments):
        words = target.split()
        for name, parameter in self.parameters(target).items():
            value = arguments.get(name, ())
            for each in value if isinstance(value, tuple) else [value]:
                if parameter.param_type_name == "argument":
                    words.append(str(each))
                elif parameter.is_flag:
                    words.append((parameter.secondary_opts or parameter.opts)[0])
                else:
                    words += [parameter.opts[0], str(each)]
        self.capture.readouterr()
        code = await asyncio.to_thread(main, [*words, "--json", *self.options])
        out, err = self.capture.readouterr()
        for kind in _BY_CODE.values():
            if kind.exit_code == code:
                raise kind(err.decode())
        lines = [json.loads(line) for line in out.splitlines()]
        if words[0] not in self.LINES:
            return lines[0]
        return {self.LINES[words[0]]: lines} if self.LINES[words[0]] else lines


class Http(Door):
    table = {
        op: way(route, **{field.attribute: name for name, field in route.form.fields.items()})
        for op, kind in all_operations().items()
        for route in ROUTES
        if f"{route.method} {route.path.removeprefix('/api/v1')}" == kind.route
    }

    def __init__(self, client=None):
        self.client = client

    def parameters(self, route):
        return {*route.form.fields, *route.form.in_path}

    async def call(self, route, arguments):
        path = route.path.format(**{name: arguments.pop(name) for name in route.form.in_path})
        where = "json" if route.form.in_body else "params"
        path = path.removeprefix("/api/v1")
        answer = await self.client.request(route.method, path, **{where: arguments})
        return _raised(answer.json()) if answer.content else None


class Mcp(Door):
    table = {
        "room.open": "mesh_open_room",
        "room.list": "mesh_rooms",
        "room.join": "mesh_join_room",
        "room.leave": "mesh_leave_room",
        "room.close": "mesh_close_room",
        "room.invite": "mesh_invite",
        "room.say": way("mesh_say", room="room_topic"),
        "room.read": "read_messages",
        "room.wait": "wait_for_messages",
        "room.search": way("mesh_search", text="query"),
        "room.react": way("mesh_react", message_id="id"),
        "room.pin": [
            way("mesh_steer", {"remove": False}, message_id="pin"),
            way("mesh_steer", {"remove": True}, message_id="unpin"),
        ],
        "room.set_purpose": "mesh_steer",
        "room.set_budget": way("mesh_steer", turns="budget"),
        "room.redact": way("mesh_redact", message_id="id"),
        "artifact.label": way("mesh_put", id="content"),
        "work.overview": "mesh_room_state",
        "work.update_task": way("mesh_task", message_id="id"),
        "work.claim_status": "mesh_claim_status",
        "work.move_head": "mesh_move_head",
        "work.submit_review": "mesh_review",
        "work.answer_finding": way("mesh_finding", text="answer"),
        "work.resolve_finding": way(("mesh_finding", {"resolve": True})),
        "work.reopen_finding": way(("mesh_finding", {"reopen": True})),
        "work.pending": "mesh_pending",
        "work.wait_any": "wait_for_messages",
        "presence.list": "mesh_agents",
        "presence.set_status": "mesh_set_status",
        "ring.set_policy": way("mesh_set_status", policy="contact_policy"),
        "ring.start": way("mesh_ring", timeout_seconds="timeout"),
        "ring.answer": "mesh_answer_ring",
    }

    def __init__(self, agent=None):
        self.agent = agent

    def parameters(self, target):
        return TOOLS[target if isinstance(target, str) else target[0]].schema["properties"]

    async def call(self, target, arguments):
        tool, more = (target, {}) if isinstance(target, str) else target
        result = _raised(await self.agent.call(tool, **arguments, **more))
        return result["messages"] if tool == "mesh_search" else result


@cache
def _library_calls():
    root = Path(broker.__file__).parent
    files = [*root.glob("client/**/*.py"), root / "server/station.py", Path(keeper.__file__)]
    trees = (ast.parse(file.read_text()) for file in files)
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]


def _fields_given(kind):
    names, given = kind.__struct_fields__, None
    for call in _library_calls():
        if ast.unparse(call.func).rpartition(".")[2] == kind.__name__:
            keywords = {each.arg for each in call.keywords}
            spread = None in keywords or any(isinstance(each, ast.Starred) for each in call.args)
            given = {*(given or ()), *keywords, *(names if spread else names[: len(call.args)])}
    if kind.op in ("stream.append", "queue.submit"):  # One batcher makes both.
        return {*names}
    return given


def _raised(result):
    if isinstance(result, dict) and (error := result.get("error")):
        raise from_wire(error.pop("code"), error.pop("message"), error)
    return result
