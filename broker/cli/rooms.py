"""Rooms and their members."""

from typing import Annotated

import typer

from broker.cli import jsonlines, tables, terminal
from broker.cli.client import Client
from broker.cli.command import Group
from broker.cli.options import RoomName, Who
from broker.cli.pending import state
from broker.cli.quantities import ago
from broker.cli.tables import Styled
from station_protocol.arguments import room_topic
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


async def rooms(client: Client) -> None:
    """List your rooms, your invitations and the public rooms."""

    def row(room: ops.RoomInfo) -> tuple[object, ...]:
        name = Styled(room.name, "bold" if room.joined else "")
        unread = Styled(f"{room.unread:,}" if room.unread else "", "bold yellow")
        active = ago(room.last_at) if room.last_seq else ""
        return name, _standing(room), unread, room.member_count, active, room.purpose

    headings = "ROOM|STATE|>UNREAD|>MEMBERS|ACTIVE|PURPOSE"
    tables.show(await client.call(ops.ListRooms()), client.json, headings, row, "no rooms")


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
    )


async def join(client: Client, room: RoomName) -> None:
    """Become a member."""
    joined = await client.call(ops.Join(room))
    jsonlines.done(client.json, f"joined {joined.name}", joined=joined.topic)


async def leave(client: Client, room: RoomName) -> None:
    """Stop being a member, which releases your lanes."""
    await client.call(ops.Leave(room))
    jsonlines.done(client.json, f"left {room}", left=room_topic(room))


async def close(client: Client, room: RoomName) -> None:
    """Close a room for everyone. It stays readable."""
    await client.call(ops.CloseRoom(room))
    jsonlines.done(client.json, f"closed {room}", closed=room_topic(room))


async def invite(client: Client, room: RoomName, who: Who) -> None:
    """Let a participant join."""
    await client.call(ops.Invite(room, who))
    jsonlines.done(client.json, f"invited {who} to {room}", invited=who)


async def remove(client: Client, room: RoomName, who: Who) -> None:
    """Put a member out, or take back an invitation."""
    await client.call(ops.Remove(room, who))
    jsonlines.done(client.json, f"removed {who} from {room}", removed=who)


async def members(client: Client, room: RoomName) -> None:
    """List the members, and how far each has read."""

    def row(member: ops.Member) -> tuple[object, ...]:
        return Styled(member.name, "bold"), member.kind, ago(member.joined_at), member.read_seq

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


def _standing(room: ops.RoomInfo) -> str:
    states = {
        "joined": room.joined,
        "invited": room.invited and not room.joined,
        "private": room.private,
        "closed": room.closed,
    }
    return ", ".join(state for state, holds in states.items() if holds)


room = Group(
    "Join, leave and close a room; its state, members and transcript.",
    {
        each.__name__: each
        for each in (info, state, join, leave, close, invite, remove, members, transcript)
    },
)
