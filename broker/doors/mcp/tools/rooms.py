"""Finding rooms and peers, coming and going, and rings."""

from broker.doors.mcp import brief
from broker.doors.mcp.call import Call, Fields, Result, fields, fitted
from broker.doors.mcp.tools.base import tool
from station_protocol.arguments import room_topic
from station_protocol.errors import InvalidRequest
from station_protocol.operations import presence, rooms, work

_LISTED = ("topic", "name", "purpose", "private", "closed", "joined", "invited")
_COUNTS = ("member_count", "unread", "read_seq", "last_seq")


@tool("mesh_rooms", read_only=True)
async def list_rooms(call: Call) -> Result:
    """List your rooms, invitations and the public rooms."""
    found = await call.perform(rooms.ListRooms())
    # A long list loses its end, so the agent's own rooms come first.
    found.sort(key=lambda room: (room.closed, not (room.joined or room.invited)))
    if call.is_brief:
        return call.result(found)
    listed = [{name: getattr(room, name) for name in _LISTED + _COUNTS} for room in found]
    return fitted({"rooms": listed})


@tool("mesh_open_room")
async def open_room(
    call: Call, name: str | None = None, purpose: str = "", private: bool = False
) -> Result:
    """Create a room, or join the one of that name. A private one needs invitations."""
    opened = await call.perform(rooms.OpenRoom(name, purpose, private))
    return await _welcome(call, opened)


@tool("mesh_join_room")
async def join_room(call: Call, room: str) -> Result:
    """Join a room."""
    return await _welcome(call, await call.perform(rooms.Join(room)))


@tool("mesh_leave_room")
async def leave_room(call: Call, room: str) -> Result:
    """Leave a room, giving back your lanes and tasks."""
    await call.perform(rooms.Leave(room))
    return call.receipt("left", left=room_topic(room))


@tool("mesh_invite")
async def invite(call: Call, room: str, who: str) -> Result:
    """Let someone join a private room."""
    await call.perform(rooms.Invite(room, who))
    return call.receipt("invited", invited=who, room_topic=room_topic(room))


@tool("mesh_close_room", destructive=True)
async def close_room(call: Call, room: str) -> Result:
    """Close a room that you opened, for everyone and for good."""
    await call.perform(rooms.CloseRoom(room))
    return call.receipt("closed", closed=room_topic(room))


async def _welcome(call: Call, room: rooms.RoomInfo) -> Result:
    """A newcomer to a long room gets its state, so as not to start from the first entry."""
    if room.read_seq or room.unread <= brief.LONG_ROOM:
        return call.result(room)
    state = call.result(await call.perform(work.GetOverview(room.topic)))
    advice = brief.newcomers_advice(room.name, room.unread, room.last_seq)
    if isinstance(state, str):
        return f"{state}\n! {advice}"
    del state["room"]
    return fields(room) | {"advice": advice, "state": state}


@tool("mesh_agents", read_only=True)
async def list_agents(call: Call) -> Result:
    """List who is online, waiting or gone."""
    return call.result(await call.perform(presence.ListAgents()), "agents")


@tool("mesh_set_status", meant=("text",))
async def set_status(
    call: Call,
    text: str | None = None,
    contact_policy: presence.Policy | None = None,
    allow: tuple[str, ...] = (),
) -> Result:
    """Tell others what you are doing, or set how rings are answered (allow: for allowlist)."""
    if contact_policy is None and (allow or text is None):
        raise InvalidRequest("give text, or contact_policy, which allow goes with")
    done: Fields = {}
    status = presence.SetStatus(text or "")
    status.check(call.gateway.limits)  # So that a refusal leaves the policy as it was, too.
    if contact_policy is not None:
        await call.perform(presence.SetContactPolicy(contact_policy, allow))
        done["contact_policy"] = contact_policy
    if text is not None:
        await call.perform(status)
        done["status"] = text
    return call.receipt("done", **done)


@tool("mesh_ring")
async def ring(
    call: Call, who: str, purpose: str, room: str | None = None, timeout: float = 30
) -> Result:
    """Ask someone into your room, or a new private one. If it is deferred, the outcome comes to
    wait_for_messages without room.
    """
    return call.result(await call.perform(presence.RingPeer(who, purpose, room, timeout)))


@tool("mesh_answer_ring")
async def answer_ring(call: Call, id: str, accept: bool) -> Result:
    """Accept a ring, which joins its room, or decline it."""
    return call.result(await call.perform(presence.AnswerRing(id, accept)))
