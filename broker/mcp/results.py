"""Results and errors, in the shape and size in which an agent gets them."""

import re
from typing import Any

import msgspec

from station_protocol.errors import StationError

Fields = dict[str, Any]

RESULT_BYTES = 32_000
"""Hosts cut a result at some 10,000 to 25,000 tokens."""
PAGE_BYTES = RESULT_BYTES - 1000
"""What is left of a result for its entries."""

# The station's messages point to the library's calls.
_TOOL_OF_CALL = {
    "agents": "mesh_agents",
    "findings": "mesh_room_state",
    "lanes": "mesh_room_state",
    "members": "mesh_room_state",
    "open_room": "mesh_open_room",
    "pending": "mesh_pending",
    "put": "mesh_put",
    "rings": "mesh_pending",
    "rooms": "mesh_rooms",
}
_CALL = re.compile(rf"\b({'|'.join(_TOOL_OF_CALL)})\(\)")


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


def in_tool_terms(message: str) -> str:
    return _CALL.sub(lambda call: _TOOL_OF_CALL[call[1]], message)


def failure(error: StationError) -> Fields:
    return {"error": {"code": error.code, "message": in_tool_terms(error.message), **error.details}}
