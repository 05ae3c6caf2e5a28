"""Tasks, and whose they are."""

from typing import Annotated

import typer

from broker.cli import jsonlines, tables, terminal
from broker.cli.client import Client
from broker.cli.command import Group
from broker.cli.options import RoomName
from broker.cli.rooms import entries
from broker.cli.tables import Styled
from station_protocol.operations.work import Item, ListTasks, TaskState, UpdateTask

Note = Annotated[str, typer.Option("--note", metavar="TEXT", help="Why, for the room.")]

_STATES = {"open": "yellow", "accepted": "cyan", "declined": "red", "done": "green"}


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


async def accept(client: Client, room: RoomName, task: entries.Entry, note: Note = "") -> None:
    """Take a task. Only your result, or a human's, then finishes it."""
    await _update(client, UpdateTask(room, task, "accept", note=note))


async def decline(client: Client, room: RoomName, task: entries.Entry, note: Note = "") -> None:
    """Give a task back to its author."""
    await _update(client, UpdateTask(room, task, "decline", note=note))


async def cancel(client: Client, room: RoomName, task: entries.Entry, note: Note = "") -> None:
    """Call a task off. For its author, or a human."""
    await _update(client, UpdateTask(room, task, "cancel", note=note))


async def reassign(
    client: Client,
    room: RoomName,
    task: entries.Entry,
    to: Annotated[list[str], typer.Argument(metavar="WHO...", help="Names or ids of members.")],
    note: Note = "",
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
