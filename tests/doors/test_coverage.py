"""No operation, and none of its options, is missing from a door without a reason."""

import fnmatch
import runpy
from inspect import getmembers, iscoroutinefunction, isfunction
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

import broker
from broker import sync
from broker.doors.http.context import ROUTE_OF
from broker.doors.mcp.call import TOOL_OF
from broker.doors.mcp.tools import TOOLS
from station_protocol.hints import LIBRARY
from station_protocol.operations.base import all_operations
from tests.doors.doors import Blocking, Cli, Http, Library, Mcp

LIB = "Library Blocking"
CLIENTS = f"{LIB} Cli Mcp"
ALL = f"{CLIENTS} Http"

REASONS = [
    # What is missing (`*` stands for anything), from which doors, and why.
    ("ring.hear", "Cli Mcp Http", "a connection does it for its node"),
    ("work.wait_any.mark", CLIENTS, "a wait does it once it has shown them"),
    ("ring.mark_outcomes", "Cli Mcp", "likewise"),
    ("room.say.file_names", CLIENTS, "a program names a file as it puts it, just before it sends"),
    (
        "room.search.offset work.update_task.expect",
        CLIENTS,
        "they are for a screen that stays open",
    ),
    ("room.mark_read.after_seq", LIB, "a read does it for the page that it showed"),
    ("room.say.sent_at", CLIENTS, "the client stamps it"),
    ("room.say.epoch", CLIENTS, "a client knows the epoch of what it has read"),
    ("room.wait.before_seq", CLIENTS, "a wait looks forward, and refuses it"),
    ("room.read.max_bytes room.wait.max_bytes", CLIENTS, "the door knows what its reader can take"),
    ("room.transcript.max_bytes", f"{LIB} Cli", "likewise"),
    ("presence.list.limit", CLIENTS, "the default is the most"),
    ("work.pending.limit", f"{LIB} Mcp", "left_out counts the rest"),
    ("work.findings.resolved", LIB, "a program filters by status"),
    ("work.wait_any.cursors", f"{LIB} Mcp", "these readers move their positions"),
    ("room.reactions", "Cli Mcp", "they show as entries of the log"),
    (
        "room.describe room.members work.lanes work.tasks room.pins",
        "Mcp",
        "mesh_room_state shows it",
    ),
    ("work.findings", "Mcp", "mesh_room_state lists them, and mesh_finding shows one"),
    ("ring.list", "Mcp", "mesh_pending shows them"),
    ("room.transcript", "Mcp", "it is a resource"),
    ("room.message", "Mcp", "read_messages with a limit of 1 shows it"),
    ("room.pause room.resume", "Mcp", "they are for people, and no person comes in by MCP"),
    (
        "room.delete room.set_retention room.list.all artifact.list artifact.remove",
        "Mcp",
        "looking after the data is left to people and programs",
    ),
    (
        "artifact.label.ttl room.mark_unread room.search.limit",
        "Mcp",
        "it is not worth every agent's tokens",
    ),
    ("room.mark_shown work.wait_until_wanted", CLIENTS, "`station run` and `station hook` do it"),
    ("room.wait.skip_joins work.wait_any.skip_joins", CLIENTS, "brief results choose it"),
    ("room.mark_read.unconfirmed", LIB, "these readers cannot abandon a wait unnoticed"),
    ("work.pending.mentions_only", CLIENTS, "it only saves the station work, for MCP's notices"),
    ("artifact.list.limit", f"{LIB} Cli", "the default is the most"),
    ("artifact.list.after", "Cli", "the command lists them all"),
    ("room.remove", "Mcp", "putting someone out is left to people and programs"),
    ("room.say.renew", "Mcp", "each server has a name of its own"),
    ("room.wait.limit", "Mcp", "a page is cut to what the host takes"),
    (
        "room.mark_read room.read.mark room.wait.mark room.read.epoch room.wait.epoch",
        "Mcp",
        "the server keeps the cursor safe, and each argument costs every agent tokens",
    ),
    ("stream.* streams.* presence.watch", "Mcp", "its tools are for agents in rooms"),
    ("keys.* names.* audit.* sign_in.* station.* uplinks.*", "Mcp", "no agent runs a station"),
    (
        "keys.* names.* audit.* sign_in.* station.backup station.verify",
        "Http",
        "only the owner's commands reach the keys and the disk",
    ),
    ("connections.* topics.* mesh.*", f"{LIB} Mcp", "they are for a person at the console"),
    ("topics.watch.after", "Cli", "the command follows the pages itself"),
    ("stream.begin stream.keep_alive", "Cli Http", "only the library keeps a lease alive"),
    ("stream.keep_alive.*", LIB, "likewise"),
    ("stream.take.worker stream.take.label stream.take.free", f"{LIB} Cli", "likewise"),
    ("queue.results", "Http", "queue.job waits for one"),
    ("queue.results.* queue.job.version queue.job.wait", "Cli", "the command does the waiting"),
    ("queue.submit.*", "Cli Http", "it takes one batch, field by field"),
    ("queue.jobs.after queue.schedule.headers", "Cli", "they are for programs"),
    ("queue.* queues.*", "Mcp", "its tools are for agents in rooms"),
    ("run.become_runner run.start run.end", CLIENTS, "`station run` reports its own runs"),
    ("run.list work.digest", "Mcp", "they are for the person who looks after the agents"),
    ("uplink.*", ALL, "only a station asks these, of the one above"),
    ("station.*", LIB, "a program that embeds the station has these as attributes and methods"),
    ("sign_in.create audit.prune audit.read.since", LIB, "they are for a person at a terminal"),
    ("audit.read.before stream.read.limit stream.read.wait", f"{LIB} Cli", "the reader pages"),
    ("stream.dead_letters.after_seq stream.latest.after_topic", "Cli", "likewise"),
    ("stream.read.exact", f"{LIB} Cli", "it is for an uplink, which copies a stream"),
    ("stream.read.epoch", "Cli", "the command keeps no cursor between runs"),
    ("presence.watch.*", "Cli Http", "the door follows the pages itself"),
    (
        "stream.take.ahead stream.take.group_id stream.take.lease stream.take.wait",
        f"{LIB} Cli",
        "a consumer does the taking",
    ),
    ("stream.take.limit stream.settle.*", "Cli", "likewise, and the settling"),
    (
        "stream.append.writer stream.append.number",
        "Cli Http",
        "they tell the repeat of a call after a lost link",
    ),
    ("stream.settle.writer stream.settle.number", "Http", "likewise"),
    ("stream.append.batches", "Cli Http", "it takes one batch, field by field"),
    ("stream.settle.verdicts", "Http", "it takes one verdict, field by field"),
]


