"""A room's entries as people read them.

Only a heading starts at the left edge. Every line of a text, wrapped ones too, stands behind a bar,
so no text can pose as another author's entry.
"""

from contextlib import suppress

from broker.cli import jsonlines, tables, terminal
from broker.cli.client import CliNode
from broker.cli.quantities import clock
from broker.cli.terminal import paint
from station_protocol.envelope import Message
from station_protocol.errors import Forbidden, NotFound
from station_protocol.operations.messages import GetMessage
from station_protocol.operations.rooms import ListMembers
from station_protocol.participants import Author

_REMEMBERED = 10_000
_AUTHOR_COLOURS = ("cyan", "magenta", "blue", "green")
_KIND_COLOURS = {"claim_confirmed": "green", "claim_disputed": "red"}


def author(who: Author) -> str:
    if who.kind == "human":
        return paint(who.label, "bold yellow")
    return paint(who.label, f"bold {_AUTHOR_COLOURS[int(who.id[:2], 16) % len(_AUTHOR_COLOURS)]}")


def quoted(text: str, style: str = "", indent: str = "  ", bar: str = "") -> list[str]:
    bar = bar or terminal.glyph("│", "|")
    lines = [terminal.clean(line.expandtabs(4)) for line in text.replace("\r\n", "\n").split("\n")]
    lines = tables.wrapped(lines, margin=len(indent) + 2)
    return [f"{indent}{paint(bar, 'dim')} {paint(line, style)}".rstrip() for line in lines]


class Narrator:
    def __init__(self, node: CliNode, json: bool) -> None:
        self._node, self._json = node, json
        self._seqs: dict[str, int] = {}
        self._members: dict[str, str] = {}

    async def show(self, *entries: Message) -> None:
        terminal.write(b"".join([await self.render(entry) for entry in entries]))

    async def render(self, entry: Message) -> bytes:
        if self._json:
            return jsonlines.encode(entry)
        self._remember(entry)
        if entry.type != "message":
            return terminal.encode("\n".join(_aside(entry)))
        facts = [paint(f"#{entry.seq}", "bold"), paint(clock(entry.sent_at), "dim")]
        facts.append(author(entry.author))
        if entry.kind != "remark_made":
            facts.append(paint(entry.kind, _KIND_COLOURS.get(entry.kind, "yellow")))
        if entry.in_reply_to is not None:
            facts.append(
                paint(f"re {await self._name(entry.room_topic, entry.in_reply_to)}", "dim")
            )
        body = quoted(entry.text) if entry.text else []
        if entry.to:
            facts.append(paint(f"to {await self._names(entry)}", "dim"))
        details = [f"lane {entry.lane}"] * bool(entry.lane)
        details += [f"ref {ref}" for ref in entry.refs]
        details += [f"file {file.name} is {file.id[:12]}" for file in entry.files if file.name]
        for detail in details:
            body += quoted(detail, "dim", bar="+")
        return terminal.encode("\n".join([" ".join(facts), *body]))

    async def _name(self, room: str, message_id: str) -> str:
        if message_id not in self._seqs:
            try:
                self._remember(await self._node.call(GetMessage(room, message_id)))
            except (NotFound, Forbidden):  # It was pruned, or we have just left.
                return message_id
        return f"#{self._seqs[message_id]}"

    async def _names(self, entry: Message) -> str:
        if not self._members.keys() >= {*entry.to}:
            with suppress(NotFound, Forbidden):  # We have just left.
                members = await self._node.call(ListMembers(entry.room_topic))
                self._members = {member.id: member.name for member in members}
        return ", ".join(self._members.get(each, "a former member") for each in entry.to)

    def _remember(self, entry: Message) -> None:
        self._seqs[entry.message_id] = entry.seq
        if len(self._seqs) > _REMEMBERED:
            del self._seqs[next(iter(self._seqs))]


def _aside(entry: Message) -> list[str]:
    """A note or an event. Its summary quotes what members wrote, so it is wrapped like a text."""
    heading = f"#{entry.seq} {clock(entry.sent_at)} -- "
    lines = tables.wrapped([terminal.clean(entry.text)], margin=len(heading))
    starts = [heading] + [" " * len(heading)] * (len(lines) - 1)
    return [paint(start + line, "dim") for start, line in zip(starts, lines, strict=True)]
