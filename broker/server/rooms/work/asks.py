"""Open questions and tasks, whom they are put to, and which replies settle a question.

An audience is a member's id, `ANYONE`, or the `@handle` of someone who has yet to join.
"""

from dataclasses import dataclass

from broker.server.rooms.log import entries
from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import members
from broker.server.rooms.runner import Context
from broker.server.store.base import Transaction, marks
from station_protocol.envelope import ASKING_KINDS, PREVIEW_CHARS, Message
from station_protocol.operations.work import Item, TaskState
from station_protocol.participants import Author

ANYONE = ""


@dataclass(slots=True)
class Task:
    """Its state. While it is unfinished, its audiences say whose it is."""

    seq: int
    state: TaskState = "open"
    exclusive: int = 0
    """It was given to members by name, or accepted, so not just anyone's result finishes it."""
    last_assignees: str = ""
    """Whose it was when it was finished: ids, with spaces between."""
    result_seq: int | None = None


def tasks_at(tx: Transaction, room: int, seqs: list[int]) -> list[Task]:
    sql = "SELECT seq, state, exclusive, last_assignees, result_seq FROM tasks"
    rows = tx.all(f"{sql} WHERE room = ? AND seq IN {marks(seqs)}", room, *seqs)
    return [Task(*row) for row in rows]


def add(tx: Transaction, room: int, seq: int, kind: str, asker: str, audience: str) -> None:
    sql = "INSERT INTO asks (room, seq, audience, asker, kind) VALUES (?, ?, ?, ?, ?)"
    tx.change(sql, room, seq, audience, asker, kind)


def settle(tx: Transaction, room: int, seq: int) -> None:
    tx.change("DELETE FROM asks WHERE room = ? AND seq = ?", room, seq)


def settle_for(tx: Transaction, room: int, seq: int, audience: str) -> None:
    tx.change("DELETE FROM asks WHERE room = ? AND seq = ? AND audience = ?", room, seq, audience)


def audiences(tx: Transaction, room: int, seqs: list[int]) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {seq: [] for seq in seqs}
    sql = f"SELECT seq, audience FROM asks WHERE room = ? AND seq IN {marks(seqs)}"
    for seq, audience in tx.all(sql, room, *seqs):
        found[seq].append(audience)
    return found


def all_for(tx: Transaction, room: int, kind: str, audience: str) -> list[tuple[int, str]]:
    """The `seq` and the asker of each."""
    sql = "SELECT seq, asker FROM asks WHERE room = ? AND kind = ? AND audience = ?"
    return sorted(tx.all(sql, room, kind, audience))


def put_to(
    tx: Transaction, room: int, kind: str, audience: str, reader: str, limit: int
) -> list[int]:
    """Those of askers other than `reader`, as two ranges, so that its own are never walked."""
    side = (
        "SELECT seq FROM (SELECT seq FROM asks WHERE room = ? AND kind = ? AND audience = ?"
        " AND asker {} ? ORDER BY asker DESC, seq DESC LIMIT ?) AS side"
    )
    params = (room, kind, audience, reader, limit)
    seqs = tx.column(f"{side.format('<')} UNION ALL {side.format('>')}", *params, *params)
    return sorted(seqs, reverse=True)


def asked_by(tx: Transaction, room: int, asker: str, limit: int) -> list[int]:
    sql = "SELECT DISTINCT seq FROM asks WHERE room = ? AND asker = ? ORDER BY seq DESC LIMIT ?"
    return tx.column(sql, room, asker, limit)


def newest(tx: Transaction, room: int, limit: int) -> list[tuple[int, str]]:
    """The `seq` and kind of each."""
    sql = "SELECT seq, MIN(kind) FROM asks WHERE room = ? GROUP BY seq ORDER BY seq DESC LIMIT ?"
    return tx.all(sql, room, limit)


def replied(ctx: Context, log: Log, question: Message, reply: Message) -> None:
    """With `to`, each addressee answers for itself. Without, the first answer is for all."""
    tx, room = ctx.tx, log.room.id
    if reply.kind == "answer_given" and (not question.to or reply.sender == question.sender):
        settle(tx, room, question.seq)
    elif question.to:
        settle_for(tx, room, question.seq, reply.sender)
    elif reply.sender in audiences(tx, room, [question.seq])[question.seq]:
        settle(tx, room, question.seq)


def items(ctx: Context, room: int, seqs: list[int], chars: int = PREVIEW_CHARS) -> list[Item]:
    """Messages in short, in the order of the log, with the state of each question and task."""
    found = entries.at(ctx.tx, room, seqs)
    asking = [entry.seq for entry in found if entry.kind in ASKING_KINDS]
    if not asking:
        return [_item(entry, [], None, {}, chars) for entry in found]
    whose = audiences(ctx.tx, room, asking)
    states = {task.seq: task for task in tasks_at(ctx.tx, room, asking)}
    ids = {each for audience in whose.values() for each in audience}
    ids.update(each for task in states.values() for each in task.last_assignees.split())
    known = members.authors(ctx.tx, room, ids - {ANYONE})
    return [_item(e, whose.get(e.seq, []), states.get(e.seq), known, chars) for e in found]


def _item(
    entry: Message,
    audiences: list[str],
    task: Task | None,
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
            if each != ANYONE
        ),
        state=None if task is None else task.state,
        assignee=known.get(assignees[0]) if len(assignees) == 1 else None,
    )
