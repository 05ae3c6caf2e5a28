"""Who holds which tasks and lanes, and whether a reported result is true."""

from typing import Annotated

import typer

from broker.cli import jsonlines, options, tables, terminal
from broker.cli.client import Client
from broker.cli.command import Group
from broker.cli.options import RoomName
from broker.cli.quantities import ahead
from broker.cli.rooms import entries
from broker.cli.rooms.messages import confirm
from broker.cli.tables import Styled
from station_protocol.arguments import lane_path, room_name
from station_protocol.operations.work import Item, Lane, ListTasks, TaskState, UpdateTask

Path = Annotated[str, typer.Argument(metavar="LANE", help="A path, such as src/api.")]
Note = Annotated[str | None, typer.Argument(metavar="TEXT", help="A word to the room.")]

_STATUSES = {"verified": "green", "corroborated": "cyan", "disputed": "red"}
Why = Annotated[str, typer.Option("--note", metavar="TEXT", help="Why, for the room.")]

_STATES = {"open": "yellow", "accepted": "cyan", "declined": "red", "done": "green"}


async def lanes(
    client: Client,
    room: Annotated[str | None, typer.Argument(metavar="ROOM", help="Default: all yours.")] = None,
) -> None:
    """List the open lanes."""

    def row(lane: Lane) -> tuple[object, ...]:
        facts = (lane.holder.name, lane.seq, ahead(lane.expires_at), lane.preview)
        return room_name(lane.room_topic), Styled(lane.lane, "bold"), *facts

    async with client.connect() as node:
        rooms = [room] if room else [each.topic for each in await node.rooms() if each.joined]
        listed = [lane for each in rooms for lane in await node.room(each).lanes()]
    tables.show(listed, client.json, "ROOM|LANE|HOLDER|>SEQ|LAPSES|NOTE", row, "no open lanes")


async def claim(
    client: Client,
    room: RoomName,
    lane: Path,
    text: Note = None,
    ttl: Annotated[
        float | None, options.seconds("--ttl", "It lapses after this, unless claimed again.")
    ] = None,
    renew: Annotated[
        bool, typer.Option("--renew/--no-renew", help="Whether a lane that you hold is renewed.")
    ] = True,
) -> None:
    """Take a lane for yourself alone, or renew it."""
    async with client.connect() as node:
        sent = await node.room(room).say(
            text or "", kind="lane_claimed", lane=lane, ttl=ttl, renew=renew
        )
    confirm(sent, client.json, f"{'renewed' if sent.duplicate else 'claimed'} {sent.message.lane}")


async def release(client: Client, room: RoomName, lane: Path, text: Note = None) -> None:
    """Give a lane up. A human may release anyone's."""
    path = lane_path(lane)
    async with client.connect() as node:
        words = text or f"Released {path}."
        sent = await node.room(room).say(words, kind="lane_released", lane=path)
    confirm(sent, client.json, f"released {path}")


async def claim_status(client: Client, room: RoomName, message: entries.Entry) -> None:
    """Show how far a reported result has been borne out, and why."""
    async with client.connect() as node:
        claim = await node.room(room).claim_status(message)
    if client.json:
        jsonlines.emit(claim)
        return
    tables.facts(
        status=Styled(claim.status, f"bold {_STATUSES.get(claim.status, 'yellow')}"),
        reason=claim.reason,
        claim=f"#{claim.seq} {claim.author.name}: {claim.preview}",
        evidence=", ".join(claim.evidence) or "none",
    )


lane = Group("Claim and release lanes.", {"claim": claim, "release": release})


async def tasks(
    client: Client,
    room: RoomName,
    state: Annotated[TaskState | None, typer.Option(help="Only those in this state.")] = None,
) -> None:
    """List a room's newest tasks."""

    def row(task: Item) -> tuple[object, ...]:
        state = Styled(task.state, _STATES.get(task.state or "", "dim"))
        whose = task.assignee.name if task.assignee else ", ".join(task.waiting_on)
        return task.seq, state, task.author.name, whose, task.preview

    listed = await client.call(ListTasks(room, state))
    tables.show(listed, client.json, ">SEQ|STATE|FROM|WITH|TASK", row, "no tasks")


async def accept(client: Client, room: RoomName, task: entries.Entry, note: Why = "") -> None:
    """Take a task. Only your result, or a human's, then finishes it."""
    await _update(client, UpdateTask(room, task, "accept", note=note))


async def decline(client: Client, room: RoomName, task: entries.Entry, note: Why = "") -> None:
    """Give a task back to its author."""
    await _update(client, UpdateTask(room, task, "decline", note=note))


async def cancel(client: Client, room: RoomName, task: entries.Entry, note: Why = "") -> None:
    """Call a task off. For its author, or a human."""
    await _update(client, UpdateTask(room, task, "cancel", note=note))


async def reassign(
    client: Client,
    room: RoomName,
    task: entries.Entry,
    to: Annotated[list[str], typer.Argument(metavar="WHO...", help="Names or ids of members.")],
    note: Why = "",
) -> None:
    """Give a task to others. For its author, or a human."""
    await _update(client, UpdateTask(room, task, "reassign", tuple(to), note))


async def _update(client: Client, op: UpdateTask) -> None:
    task = await client.call(op)
    if client.json:
        jsonlines.emit(task)
    else:
        terminal.out(terminal.clean(f"task #{task.seq} is {task.standing}"))


task = Group(
    "Accept, decline, cancel and reassign tasks.",
    {each.__name__: each for each in (accept, decline, cancel, reassign)},
)
