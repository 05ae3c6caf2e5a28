"""The states of a task. Each change is an entry of the log, in reply to the task.

open, accepted ── decline, or its last assignee leaves ──> declined: back with its author
open ── accept ──> accepted
open, accepted, declined ── a result ──> done ── that result is disputed ──> open
any but done ── cancel ──> cancelled
any ── reassign ──> open
"""

from dataclasses import asdict
from typing import Any

from broker.server.rooms import bounds
from broker.server.rooms.log import addressing, entries
from broker.server.rooms.log.events import tell
from broker.server.rooms.log.log import Log, one_line
from broker.server.rooms.membership import admission
from broker.server.rooms.runner import Context, reads, writes
from broker.server.rooms.work import asks
from broker.server.store.base import Transaction
from station_protocol.envelope import STATION, Message
from station_protocol.errors import Conflict, Forbidden, InvalidRequest
from station_protocol.operations.work import Item, ListTasks, TaskState, UpdateTask
from station_protocol.participants import Author

KIND = "task_handed_over"


class _Task:
    """One task within a transaction."""

    def __init__(self, ctx: Context, log: Log, message: Message) -> None:
        self.ctx, self.log, self.message = ctx, log, message
        (self.row,) = asks.tasks_at(ctx.tx, log.room.id, [message.seq])
        self.audiences = asks.audiences(ctx.tx, log.room.id, [message.seq])[message.seq]

    @property
    def assignees(self) -> list[str]:
        return self.audiences if self.row.state in ("open", "accepted") else []

    def move(self, state: TaskState, audiences: list[str]) -> None:
        tx, room, message = self.ctx.tx, self.log.room.id, self.message
        self.row.state, self.audiences = state, audiences
        _put(tx, room, self.row)
        asks.settle(tx, room, message.seq)
        for audience in audiences:
            asks.add(tx, room, message.seq, KIND, message.sender, audience)

    def keep_for(self, state: TaskState, assignees: list[str]) -> None:
        """With nobody left to do it, it goes back to its author."""
        self.move(state if assignees else "declined", assignees or [self.message.sender])

    def calling(self, to: list[str] | None = None) -> dict[str, Any]:
        """The fields of an event about it, for those members or else for its audiences."""
        members = [
            who for who in (self.audiences if to is None else to) if who in self.log.roster()
        ]
        return {"in_reply_to": self.message.message_id, "to": members}

    def refusal(self, why: str) -> Conflict:
        (item,) = asks.items(self.ctx, self.log.room.id, [self.message.seq])
        return Conflict(
            f"task #{item.seq} is {item.standing}; {why}", state=item.state, holder=item.assignee
        )


def _put(tx: Transaction, room: int, task: asks.Task) -> None:
    tx.put("tasks", "room, seq", room=room, **asdict(task))


def add(ctx: Context, log: Log, message: Message, audiences: list[str]) -> None:
    exclusive = bool(message.to) or audiences[0] in log.roster()
    _put(ctx.tx, log.room.id, asks.Task(message.seq, exclusive=int(exclusive)))


@writes
def update(ctx: Context, op: UpdateTask) -> Item:
    log, _ = admission.as_member(ctx, op.room)
    message = log.message(op.message_id)
    if message.kind != KIND:
        raise InvalidRequest(f"#{message.seq} is a {message.kind}; name a {KIND}")
    kind, change = _ACTIONS[op.action]
    if not log.repeated(op.event_id, ctx.me, kind):
        log.require_open()
        task = _Task(ctx, log, message)
        if op.expect not in (None, asks.items(ctx, log.room.id, [message.seq])[0].standing):
            raise task.refusal(f"it was {op.expect:.200} when you looked, so nothing was changed")
        if told := change(task, op):
            deed, to = told
            deed += f": {one_line(op.note)}" * bool(op.note.strip())
            data = {"note": op.note} if op.note else None
            tell(ctx, log, kind, deed, message_id=op.event_id, data=data, **task.calling(to))
    return asks.items(ctx, log.room.id, [message.seq])[0]


@reads
def list_tasks(ctx: Context, op: ListTasks) -> list[Item]:
    room = admission.as_member(ctx, op.room)[0].room.id
    which, state = ("", ()) if op.state is None else ("AND state = ?", (op.state,))
    sql = f"SELECT seq FROM tasks WHERE room = ? {which} ORDER BY seq DESC LIMIT ?"
    return asks.items(ctx, room, ctx.tx.column(sql, room, *state, bounds.SHOWN_TASKS))


