"""Every commit that has been a room's or a lane's head, found by the start of its id."""

from broker.server.store.base import Transaction

SHORT_DIGITS = 7


def add(tx: Transaction, room: int, commit: str) -> None:
    tx.change(
        "INSERT INTO heads (room, short_id, commit_id) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        *(room, commit[:SHORT_DIGITS], commit),
    )


def starting_like(tx: Transaction, room: int, commits: list[str]) -> list[tuple[str, str]]:
    """Each with its lane, which is empty for a head of the room itself."""
    shorts = {commit[:SHORT_DIGITS] for commit in commits}
    where = f"WHERE room = ? AND short_id IN ({', '.join('?' * len(shorts))})"
    rows = tx.all(
        f"SELECT commit_id, lane FROM lane_heads {where}"
        f" UNION ALL SELECT commit_id, '' FROM heads {where}",
        *(room, *shorts, room, *shorts),
    )
    return sorted((commit, lane) for commit, lane in rows)


def of_lane(tx: Transaction, room: int, lane: str) -> str | None:
    sql = (
        "SELECT commit_id FROM lane_heads WHERE room = ? AND lane = ? AND current_since IS NOT NULL"
    )
    row = tx.one(sql, room, lane)
    return None if row is None else str(row[0])


def move_lane(tx: Transaction, room: int, lane: str, commit: str, seq: int) -> None:
    tx.change(
        "UPDATE lane_heads SET current_since = NULL"
        " WHERE room = ? AND lane = ? AND current_since IS NOT NULL",
        *(room, lane),
    )
    tx.change(
        "INSERT INTO lane_heads VALUES (?, ?, ?, ?, ?) ON CONFLICT (room, lane, commit_id)"
        " DO UPDATE SET current_since = excluded.current_since",
        *(room, lane, commit, commit[:SHORT_DIGITS], seq),
    )


def of_lanes(tx: Transaction, room: int, limit: int) -> list[tuple[str, str]]:
    """Each lane with its head, the last moved first."""
    rows = tx.all(
        "SELECT lane, commit_id FROM lane_heads WHERE room = ? AND current_since IS NOT NULL"
        " ORDER BY current_since DESC LIMIT ?",
        *(room, limit),
    )
    return [(lane, commit) for lane, commit in rows]
