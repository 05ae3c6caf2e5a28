"""The commit that a room, or one lane of it, works on, and each that it has worked on."""

from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import admission
from broker.server.rooms.runner import Context, writes
from broker.server.rooms.work import lanes
from broker.server.rooms.work.evidence import SHORT_DIGITS, hex_words, same_commit
from broker.server.store.base import marks
from station_protocol.arguments import lane_path
from station_protocol.envelope import STATION, Message
from station_protocol.operations.work import MoveHead

_CURRENT = "WHERE room = ? AND current_since IS NOT NULL"


@writes
def move_head(ctx: Context, op: MoveHead) -> None:
    log, _ = admission.as_member(ctx, op.room)
    if log.repeated(op.message_id, STATION, "head_moved"):
        return
    log.require_open()
    commit, lane = op.commit.lower(), None if op.lane is None else lane_path(op.lane)
    head = _head(ctx, log, lane)
    if head is not None and same_commit(head, commit):
        return
    tx, room, short = ctx.tx, log.room.id, commit[:SHORT_DIGITS]
    if lane is None:
        sql = "INSERT INTO heads (room, short_id, commit_id) VALUES (?, ?, ?)"
        tx.change(f"{sql} ON CONFLICT DO NOTHING", room, short, commit)
        log.room.head = commit
    else:
        if ctx.me.kind != "human":
            lanes.check_not_anothers(ctx, log, lane)
        tx.change(f"UPDATE lane_heads SET current_since = NULL {_CURRENT} AND lane = ?", room, lane)
        head_row = {"commit_id": commit, "short_id": short, "current_since": log.room.last_seq + 1}
        tx.put("lane_heads", "room, lane, commit_id", room=room, lane=lane, **head_row)
    summary = f"{ctx.me.name} moved the head{f' of {lane}' if lane else ''} to {commit[:12]}"
    more = {"message_id": op.message_id, "lane": lane, "data": {"commit": commit}}
    log.record("head_moved", STATION, summary, ctx.now, **more)


def outdated(ctx: Context, log: Log, result: Message) -> str | None:
    """How the head that a result names has moved on, if it has.

    A result that names a lane's head is measured against lanes alone. One that names a present
    head is current, whichever older ones it names too.
    """
    if not (words := hex_words(result.text)):
        return None
    shorts = {word[:SHORT_DIGITS] for word in words}
    where = f"WHERE room = ? AND short_id IN {marks(shorts)}"
    rows = ctx.tx.all(
        f"SELECT commit_id, lane FROM lane_heads {where}"
        f" UNION ALL SELECT commit_id, '' FROM heads {where}",
        *(log.room.id, *shorts) * 2,
    )
    named = [row for row in sorted(rows) if any(same_commit(word, row[0]) for word in words)]
    moved = None
    for commit, lane in [each for each in named if each[1]] or named:
        head = _head(ctx, log, lane) or commit
        if any(same_commit(word, head) for word in words):
            return None
        whose = f"the head of {lane}" if lane else "the room's head"
        moved = moved or f"it names {commit[:12]}, but {whose} has moved to {head[:12]}"
    return moved


def of_lanes(ctx: Context, room: int, limit: int) -> list[tuple[str, str]]:
    """Each lane with its head, the last moved first."""
    sql = f"SELECT lane, commit_id FROM lane_heads {_CURRENT} ORDER BY current_since DESC LIMIT ?"
    return ctx.tx.all(sql, room, limit)


def _head(ctx: Context, log: Log, lane: str | None) -> str | None:
    sql = f"SELECT commit_id FROM lane_heads {_CURRENT} AND lane = ?"
    return ctx.tx.value(sql, log.room.id, lane) if lane else log.room.head
