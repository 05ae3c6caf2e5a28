"""Lanes: who holds which work, until a release, a lapse or their leaving."""

from msgspec.structs import replace

from broker.rooms import admission, bounds
from broker.rooms.log import Log
from broker.rooms.runner import DEADLINES, Context
from broker.store.rooms import entries, lanes
from station_protocol.envelope import STATION, Message
from station_protocol.errors import Conflict, Forbidden
from station_protocol.operations.messages import Say
from station_protocol.operations.work import Lane, ListLanes
from station_protocol.participants import Author


def overlap(one: str, other: str) -> bool:
    """Whether one path is the other, or lies under it."""
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


def list_lanes(ctx: Context, op: ListLanes) -> list[Lane]:
    log, _ = admission.as_member(ctx, op.room)
    return lanes.of_room(ctx.tx, log.room.id)


def check_free(ctx: Context, log: Log, path: str | None) -> None:
    held = [lane for lane in lanes.of_room(ctx.tx, log.room.id) if not _lapsed(lane, ctx.now)]
    own = 0
    for lane in held:
        if lane.holder.id == ctx.me.id:
            own += 1
        elif path is not None and lane.lane is not None and overlap(path, lane.lane):
            raise Conflict(
                f"{lane.holder.name} holds the lane {lane.lane!r} (seq {lane.seq})"
                f"{'' if lane.lane == path else f', which overlaps {path!r}'}; "
                "take other work, or wait for its release",
                holder=lane.holder,
                lane=lane,
            )
    bounds.check(own, bounds.LANES_PER_HOLDER, "open lanes for one member", "release one")
    bounds.check(len(held), bounds.LANES_PER_ROOM, "open lanes in a room", "release one")


def claim(ctx: Context, log: Log, message: Message, ttl: float | None) -> None:
    lane = Lane(
        lane=message.lane,
        holder=message.author,
        message_id=message.message_id,
        seq=message.seq,
        expires_at=None,
        ttl=None,
        room_topic=message.room_topic,
        preview=message.preview,
    )
    _hold(ctx, log, lane, ttl)


def renew(ctx: Context, log: Log, op: Say, path: str | None) -> Message | None:
    """The caller's open claim on this very lane, if it has one, with its time started anew."""
    if path is None:
        return None
    for lane in lanes.held_by(ctx.tx, log.room.id, ctx.me.id):
        if lane.lane == path and not _lapsed(lane, ctx.now):
            _hold(ctx, log, lane, op.ttl or lane.ttl)
            return entries.by_id(ctx.tx, log.room.id, lane.message_id) or _recalled(lane, ctx.now)
    return None


def to_release(ctx: Context, log: Log, op: Say) -> Lane | None:
    """The open lane that a release names."""
    for lane in lanes.of_room(ctx.tx, log.room.id):
        if lane.message_id == op.in_reply_to and not _lapsed(lane, ctx.now):
            if lane.holder.id != ctx.me.id and ctx.me.kind != "human":
                raise Forbidden(
                    f"only {lane.holder.name}, who holds it, or a human may release this lane"
                )
            return lane
    return None


def release(ctx: Context, log: Log, lane: Lane) -> None:
    lanes.drop(ctx.tx, log.room.id, lane.seq)


def lapse(ctx: Context, log: Log) -> None:
    for lane in lanes.of_room(ctx.tx, log.room.id):
        if _lapsed(lane, ctx.now):
            _take_back(ctx, log, lane, STATION, "its time ran out")


def release_held(ctx: Context, log: Log, holder: Author) -> None:
    for lane in lanes.held_by(ctx.tx, log.room.id, holder.id):
        _take_back(ctx, log, lane, STATION, "its holder left")


def release_all(ctx: Context, log: Log) -> None:
    for lane in lanes.of_room(ctx.tx, log.room.id):
        _take_back(ctx, log, lane, ctx.me, "the room is closing")


def _hold(ctx: Context, log: Log, lane: Lane, ttl: float | None) -> None:
    if ttl is not None:
        lane = replace(lane, ttl=ttl, expires_at=ctx.now + round(ttl * 1000))
        ctx.tx.announce(DEADLINES, str(lane.expires_at))
    lanes.put(ctx.tx, log.room.id, lane)


def _lapsed(lane: Lane, now: int) -> bool:
    return lane.expires_at is not None and lane.expires_at <= now


def _take_back(ctx: Context, log: Log, lane: Lane, author: Author, why: str) -> None:
    release(ctx, log, lane)
    what = lane.lane or f"of seq {lane.seq}"
    log.record(
        "note",
        "lane_released",
        author,
        f"{lane.holder.name}'s lane {what} is free: {why}",
        ctx.now,
        in_reply_to=lane.message_id,
        lane=lane.lane,
        about=lane.holder.id,
    )


def _recalled(lane: Lane, now: int) -> Message:
    """What is known of a claim that has outlived its entry, which retention removed."""
    return Message(
        message_id=lane.message_id,
        room_topic=lane.room_topic,
        sent_at=now,
        sender=lane.holder.id,
        kind="lane_claimed",
        text=lane.preview,
        seq=lane.seq,
        author=lane.holder,
        mentions=[],
        type="message",
        lane=lane.lane,
    )
