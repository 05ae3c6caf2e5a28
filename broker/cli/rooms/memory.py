"""Finding what was said, and keeping what matters at the top."""

from itertools import groupby
from operator import attrgetter
from typing import Annotated

import typer

from broker.cli import terminal
from broker.cli.client import Client
from broker.cli.options import RoomName
from broker.cli.rooms.entries import Narrator
from station_protocol.arguments import room_name
from station_protocol.operations.messages import Search


async def search(
    client: Client,
    text: Annotated[
        list[str] | None, typer.Argument(metavar="WORD...", help="All must be in a message.")
    ] = None,
    room: Annotated[
        str | None, typer.Option("--room", metavar="ROOM", help="Default: all yours.")
    ] = None,
    author: Annotated[str | None, typer.Option(metavar="WHO", help="Only theirs.")] = None,
    kind: Annotated[
        str | None, typer.Option("--kind", "-k", metavar="KIND", help="Only of this kind.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="At most this many, up to 50.")] = 20,
) -> None:
    """Find messages by their words, the newest first."""
    async with client.connect() as node:
        found = await node.call(Search(" ".join(text or ()), room, author, kind, limit))
        narrator = Narrator(node, client.json)
        for topic, messages in groupby(found, attrgetter("room_topic")):
            if room is None and not client.json:
                terminal.out(terminal.paint(f"in {room_name(topic)}", "cyan"))
            await narrator.show(*messages)
    if not found and not client.json:
        where = "" if room else f" in the rooms that {node.name} has joined"
        terminal.note(f"nothing found{where}")


async def pins(client: Client, room: RoomName) -> None:
    """Print the pinned messages."""
    async with client.connect() as node:
        pinned = await node.room(room).pins()
        await Narrator(node, client.json).show(*pinned)
    if not pinned and not client.json:
        terminal.note("no pins")
