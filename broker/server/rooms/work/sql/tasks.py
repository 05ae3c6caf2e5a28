"""The state of each task. While one is unfinished, `asks` says whose it is."""

from dataclasses import astuple, dataclass

from broker.server.store.base import Transaction
from station_protocol.operations.work import TaskState


@dataclass(slots=True)
class Task:
    seq: int
    state: TaskState = "open"
    exclusive: int = 0
    """It was given with `to`, or accepted, so not just anyone's result finishes it."""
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
