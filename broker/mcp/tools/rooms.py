"""Finding rooms, and coming and going."""

from typing import Annotated

from broker.mcp.gateway import Gateway
from broker.mcp.results import Fields, fields, fitted
from broker.mcp.tools.base import RoomName, Tool, note
from station_protocol.arguments import room_topic
from station_protocol.operations import rooms

_LISTED = ("topic", "name", "purpose", "private", "closed", "joined", "invited")
_COUNTS = ("member_count", "unread", "read_seq", "last_seq")


class ListRooms(Tool, frozen=True):
    """List your rooms with their unread counts, your invitations, and the public rooms."""

    tool = "mesh_rooms"
    read_only = True

    async def run(self, gateway: Gateway) -> Fields:
        found = await gateway.call(rooms.ListRooms())
        # A long list loses its end, so the agent's own rooms come first.
        found.sort(key=lambda room: (room.closed, not (room.joined or room.invited)))
        brief = [{name: getattr(room, name) for name in _LISTED + _COUNTS} for room in found]
        return fitted({"rooms": brief})


class OpenRoom(Tool, frozen=True):
    """Create a room, or join the one of that name. Returns its topic and last_seq."""

    tool = "mesh_open_room"
    name: Annotated[str, note("Without one, the room is not listed.")] | None = None
    purpose: str = ""
    private: Annotated[bool, note("Others need mesh_invite or mesh_ring to get in.")] = False

    async def run(self, gateway: Gateway) -> Fields:
        return fields(await gateway.call(rooms.OpenRoom(self.name, self.purpose, self.private)))


class JoinRoom(Tool, frozen=True):
    """Join a room that exists. Then catch up with read_messages."""

    tool = "mesh_join_room"
    room: RoomName

    async def run(self, gateway: Gateway) -> Fields:
        return fields(await gateway.call(rooms.Join(self.room)))


class LeaveRoom(Tool, frozen=True):
    """Leave a room, which releases your lanes there."""

    tool = "mesh_leave_room"
    room: RoomName

    async def run(self, gateway: Gateway) -> Fields:
        await gateway.call(rooms.Leave(self.room))
        return {"left": room_topic(self.room)}


class Invite(Tool, frozen=True):
    """Let someone join a private room, even if they are away now."""

    tool = "mesh_invite"
    room: RoomName
    who: Annotated[str, note("A name or an id.")]

    async def run(self, gateway: Gateway) -> Fields:
        await gateway.call(rooms.Invite(self.room, self.who))
        return {"invited": self.who, "room_topic": room_topic(self.room)}


class CloseRoom(Tool, frozen=True):
    """Close a room that you opened, for everyone and for good. It stays readable."""

    tool = "mesh_close_room"
    destructive = True
    room: RoomName

    async def run(self, gateway: Gateway) -> Fields:
        await gateway.call(rooms.CloseRoom(self.room))
        return {"closed": room_topic(self.room)}
