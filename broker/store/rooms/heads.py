"""Every commit that has been a room's head, found by the start of its id."""

from broker.store.base import Transaction

SHORT_DIGITS = 7


def add(tx: Transaction, room: int, commit: str) -> None:
    tx.change(
        "INSERT INTO heads (room, short_id, commit_id) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        *(room, commit[:SHORT_DIGITS], commit),
    )


def starting_like(tx: Transaction, room: int, commits: list[str]) -> list[str]:
    shorts = {commit[:SHORT_DIGITS] for commit in commits}
    marks = ", ".join("?" * len(shorts))
    rows = tx.all(
        f"SELECT commit_id FROM heads WHERE room = ? AND short_id IN ({marks})",
        room,
        *shorts,
    )
    return sorted(commit for (commit,) in rows)
