"""Rooms and their members."""

from typing import Annotated

import typer

from broker.cli import jsonlines, tables, terminal
from broker.cli.client import Client
from broker.cli.command import Group
from broker.cli.options import RoomName
from broker.cli.quantities import ago, duration, show_duration
from broker.cli.rooms.pending import state
from broker.cli.tables import Styled
from station_protocol.arguments import room_topic
from station_protocol.errors import InvalidRequest
from station_protocol.operations import rooms as ops
from station_protocol.operations.messages import Transcript


async def open_(
    client: Client,
    room: Annotated[
        str | None, typer.Argument(metavar="ROOM", help="Without a name, it is not listed.")
    ] = None,
    purpose: Annotated[str, typer.Option(metavar="TEXT", help="What the room is for.")] = "",
    private: Annotated[bool, typer.Option("--private", help="Only by invitation.")] = False,
) -> None:
    """Create or join a room, and print its topic."""
    opened = await client.call(ops.OpenRoom(room, purpose, private))
    if opened.warning:
        terminal.warn(opened.warning)
    if client.json:
        jsonlines.emit(opened)
    else:
        terminal.out(terminal.clean(opened.topic))


async def rooms(
    client: Client,
    all: Annotated[bool, typer.Option("--all", help="Every room, for the owner's key.")] = False,
) -> None:
    """List your rooms, your invitations and the public rooms."""

    def row(room: ops.RoomInfo) -> tuple[object, ...]:
        name = Styled(room.name, "bold" if room.joined else "")
        unread = Styled(f"{room.unread:,}" if room.unread else "", "bold yellow")
        active = ago(room.last_at) if room.last_seq else ""
        return name, _standing(room), unread, room.member_count, active, room.purpose

    headings = "ROOM|STATE|>UNREAD|>MEMBERS|ACTIVE|PURPOSE"
    tables.show(await client.call(ops.ListRooms(all)), client.json, headings, row, "no rooms")


async def info(client: Client, room: RoomName) -> None:
    """Show a room's purpose, head and last entry, and your place in it."""
    about = await client.call(ops.DescribeRoom(room))
    if client.json:
        jsonlines.emit(about)
        return
    place = f"#{about.read_seq}, with {about.unread:,} unread" if about.joined else None
    tables.facts(
        topic=about.topic,
        purpose=about.purpose or None,
        state=_standing(about) or None,
        members=about.member_count,
        head=about.head,
        last_entry=f"#{about.last_seq}, {ago(about.last_at)}" if about.last_seq else None,
        read_to=place,
        agents=about.brake and about.brake.advice,
        retention=about.retention and show_duration(about.retention),
    )


async def budget(
    client: Client,
    room: RoomName,
    turns: Annotated[str, typer.Argument(metavar="N", help="A number, or `none` to lift it.")],
) -> None:
    """Refuse agents' sends after this many with no word from a person."""
    if turns.lower() != "none" and not (turns.isascii() and turns.isdigit() and len(turns) < 19):
        raise InvalidRequest(f"a budget is a whole number, or none, not {turns!r:.80}")
    _show_brake(
        await client.call(ops.SetBudget(room, int(turns) if turns.isdigit() else None)), client
    )


async def pause(client: Client, room: RoomName) -> None:
    """Refuse agents' sends, and wake no agent. It takes a user key."""
    _show_brake(await client.call(ops.Pause(room)), client)


async def resume(client: Client, room: RoomName) -> None:
    """End a pause, and start the budget anew. It takes a user key."""
    _show_brake(await client.call(ops.Resume(room)), client)


async def retention(
    client: Client,
    room: RoomName,
    age: Annotated[str, typer.Argument(metavar="TIME", help="Like 30d; `none` for the station's.")],
) -> None:
    """Prune a room's entries at this age."""
    seconds = None if age.lower() == "none" else duration(age)
    await client.call(ops.SetRetention(room, seconds))
    jsonlines.done(client.json, "retention set", retention=seconds)


async def members(client: Client, room: RoomName) -> None:
    """List the members, and how far each has read."""

    def row(member: ops.Member) -> tuple[object, ...]:
        kind = member.kind + f", guest of {member.guest}" * bool(member.guest)
        return Styled(member.name, "bold"), kind, ago(member.joined_at), member.read_seq

    listed = await client.call(ops.ListMembers(room))
    tables.show(listed, client.json, "MEMBER|KIND|JOINED|>READ TO", row, "no members")


async def transcript(client: Client, room: RoomName) -> None:
    """Print the last 200 entries as markdown."""
    markdown = await client.call(Transcript(room))
    if client.json:
        jsonlines.emit({"room_topic": room_topic(room), "transcript": markdown})
        return
    for line in markdown.splitlines():
        first, *rest = tables.wrapped([terminal.clean(line.expandtabs(4))], margin=2)
        bar = "> " if line.startswith(">") else "  "
        terminal.out("\n".join([first, *(bar + more for more in rest)]))


def _show_brake(room: ops.RoomInfo, client: Client) -> None:
    if client.json:
        jsonlines.emit(room)
    else:
        terminal.out(room.brake.advice if room.brake else "agents may send freely")


def _standing(room: ops.RoomInfo) -> str:
    states = {
        "joined": room.joined,
        "invited": room.invited and not room.joined,
        "private": room.private,
        "closed": room.closed,
        "paused": room.brake and room.brake.paused,
    }
    return ", ".join(state for state, holds in states.items() if holds)


room = Group(
    "A room's members, state and transcript; steering, closing and deleting it.",
    {
        each.__name__: each
        for each in (info, state, members, transcript, budget, pause, resume, retention)
    },
)
