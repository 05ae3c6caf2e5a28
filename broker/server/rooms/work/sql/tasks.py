"""The state of each task. While one is unfinished, `asks` says whose it is."""

from dataclasses import astuple, dataclass

from broker.server.store.base import Transaction
from station_protocol.operations.work import TaskState


@dataclass(slots=True)
class Task:
    seq: int
    state: TaskState = "open"
    exclusive: int = 0
    """It was given to members by name, or accepted, so not just anyone's result finishes it."""
    last_assignees: str = ""
    """Whose it was when it was finished: ids, with spaces between."""
    result_seq: int | None = None


def put(tx: Transaction, room: int, task: Task) -> None:
    tx.change(
        "INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (room, seq) DO UPDATE"
        " SET state = excluded.state, exclusive = excluded.exclusive,"
        " last_assignees = excluded.last_assignees, result_seq = excluded.result_seq",
        room,
        *astuple(task),
    )


def at(tx: Transaction, room: int, seqs: list[int]) -> list[Task]:
    rows = tx.all(
        "SELECT seq, state, exclusive, last_assignees, result_seq FROM tasks"
        f" WHERE room = ? AND seq IN ({', '.join('?' * len(seqs))})",
        *(room, *seqs),
    )
    return [Task(*row) for row in rows]


def newest(tx: Transaction, room: int, state: TaskState | None, limit: int) -> list[int]:
    where, params = (
        ("room = ?", [room]) if state is None else ("room = ? AND state = ?", [room, state])
    )
    rows = tx.all(f"SELECT seq FROM tasks WHERE {where} ORDER BY seq DESC LIMIT ?", *params, limit)
    return [seq for (seq,) in rows]


def done_since(tx: Transaction, room: int, since: int, limit: int) -> list[tuple[int, int]]:
    """The `seq` of each task and of its result, the last finished first."""
    rows = tx.all(
        "SELECT t.seq, result_seq FROM tasks t JOIN entries e ON e.room = t.room"
        " AND e.seq = result_seq WHERE t.room = ? AND state = 'done' AND stored_at >= ?"
        " ORDER BY result_seq DESC LIMIT ?",
        *(room, since, limit),
    )
    return [(seq, result_seq) for seq, result_seq in rows]


def make_exclusive(tx: Transaction, room: int, seq: int) -> None:
    tx.change("UPDATE tasks SET exclusive = 1 WHERE room = ? AND seq = ?", room, seq)
