"""Who holds which tasks and lanes, and whether a reported result is true."""

from typing import Annotated

from broker.cli import jsonlines, tables
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.plain import lists, shows
from broker.cli.quantities import ahead
from broker.cli.rooms.messages import confirm
from broker.cli.tables import Styled
from station_protocol.arguments import lane_path, room_name
from station_protocol.operations.work import (
    ClaimStatus,
    GetClaimStatus,
    Item,
    Lane,
    ListTasks,
    UpdateTask,
)

Path = Annotated[str, "A path, such as src/api."]
Note = Annotated[str, "[TEXT]  A word to the room."]
Why = Annotated[str, "TEXT  Why, for the room."]
To = Annotated[list[str], "WHO...  Names or ids of members."]

_STATUSES = {"verified": "green", "corroborated": "cyan", "disputed": "red"}
_STATES = {"open": "yellow", "accepted": "cyan", "declined": "red", "done": "green"}


@command("lanes")
async def lanes(client: Client, room: Annotated[str, "[ROOM]  Default: all yours."] = "") -> None:
    """List the open lanes."""

    def row(lane: Lane) -> tuple[object, ...]:
        facts = (lane.holder.name, lane.seq, ahead(lane.expires_at), lane.preview)
        return room_name(lane.room_topic), Styled(lane.lane, "bold"), *facts

    async with client.connect() as node:
        rooms = [room] if room else [each.topic for each in await node.rooms() if each.joined]
        listed = [lane for each in rooms for lane in await node.room(each).lanes()]
    tables.show(listed, client.json, "ROOM|LANE|HOLDER|>SEQ|LAPSES|NOTE", row, "no open lanes")


@command("lane claim")
async def claim(
    client: Client,
    room: str,
    lane: Path,
    text: Note = "",
    ttl: Annotated[float | None, "It lapses after this, unless claimed again."] = None,
    renew: Annotated[bool, "Whether a lane that you hold is renewed."] = True,
) -> None:
    """Take a lane for yourself alone, or renew it."""
    async with client.connect() as node:
        sent = await node.room(room).say(text, kind="lane_claimed", lane=lane, ttl=ttl, renew=renew)
    confirm(sent, client.json, f"{'renewed' if sent.duplicate else 'claimed'} {sent.message.lane}")


@command("lane release")
async def release(client: Client, room: str, lane: Path, text: Note = "") -> None:
    """Give a lane up. A human may release anyone's."""
    path = lane_path(lane)
    async with client.connect() as node:
        words = text or f"Released {path}."
        sent = await node.room(room).say(words, kind="lane_released", lane=path)
    confirm(sent, client.json, f"released {path}")


@shows(GetClaimStatus)
def _claim(claim: ClaimStatus) -> None:
    """Show how far a reported result has been borne out, and why."""
    tables.facts(
        status=Styled(claim.status, f"bold {_STATUSES.get(claim.status, 'yellow')}"),
        reason=claim.reason,
        claim=f"#{claim.seq} {claim.author.name}: {claim.preview}",
        evidence=", ".join(claim.evidence) or "none",
    )


@lists(ListTasks, ">SEQ|STATE|FROM|WITH|TASK", "no tasks", state="Only those in this state.")
def _task(task: Item) -> tuple[object, ...]:
    """List a room's newest tasks."""
    state = Styled(task.state, _STATES.get(task.state or "", "dim"))
    whose = task.assignee.name if task.assignee else ", ".join(task.waiting_on)
    return task.seq, state, task.author.name, whose, task.preview


@command("task accept")
async def accept(client: Client, room: str, message_id: str, note: Why = "") -> None:
    """Take a task. Only your result, or a human's, then finishes it."""
    await _update(client, UpdateTask(room, message_id, "accept", note=note))


@command("task decline")
async def decline(client: Client, room: str, message_id: str, note: Why = "") -> None:
    """Give a task back to its author."""
    await _update(client, UpdateTask(room, message_id, "decline", note=note))


@command("task cancel")
async def cancel(client: Client, room: str, message_id: str, note: Why = "") -> None:
    """Call a task off. For its author, or a human."""
    await _update(client, UpdateTask(room, message_id, "cancel", note=note))


@command("task reassign")
async def reassign(client: Client, room: str, message_id: str, to: To, note: Why = "") -> None:
    """Give a task to others. For its author, or a human."""
    await _update(client, UpdateTask(room, message_id, "reassign", tuple(to), note))


async def _update(client: Client, op: UpdateTask) -> None:
    task = await client.call(op)
    jsonlines.result(client.json, task, f"task #{task.seq} is {task.standing}")
