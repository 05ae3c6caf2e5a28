"""The jobs that a group has taken from its stream and not yet done, as ranges of numbers."""

from typing import NamedTuple

from broker.server.store.base import Transaction

_SELECT = (
    "SELECT first_seq, last_seq, deliveries, due_at, lease, session, reason FROM stream_jobs"
    " WHERE group_id = ?"
)


class Jobs(NamedTuple):
    """Any member may take them from `due_at` on. Until one does, their `lease` may settle them."""

    first_seq: int
    last_seq: int
    deliveries: int
    due_at: int
    lease: str | None = None
    session: str | None = None
    reason: str = ""
    """Why they will have come back, if their lease is never settled."""

    @property
    def seqs(self) -> range:
        return range(self.first_seq, self.last_seq + 1)


def add(tx: Transaction, group: int, jobs: Jobs) -> None:
    tx.insert("INSERT INTO stream_jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", group, *jobs)


def remove(tx: Transaction, group: int, jobs: Jobs) -> None:
    tx.change("DELETE FROM stream_jobs WHERE group_id = ? AND first_seq = ?", group, jobs.first_seq)


def of_lease(tx: Transaction, group: int, lease: str) -> list[Jobs]:
    return sorted(map(Jobs._make, tx.all(f"{_SELECT} AND lease = ?", group, lease)))


def due(tx: Transaction, group: int, now: int, limit: int) -> list[Jobs]:
    sql = f"{_SELECT} AND due_at <= ? ORDER BY due_at, first_seq LIMIT ?"
    return list(map(Jobs._make, tx.all(sql, group, now, limit)))


def lapsed(tx: Transaction, group: int, now: int, deliveries: int) -> list[Jobs]:
    """Those whose lease ran out after at least so many deliveries."""
    sql = f"{_SELECT} AND lease IS NOT NULL AND due_at <= ? AND deliveries >= ?"
    return list(map(Jobs._make, tx.all(sql, group, now, deliveries)))


def next_due(tx: Transaction, group: int) -> int | None:
    time: int | None = tx.all("SELECT MIN(due_at) FROM stream_jobs WHERE group_id = ?", group)[0][0]
    return time


def count(tx: Transaction, group: int, now: int, first_seq: int) -> tuple[int, int, int]:
    """All of them, those that a worker holds, and those of the rest that are before `first_seq`."""
    ((every, held, gone),) = tx.all(
        "SELECT SUM(last_seq - first_seq + 1),"
        " SUM(CASE WHEN lease IS NOT NULL AND due_at > ? THEN last_seq - first_seq + 1 END),"
        " SUM(CASE WHEN lease IS NOT NULL AND due_at > ? THEN 0"
        "  WHEN last_seq < ? THEN last_seq - first_seq + 1"
        "  WHEN first_seq < ? THEN ? - first_seq END)"
        " FROM stream_jobs WHERE group_id = ?",
        *(now, now, first_seq, first_seq, first_seq, group),
    )
    return every or 0, held or 0, gone or 0


def end_session(tx: Transaction, group: int, session: str, due_at: int, reason: str) -> bool:
    """Make what a session holds due by then, and say whether there was any."""
    return (
        tx.change(
            "UPDATE stream_jobs SET due_at = ?, reason = ?, session = NULL"
            " WHERE group_id = ? AND lease IS NOT NULL AND session = ? AND due_at > ?",
            *(due_at, reason, group, session, due_at),
        )
        > 0
    )


def end_all_sessions(tx: Transaction, due_at: int, reason: str) -> None:
    """Make what sessions hold due then, and no other lease sooner, even if it has run out."""
    tx.change(
        "UPDATE stream_jobs SET due_at = ?, session = NULL,"
        " reason = CASE WHEN session IS NULL THEN reason ELSE ? END"
        " WHERE lease IS NOT NULL AND (session IS NOT NULL OR due_at < ?)",
        *(due_at, reason, due_at),
    )