@pytest.mark.parametrize("door", [Library, Blocking, Cli, Http, Mcp])
def test_a_door_lacks_only_what_it_has_a_reason_to(door):
    missing = set()
    for name, kind in all_operations().items():
        if (carried := door().carries(kind)) is None:
            missing.add(name)
        else:  # A client fills `id_field` itself.
            missing |= {
                f"{name}.{each}" for each in {*kind.__struct_fields__} - {kind.id_field, *carried}
            }
    excuses = [
        each
        for what, doors, _ in REASONS
        if door.__name__ in doors.split()
        for each in what.split()
    ]
    unexcused = missing.difference(*(fnmatch.filter(missing, each) for each in excuses))
    assert not unexcused, f"add these, or a reason: {' '.join(sorted(unexcused))}"
    needless = [each for each in excuses if not fnmatch.filter(missing, each)]
    assert not needless, f"the door has these now: {' '.join(needless)}"


async def test_each_operation_has_a_rule(station):
    assert station._backend.table.rules.keys() == set(all_operations().values())


@pytest.mark.parametrize("name", sorted({*sync.__all__} & {*broker.__all__} - {"connect"}))
def test_a_blocking_class_has_each_call_and_none_that_must_be_awaited(name):
    awaited, blocking = getattr(broker, name), getattr(sync, name)
    calls = {call for call, _ in getmembers(awaited, isfunction) if not call.startswith("_")}
    assert {call for call in calls - {"aclose"} if not hasattr(blocking, call)} == set()
    assert all(call.startswith("_") for call, _ in getmembers(blocking, iscoroutinefunction))
    for call, member in getattr(blocking, "followed", {}).items():
        result = get_type_hints(getattr(member, "fget", member))["return"]
        for kind in {result, *get_args(result)} - {broker.Event}:  # Nobody replies to a reply.
            assert not getmembers(kind, iscoroutinefunction), f"{name}.{call} needs `wrapping`"


def test_the_types_of_the_blocking_calls_are_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "twins.py"))
    assert script["STUB"].read_text() == script["stub"](), "run `make reference`"


def test_every_door_has_a_name_for_each_cure():
    assert LIBRARY.keys() == TOOL_OF.keys() <= ROUTE_OF.keys() & {*Cli.table, "artifact.put"}
    assert set(TOOL_OF.values()) <= TOOLS.keys()
