"""Results and errors, in the shape and size in which an agent gets them."""

from typing import Any

import msgspec

from station_protocol.cures import reworded
from station_protocol.errors import StationError

Fields = dict[str, Any]

RESULT_BYTES = 32_000
"""Hosts cut a result at some 10,000 to 25,000 tokens."""
PAGE_BYTES = RESULT_BYTES - 1000
"""What is left of a result for its entries."""

TOOL_OF = {
    "artifact.put": "mesh_put",
    "presence.list": "mesh_agents",
    "ring.list": "mesh_pending",
    "room.invite": "mesh_invite",
    "room.join": "mesh_join_room",
    "room.members": "mesh_room_state",
    "room.say": "mesh_say",
    "work.findings": "mesh_room_state",
    "work.lanes": "mesh_room_state",
}
"""For the cure of a refusal."""


def fields(value: object) -> Fields:
    plain: Fields = msgspec.to_builtins(value)
    return plain


def size(value: object) -> int:
    return len(msgspec.json.encode(value))


def fitted(value: object) -> Fields:
    """Shortens the longest lists until the result fits, and counts the rest in `left_out`."""
    result = fields(value)
    left_out = result.pop("left_out", {})
    lists = {name: items for name, items in result.items() if isinstance(items, list)}
    sizes = {name: size(items) for name, items in lists.items()}
    excess = size(result) - PAGE_BYTES
    while excess > 0 and (longer := [name for name in lists if len(lists[name]) > 1]):
        name = max(longer, key=sizes.__getitem__)
        freed = size(lists[name].pop()) + 1
        sizes[name] -= freed
        excess -= freed
        left_out[name] = left_out.get(name, 0) + 1
    return result | ({"left_out": left_out} if left_out else {})


def failure(error: StationError) -> Fields:
    return as_fields(reworded(error, TOOL_OF, {}))


def as_fields(error: StationError) -> Fields:
    return {"error": {"code": error.code, "message": error.message, **error.details}}
