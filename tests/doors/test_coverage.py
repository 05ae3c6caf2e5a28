"""No operation on rooms, and none of its options, is missing from a door without a reason."""

import pytest
from msgspec.structs import fields

from broker.doors.http.context import ROUTE_OF
from broker.doors.mcp.results import TOOL_OF
from broker.doors.mcp.tools import TOOLS
from station_protocol.cures import LIBRARY
from station_protocol.operations.base import OPERATIONS
from station_protocol.operations.rooms import RoomsOperation
from tests.doors.doors import Blocking, Cli, Http, Library, Mcp

LIB = "Library Blocking"
CLIENTS = f"{LIB} Cli Mcp"
ALL = f"{CLIENTS} Http"

REASONS = [
    # What is missing, from which doors, and why.
    ("ring.hear", ALL, "a connection does it for its node"),
    ("ring.mark_outcomes work.wait_any.mark", CLIENTS, "a wait does it once it has shown them"),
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
]


@pytest.mark.parametrize("door", [Library, Blocking, Cli, Http, Mcp])
def test_a_door_lacks_only_what_it_has_a_reason_to(door):
    missing = set()
    for name, kind in OPERATIONS.items():
        if not issubclass(kind, RoomsOperation):
            continue
        taken = [door().takes(kind, way) for way in door().ways(name)]
        # A client fills `id_field` itself.
        lacking = {field.name for field in fields(kind)}.difference({kind.id_field}, *taken)
        missing |= {f"{name}.{field}" for field in lacking} if taken else {name}
    excused = {
        each
        for what, doors, _ in REASONS
        if door.__name__ in doors.split()
        for each in what.split()
    }
    assert missing == excused


def test_every_door_has_a_name_for_each_cure():
    assert LIBRARY.keys() == TOOL_OF.keys() <= ROUTE_OF.keys() & {*Cli.table, "artifact.put"}
    assert set(TOOL_OF.values()) <= TOOLS.keys()
