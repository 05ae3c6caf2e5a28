"""Calls to a station of release 0.1, which passes over any argument that it does not know."""

from typing import Any

from msgspec.structs import fields, replace

from broker.client.connection.connection import Connection
from station_protocol.arguments import entry_ref, lane_path
from station_protocol.errors import InvalidRequest, NotFound
from station_protocol.operations import messages, rooms, work
from station_protocol.operations.base import Operation
from station_protocol.operations.rooms import OnEntry

_NEWER: dict[type[Any], tuple[str, ...]] = {
    messages.Say: ("to", "count", "renew"),
    messages.Wait: ("mentions_only",),
    work.WaitAny: ("mentions_only",),
    rooms.ListRooms: ("all",),
    work.MoveHead: ("lane",),
    work.SubmitReview: ("commit", "result"),
}
"""The arguments that it would be wrong to pass over."""


async def adapted(op: Any, connection: Connection) -> Operation[Any]:
    """The same call as that station understands it, or a refusal."""
    for field in fields(op):
        if field.name in _NEWER.get(type(op), ()) and getattr(op, field.name) != field.default:
            raise InvalidRequest(f"this station is too old to take {field.name}; upgrade it")
    changes: dict[str, object] = {}
    if isinstance(op, OnEntry):
        changes = {"message_id": await _id_of(op.room, op.message_id, connection)}
    elif isinstance(op, messages.Say) and op.in_reply_to is not None:
        changes = {"in_reply_to": await _id_of(op.room, op.in_reply_to, connection)}
    elif isinstance(op, messages.Say) and op.kind == "lane_released" and op.lane is not None:
        path, held = lane_path(op.lane), await connection.call(work.ListLanes(op.room))
        claim = next((lane.message_id for lane in held if lane.lane == path), None)
        if claim is None:
            raise NotFound(f"nobody holds {path!r} in {op.room}")
        changes = {"in_reply_to": claim, "lane": None, "text": op.text or f"Released {path}."}
    understood: Operation[Any] = replace(op, **changes)
    return understood


async def _id_of(room: str, given: str | int, connection: Connection) -> str:
    ref = entry_ref(given, "a message")
    if isinstance(ref, str):
        return ref
    page = await connection.call(messages.Read(room, ref - 1, limit=1, mark=False))
    if not page.messages or page.messages[0].seq != ref:
        raise NotFound(f"{room} has no entry #{ref}; it has #{page.first_seq} to #{page.last_seq}")
    return page.messages[0].message_id