def reported(ctx: Context, log: Log, message: Message, result: Message) -> None:
    """Anyone may post a result, but not every result finishes the task."""
    task, sender = _Task(ctx, log, message), result.sender
    row = task.row
    owners = row.last_assignees.split() if row.state == "done" else task.audiences
    if row.state == "cancelled" or (row.state == "done" and sender not in owners):
        return
    if sender in owners or not row.exclusive:
        row.last_assignees = sender
    elif ctx.me.kind == "human":
        row.last_assignees = " ".join(task.assignees)
    else:
        return
    row.result_seq = result.seq
    task.move("done", [])


def disputed(ctx: Context, log: Log, result: Message) -> None:
    message = entries.find(ctx.tx, log.room.id, result.in_reply_to or "")
    if message is None or message.kind != KIND:
        return
    task = _Task(ctx, log, message)
    if task.row.exclusive and (task.row.state, task.row.result_seq) == ("done", result.seq):
        task.keep_for(
            "open", [who for who in task.row.last_assignees.split() if who in log.roster()]
        )
        summary = f"task #{message.seq} is open again: {ctx.me.name} disputed #{result.seq}"
        log.record("task_reopened", ctx.me, summary, ctx.now, type="event", **task.calling())


def give_back_all(ctx: Context, log: Log, leaver: Author) -> None:
    if log.room.closed:
        return
    for seq, _ in asks.all_for(ctx.tx, log.room.id, KIND, leaver.id):
        task = _Task(ctx, log, log.message(seq))
        if leaver.id in task.assignees:
            task.keep_for(task.row.state, [who for who in task.assignees if who != leaver.id])
            if task.row.state == "declined":
                author = task.message.author.name
                summary = f"task #{seq} is back with {author}: {leaver.name} is no longer a member"
                more = task.calling() | {"about": leaver.id}
                log.record("task_returned", STATION, summary, ctx.now, type="event", **more)


_Told = tuple[str, list[str]] | None
"""What was done, and whose attention that calls for. None if nothing changed."""


def _accept(task: _Task, op: UpdateTask) -> _Told:
    me = task.ctx.me.id
    if not {me, asks.ANYONE} & {*task.assignees}:
        raise task.refusal("take other work, or ask its author to reassign it")
    if task.row.state == "accepted":
        return None
    task.row.exclusive = 1
    task.move("accepted", [me])
    return f"accepted task #{task.message.seq}", []


def _decline(task: _Task, op: UpdateTask) -> _Told:
    me = task.ctx.me.id
    if me not in task.assignees:
        raise task.refusal("only someone who has it may decline it")
    task.keep_for(task.row.state, [who for who in task.assignees if who != me])
    return f"declined task #{task.message.seq}", [task.message.sender]


def _cancel(task: _Task, op: UpdateTask) -> _Told:
    _check_may_direct(task, op)
    if task.row.state == "done":
        raise task.refusal("there is nothing to cancel")
    if task.row.state == "cancelled":
        return None
    had_it = task.assignees
    task.row.last_assignees = ""
    task.move("cancelled", [])
    return f"cancelled task #{task.message.seq}", [*had_it, task.message.sender]


def _reassign(task: _Task, op: UpdateTask) -> _Told:
    _check_may_direct(task, op)
    new, had_it = addressing.named(task.ctx, task.log, op.to), task.assignees
    task.row.exclusive = 1
    task.move("open", [each.id for each in new])
    names = one_line(", ".join(each.name for each in new))
    return f"gave task #{task.message.seq} to {names}", list(dict.fromkeys(task.audiences + had_it))


def _check_may_direct(task: _Task, op: UpdateTask) -> None:
    author, me = task.message.author, task.ctx.me
    if me.id != author.id and me.kind != "human":
        raise Forbidden(f"only {author.name}, who gave it, or a human may {op.action} this task")


_ACTIONS = {
    "accept": ("task_accepted", _accept),
    "decline": ("task_declined", _decline),
    "cancel": ("task_cancelled", _cancel),
    "reassign": ("task_reassigned", _reassign),
}
