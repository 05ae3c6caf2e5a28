"""The tools. Each translates its arguments to declared operations, and holds no rule."""

from broker.mcp.tools import artifacts, presence, rooms, talk, work
from broker.mcp.tools.base import Tool

_IN_ORDER: tuple[type[Tool], ...] = (
    talk.SendMessage,
    talk.Say,
    talk.ReadMessages,
    talk.WaitForMessages,
    rooms.ListRooms,
    rooms.OpenRoom,
    rooms.JoinRoom,
    rooms.LeaveRoom,
    rooms.Invite,
    rooms.CloseRoom,
    presence.ListAgents,
    presence.SetStatus,
    presence.Ring,
    presence.AnswerRing,
    artifacts.Put,
    artifacts.Get,
    work.Pending,
    work.RoomState,
    work.ClaimStatus,
    work.MoveHead,
    work.Review,
    work.Finding,
)

TOOLS = {each.tool: each for each in _IN_ORDER}
