"""The commit that a room, or one lane of it, works on."""

from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import admission
from broker.server.rooms.runner import Context, writes
from broker.server.rooms.work import lanes
from broker.server.rooms.work.evidence import hex_words, same_commit
from broker.server.rooms.work.sql import heads
from station_protocol.arguments import lane_path
from station_protocol.envelope import STATION, Message
from station_protocol.operations.work import MoveHead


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
    if lane is None:
        heads.add(ctx.tx, log.room.id, commit)
        log.room.head = commit
    else:
        if ctx.me.kind != "human":
            lanes.check_not_anothers(ctx, log, lane)
        heads.move_lane(ctx.tx, log.room.id, lane, commit, log.room.last_seq + 1)
    summary = f"{ctx.me.name} moved the head{f' of {lane}' if lane else ''} to {commit[:12]}"
    data = {"commit": commit}
    log.record("note", "head_moved", STATION, summary, ctx.now, op.message_id, lane=lane, data=data)


def outdated(ctx: Context, log: Log, result: Message) -> str | None:
    """How the head that a result names has moved on, if it has.

    A result that names a lane's head is measured against lanes alone. One that names a present
    head is current, whichever older ones it names too.
    """
    words = hex_words(result.text)
    named = [
        (commit, lane)
        for commit, lane in (heads.starting_like(ctx.tx, log.room.id, words) if words else ())
        if any(same_commit(word, commit) for word in words)
    ]
    moved = None
    for commit, lane in [each for each in named if each[1]] or named:
        head = _head(ctx, log, lane) or commit
        if any(same_commit(word, head) for word in words):
            return None
        whose = f"the head of {lane}" if lane else "the room's head"
        moved = moved or f"it names {commit[:12]}, but {whose} has moved to {head[:12]}"
    return moved


def _head(ctx: Context, log: Log, lane: str | None) -> str | None:
    return heads.of_lane(ctx.tx, log.room.id, lane) if lane else log.room.head
