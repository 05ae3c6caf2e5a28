"""Messages in short, with the state of the questions and tasks among them."""

from broker.server.rooms.log.sql import entries
from broker.server.rooms.membership.sql import members
from broker.server.rooms.runner import Context
from broker.server.rooms.work import asks
from station_protocol.envelope import ASKING_KINDS, PREVIEW_CHARS, Message
from station_protocol.operations.work import Item
from station_protocol.participants import Author


def at(ctx: Context, room: int, seqs: list[int], chars: int = PREVIEW_CHARS) -> list[Item]:
    """In the order of the log, each with its first `chars` characters."""
    found = entries.at(ctx.tx, room, seqs)
    asking = [entry.seq for entry in found if entry.kind in ASKING_KINDS]
    if not asking:
        return [_item(entry, [], None, {}, chars) for entry in found]
    audiences = asks.audiences(ctx.tx, room, asking)
    states = {task.seq: task for task in asks.tasks_at(ctx.tx, room, asking)}
    ids = {each for audience in audiences.values() for each in audience}
    ids.update(each for task in states.values() for each in task.last_assignees.split())
    known = members.authors(ctx.tx, room, ids - {asks.ANYONE})
    return [_item(e, audiences.get(e.seq, []), states.get(e.seq), known, chars) for e in found]


def _item(
    entry: Message,
    audiences: list[str],
    task: asks.Task | None,
    known: dict[str, Author],
    chars: int,
) -> Item:
    assignees = []
    if task is not None and task.state != "declined":
        assignees = audiences or task.last_assignees.split()
    return Item(
        room_topic=entry.room_topic,
        seq=entry.seq,
        message_id=entry.message_id,
        kind=entry.kind,
        author=entry.author,
        mentions=entry.mentions,
        preview=entry.text[:chars],
        cut=len(entry.text) > chars,
        waiting_on=sorted(
            known[each].name if each in known else each.removeprefix("@")
            for each in audiences
            if each != asks.ANYONE
        ),
        state=None if task is None else task.state,
        assignee=known.get(assignees[0]) if len(assignees) == 1 else None,
    )
