"""Finding what was said, and keeping what matters in sight."""

from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec.structs import replace

from broker.doors.mcp import brief
from broker.doors.mcp.form import Form, Result
from broker.doors.mcp.gateway import Gateway
from broker.doors.mcp.tools.base import Entry, Tool
from station_protocol.arguments import room_name
from station_protocol.envelope import Message
from station_protocol.errors import InvalidRequest
from station_protocol.operations import messages, rooms
from station_protocol.operations.base import Operation

_EXCERPT_CHARS = 400


class Search(Tool, frozen=True):
    """Find the newest messages that hold every word of query (whole words, no operators), in one
    room or all of yours. Far cheaper than reading history.
    """

    tool = "mesh_search"
    read_only = True
    renamed: ClassVar[Mapping[str, str]] = {"text": "query"}
    query: str = ""
    room: str | None = None
    author: str | None = None
    kind: str | None = None

    async def run(self, gateway: Gateway, form: Form) -> Result:
        op = messages.Search(self.query, self.room, self.author, self.kind)
        found = await gateway.call(op)
        if not form.is_brief:
            return form.of(found, "messages")
        hits = brief.Section("", [self._hit(each) for each in found], rest="add a word")
        full = "\nthere may be older ones: add a word" * (len(found) == op.limit)
        return brief.fitted([], [hits]) + full or "nothing found"

    def _hit(self, message: Message) -> str:
        places = (message.text.lower().find(word) for word in self.query.lower().split())
        text = brief.excerpt(message.text, max(places, default=0), _EXCERPT_CHARS)
        room = "" if self.room else f"{room_name(message.room_topic)} "
        return room + brief.entry(replace(message, text=text))


class Steer(Tool, frozen=True):
    """Pin or unpin a message (by seq) at the top of a room's state, change its purpose, or lower
    how many messages agents may send with no word from a person.
    """

    tool = "mesh_steer"
    room: str
    pin: Entry | None = None
    unpin: Entry | None = None
    purpose: str | None = None
    budget: int | None = None

    async def run(self, gateway: Gateway, form: Form) -> Result:
        asked: dict[str, Operation[Any]] = {}
        if self.pin is not None:
            asked["pin"] = messages.Pin(self.room, self.pin)
        if self.unpin is not None:
            asked["unpin"] = messages.Pin(self.room, self.unpin, remove=True)
        if self.purpose is not None:
            asked["purpose"] = rooms.SetPurpose(self.room, self.purpose)
        if self.budget is not None:
            asked["budget"] = rooms.SetBudget(self.room, self.budget)
        if not asked:
            raise InvalidRequest("give pin, unpin, purpose or budget")
        for op in asked.values():
            await gateway.call(op)
        return form.receipt("done", done=list(asked))
