"""Finding rooms and peers, coming and going, and rings."""

from broker.doors.mcp import brief
from broker.doors.mcp.gateway import Gateway
from broker.doors.mcp.results import Fields, Form, Result, fields, fitted
from broker.doors.mcp.tools.base import Tool
from station_protocol.arguments import room_topic
from station_protocol.errors import InvalidRequest
from station_protocol.operations import presence, rooms, work

_LISTED = ("topic", "name", "purpose", "private", "closed", "joined", "invited")
_COUNTS = ("member_count", "unread", "read_seq", "last_seq")


class ListRooms(Tool, frozen=True):
    """List your rooms, invitations and the public rooms."""

    tool = "mesh_rooms"
    read_only = True

    async def run(self, gateway: Gateway, form: Form) -> Result:
        found = await gateway.call(rooms.ListRooms())
        # A long list loses its end, so the agent's own rooms come first.
        found.sort(key=lambda room: (room.closed, not (room.joined or room.invited)))
        if form.is_brief:
            return form.of(found)
        listed = [{name: getattr(room, name) for name in _LISTED + _COUNTS} for room in found]
        return fitted({"rooms": listed})


class OpenRoom(Tool, frozen=True):
    """Create a room, or join the one of that name. A private one needs invitations."""

    tool = "mesh_open_room"
    name: str | None = None
    purpose: str = ""
    private: bool = False

    async def run(self, gateway: Gateway, form: Form) -> Result:
        opened = await gateway.call(rooms.OpenRoom(self.name, self.purpose, self.private))
        return await _welcome(gateway, form, opened)


class JoinRoom(Tool, frozen=True):
    """Join a room."""

    tool = "mesh_join_room"
    room: str

    async def run(self, gateway: Gateway, form: Form) -> Result:
        return await _welcome(gateway, form, await gateway.call(rooms.Join(self.room)))


class LeaveRoom(Tool, frozen=True):
    """Leave a room, giving back your lanes and tasks."""

    tool = "mesh_leave_room"
    room: str

    async def run(self, gateway: Gateway, form: Form) -> Result:
        await gateway.call(rooms.Leave(self.room))
        return form.receipt("left", left=room_topic(self.room))


class Invite(Tool, frozen=True):
    """Let someone join a private room."""

    tool = "mesh_invite"
    room: str
    who: str

    async def run(self, gateway: Gateway, form: Form) -> Result:
        await gateway.call(rooms.Invite(self.room, self.who))
        return form.receipt("invited", invited=self.who, room_topic=room_topic(self.room))


class CloseRoom(Tool, frozen=True):
    """Close a room that you opened, for everyone and for good."""

    tool = "mesh_close_room"
    destructive = True
    room: str

    async def run(self, gateway: Gateway, form: Form) -> Result:
        await gateway.call(rooms.CloseRoom(self.room))
        return form.receipt("closed", closed=room_topic(self.room))


async def _welcome(gateway: Gateway, form: Form, room: rooms.RoomInfo) -> Result:
    """A newcomer to a long room gets its state, so as not to start from the first entry."""
    if room.read_seq or room.unread <= brief.LONG_ROOM:
        return form.of(room)
    state = form.of(await gateway.call(work.GetOverview(room.topic)))
    advice = brief.newcomers_advice(room.name, room.unread, room.last_seq)
    if isinstance(state, str):
        return f"{state}\n! {advice}"
    del state["room"]
    return fields(room) | {"advice": advice, "state": state}


class ListAgents(Tool, frozen=True):
    """List who is online, waiting or gone."""

    tool = "mesh_agents"
    read_only = True

    async def run(self, gateway: Gateway, form: Form) -> Result:
        return form.of(await gateway.call(presence.ListAgents()), "agents")


class SetStatus(Tool, frozen=True):
    """Tell others what you are doing, or set how rings are answered (allow: for allowlist)."""

    tool = "mesh_set_status"
    meant = ("text",)
    text: str | None = None
    contact_policy: presence.Policy | None = None
    allow: tuple[str, ...] = ()

    async def run(self, gateway: Gateway, form: Form) -> Result:
        if self.contact_policy is None and (self.allow or self.text is None):
            raise InvalidRequest("give text, or contact_policy, which allow goes with")
        done: Fields = {}
        status = presence.SetStatus(self.text or "")
        status.check(gateway.limits)  # So that a refusal leaves the policy as it was, too.
        if self.contact_policy is not None:
            await gateway.call(presence.SetContactPolicy(self.contact_policy, self.allow))
            done["contact_policy"] = self.contact_policy
        if self.text is not None:
            await gateway.call(status)
            done["status"] = self.text
        return form.receipt("done", **done)


class Ring(Tool, frozen=True):
    """Ask someone into your room, or a new private one. If it is deferred, the outcome comes to
    wait_for_messages without room.
    """

    tool = "mesh_ring"
    who: str
    purpose: str
    room: str | None = None
    timeout: float = 30

    async def run(self, gateway: Gateway, form: Form) -> Result:
        ring = presence.RingPeer(self.who, self.purpose, self.room, self.timeout)
        return form.of(await gateway.call(ring))


class AnswerRing(Tool, frozen=True):
    """Accept a ring, which joins its room, or decline it."""

    tool = "mesh_answer_ring"
    id: str
    accept: bool

    async def run(self, gateway: Gateway, form: Form) -> Result:
        return form.of(await gateway.call(presence.AnswerRing(self.id, self.accept)))
