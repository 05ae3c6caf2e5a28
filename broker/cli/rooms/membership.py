"""Rooms and their members."""

from typing import Annotated

from broker.cli import jsonlines, tables, terminal
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.plain import confirms, derive, lists, shows
from broker.cli.quantities import ago, duration, show_duration
from broker.cli.tables import Styled
from station_protocol.arguments import room_topic
from station_protocol.errors import InvalidRequest
from station_protocol.operations import rooms as ops
from station_protocol.operations.messages import MarkUnread, Transcript


@command(
    "open",
    name="[ROOM]  Without a name, it is not listed.",
    purpose="TEXT  What the room is for.",
    private="Only by invitation.",
)
async def open_(client: Client, op: ops.OpenRoom) -> None:
    """Create or join a room, and print its topic."""
    opened = await client.call(op)
    if opened.warning:
        terminal.warn(opened.warning)
    jsonlines.result(client.json, opened, opened.topic)


@lists(
    ops.ListRooms,
    "ROOM|STATE|>UNREAD|>MEMBERS|ACTIVE|PURPOSE",
    "no rooms",
    all="Every room, for the owner's key.",
)
def _room(room: ops.RoomInfo) -> tuple[object, ...]:
    """List your rooms, your invitations and the public rooms."""
    name = Styled(room.name, "bold" if room.joined else "")
    unread = Styled(f"{room.unread:,}" if room.unread else "", "bold yellow")
    active = ago(room.last_at) if room.last_seq else ""
    return name, _standing(room), unread, room.member_count, active, room.purpose


@shows(ops.DescribeRoom)
def _info(about: ops.RoomInfo) -> None:
    """Show a room's purpose, head and last entry, and your place in it."""
    tables.facts(
        topic=about.topic,
        purpose=about.purpose or None,
        state=_standing(about) or None,
        members=about.member_count,
        head=about.head,
        last_entry=f"#{about.last_seq}, {ago(about.last_at)}" if about.last_seq else None,
        read_to=f"#{about.read_seq}, with {about.unread:,} unread" if about.joined else None,
        agents=about.brake and about.brake.advice,
        retention=about.retention and show_duration(about.retention),
    )


@lists(ops.ListMembers, "MEMBER|KIND|JOINED|>READ TO", "no members")
def _member(member: ops.Member) -> tuple[object, ...]:
    """List the members, and how far each has read."""
    kind = member.kind + f", guest of {member.guest}" * bool(member.guest)
    return Styled(member.name, "bold"), kind, ago(member.joined_at), member.read_seq


@command("room transcript")
async def transcript(client: Client, room: str) -> None:
    """Print the last 200 entries as markdown."""
    markdown = await client.call(Transcript(room))
    if client.json:
        jsonlines.emit({"room_topic": room_topic(room), "transcript": markdown})
        return
    for line in markdown.splitlines():
        first, *rest = tables.wrapped([terminal.clean(line.expandtabs(4))], margin=2)
        bar = "> " if line.startswith(">") else "  "
        terminal.out("\n".join([first, *(bar + more for more in rest)]))


@command("room budget")
async def budget(
    client: Client, room: str, turns: Annotated[str, "TURNS  A number, or `none` to lift it."]
) -> None:
    """Refuse agents' sends after this many with no word from a person."""
    if turns.lower() != "none" and not (turns.isascii() and turns.isdigit() and len(turns) < 19):
        raise InvalidRequest(f"a budget is a whole number, or none, not {turns!r:.80}")
    op = ops.SetBudget(room, int(turns) if turns.isdigit() else None)
    _show_brake(op, await client.call(op), client.json)


@command("room retention")
async def retention(
    client: Client, room: str, age: Annotated[str, "Like 30d; `none` for the station's."]
) -> None:
    """Prune a room's entries at this age."""
    seconds = None if age.lower() == "none" else duration(age)
    await client.call(ops.SetRetention(room, seconds))
    jsonlines.done(client.json, "retention set", retention=seconds)


def _show_brake(_: object, room: ops.RoomInfo, json: bool) -> None:
    jsonlines.result(json, room, room.brake.advice if room.brake else "agents may send freely")


derive(ops.Pause, _show_brake, "Refuse agents' sends, and wake no agent. It takes a user key.")
derive(ops.Resume, _show_brake, "End a pause, and start the budget anew. It takes a user key.")
confirms(ops.Join, lambda _, room: (f"joined {room.name}", {"joined": room.topic}))
confirms(ops.Leave, lambda op, _: (f"left {op.room}", {"left": room_topic(op.room)}))
confirms(ops.CloseRoom, lambda op, _: (f"closed {op.room}", {"closed": room_topic(op.room)}))
confirms(ops.DeleteRoom, lambda op, _: (f"deleted {op.room}", {"deleted": room_topic(op.room)}))
confirms(ops.SetPurpose, lambda op, _: ("purpose set", {"purpose": op.purpose}))
confirms(ops.Invite, lambda op, _: (f"invited {op.who} to {op.room}", {"invited": op.who}))
confirms(ops.Remove, lambda op, _: (f"removed {op.who} from {op.room}", {"removed": op.who}))
confirms(MarkUnread, lambda _, seq: (f"read to #{seq}", {"read_seq": seq}))


def _standing(room: ops.RoomInfo) -> str:
    states = {
        "joined": room.joined,
        "invited": room.invited and not room.joined,
        "private": room.private,
        "closed": room.closed,
        "paused": room.brake and room.brake.paused,
    }
    return ", ".join(state for state, holds in states.items() if holds)
