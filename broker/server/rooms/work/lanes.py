"""Lanes: who holds which work, until a release, a lapse or their leaving."""

import re
from functools import lru_cache
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from broker.server.rooms import bounds
from broker.server.rooms.log import entries
from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import admission
from broker.server.rooms.runner import DEADLINES, Context, reads
from broker.server.store.base import Transaction
from station_protocol.envelope import STATION, Message
from station_protocol.errors import Conflict, Forbidden, InvalidRequest, NotFound
from station_protocol.hints import with_hint
from station_protocol.operations.messages import Say
from station_protocol.operations.work import Lane, ListLanes
from station_protocol.participants import Author

_ABSOLUTE = re.compile(r"\s*(?:[/\\~]|[A-Za-z]:[/\\])")


def put(tx: Transaction, room: int, lane: Lane) -> None:
    row = {"holder": lane.holder.id, "expires_at": lane.expires_at, "body": lane}
    tx.put("lanes", "room, seq", room=room, seq=lane.seq, **row)


def of_room(tx: Transaction, room: int, which: str = "", *params: object) -> list[Lane]:
    sql = f"SELECT body FROM lanes WHERE room = ? {which} ORDER BY seq"
    return tx.bodies(Lane, sql, room, *params)


def held_by(tx: Transaction, room: int, holder: str) -> list[Lane]:
    return of_room(tx, room, "AND holder = ?", holder)


def overlap(one: str, other: str) -> bool:
    """Whether one path is the other, or lies under it. A pattern covers its whole directory."""
    ours, theirs = _covered(one), _covered(other)
    return ours.startswith(theirs) or theirs.startswith(ours)


@reads
def list_lanes(ctx: Context, op: ListLanes) -> list[Lane]:
    log, _ = admission.as_member(ctx, op.room)
    return shown(ctx, of_room(ctx.tx, log.room.id))


def shown(ctx: Context, stored: list[Lane]) -> list[Lane]:
    """Those that are held, with their deadlines by the wall clock."""
    stepped = ctx.clock.stepped()
    return [
        replace(lane, expires_at=lane.expires_at + stepped) if stepped and lane.expires_at else lane
        for lane in stored
        if not _lapsed(ctx, lane)
    ]


def check_free(ctx: Context, log: Log, op: Say, path: str | None) -> None:
    held = _held(ctx, log)
    if path is not None:
        rivals = [lane for lane in held if lane.holder.id != ctx.me.id or not op.renew]
        _check_clear_of(ctx, rivals, path, _is_absolute(op))
    own = sum(lane.holder.id == ctx.me.id for lane in held)
    bounds.check(own, bounds.LANES_PER_HOLDER, "open lanes for one member", "release one")
    bounds.check(len(held), bounds.LANES_PER_ROOM, "open lanes in a room", "release one")


def check_not_anothers(ctx: Context, log: Log, path: str) -> None:
    others = [lane for lane in _held(ctx, log) if lane.holder.id != ctx.me.id]
    _check_clear_of(ctx, others, path, absolute=False)


def claim(ctx: Context, log: Log, message: Message, op: Say) -> None:
    lane = Lane(
        lane=message.lane,
        holder=message.author,
        message_id=message.message_id,
        seq=message.seq,
        expires_at=None,
        ttl=None,
        room_topic=message.room_topic,
        preview=message.preview,
        absolute=_is_absolute(op),
    )
    _hold(ctx, log, lane, op.ttl)


def renew(ctx: Context, log: Log, op: Say, path: str | None) -> Message | None:
    """The caller's open claim on this very lane, if it has one, with its time started anew."""
    if path is None or not op.renew:
        return None
    for lane in held_by(ctx.tx, log.room.id, ctx.me.id):
        if lane.lane == path and not _lapsed(ctx, lane):
            _hold(ctx, log, lane, op.ttl or lane.ttl)
            return entries.find(ctx.tx, log.room.id, lane.message_id) or _recalled(lane, ctx.now)
    return None


def claim_again(ctx: Context, log: Log, original: Message, ttl: float | None) -> None:
    """The repeat of a claim renews its lane. It must not pass for one if the lane is lost."""
    assert original.lane is not None
    for lane in _held(ctx, log):
        if lane.seq == original.seq:
            _hold(ctx, log, lane, ttl or lane.ttl)
            return
    if ctx.me.id in log.roster():  # Who holds what is for members to know.
        check_not_anothers(ctx, log, original.lane)
    raise Conflict(
        f"your claim on {original.lane!r} (seq {original.seq}) was released or has lapsed; "
        "claim the lane again, with a fresh idempotency_key",
        reason="lapsed",
    )


def to_release(ctx: Context, log: Log, claim: str | int | None, path: str | None) -> Lane | None:
    """The open lane that a release names, by its claim or else by its path."""
    for lane in _held(ctx, log):
        if lane.lane == path if claim is None else claim in (lane.message_id, lane.seq):
            if path not in (None, lane.lane):
                raise InvalidRequest(f"that claim is not on {path!r}; give the claim or the lane")
            if lane.holder.id != ctx.me.id and ctx.me.kind != "human":
                raise Forbidden(
                    f"only {lane.holder.name}, who holds it, or a human may release this lane"
                )
            return lane
    if claim is None:
        refusal = NotFound(f"nobody holds {path!r} in {log.room.topic}")
        raise with_hint(refusal, "work.lanes", "{} lists the open ones")
    return None


def release(ctx: Context, log: Log, lane: Lane) -> None:
    ctx.tx.change("DELETE FROM lanes WHERE room = ? AND seq = ?", log.room.id, lane.seq)


def lapse(ctx: Context, log: Log) -> None:
    for lane in of_room(ctx.tx, log.room.id, "AND expires_at <= ?", ctx.clock.steady()):
        _take_back(ctx, log, lane, STATION, "its time ran out")


def release_held(ctx: Context, log: Log, holder: Author, why: str) -> None:
    for lane in held_by(ctx.tx, log.room.id, holder.id):
        _take_back(ctx, log, lane, STATION, why)


def release_all(ctx: Context, log: Log) -> None:
    for lane in of_room(ctx.tx, log.room.id):
        _take_back(ctx, log, lane, ctx.me, "the room is closing")


def _hold(ctx: Context, log: Log, lane: Lane, ttl: float | None) -> None:
    if ttl is not None:
        lane = replace(lane, ttl=ttl, expires_at=ctx.clock.steady() + round(ttl * 1000))
        ctx.tx.announce(DEADLINES, str(lane.expires_at))
    put(ctx.tx, log.room.id, lane)


def _held(ctx: Context, log: Log) -> list[Lane]:
    return [lane for lane in of_room(ctx.tx, log.room.id) if not _lapsed(ctx, lane)]


def _lapsed(ctx: Context, lane: Lane) -> bool:
    return lane.expires_at is not None and lane.expires_at <= ctx.clock.steady()


@lru_cache(maxsize=4 * bounds.LANES_PER_ROOM)  # Each claim is compared with every open lane.
def _covered(path: str) -> str:
    """The segments before the first pattern, each with a slash after it."""
    return "".join(f"{segment}/" for segment in takewhile(_is_literal, path.split("/")))


def _is_literal(segment: str) -> bool:
    return not {"*", "?", "{"} & set(segment)


def _is_absolute(op: Say) -> bool:
    return _ABSOLUTE.match(op.lane or "") is not None


def _tails(path: str) -> list[str]:
    """Where an absolute path may enter the repository, which only its writer knows."""
    segments = path.split("/")
    return ["/".join(segments[at:]) for at, first in enumerate(segments) if _is_literal(first)]


def _collides(one: str, one_absolute: bool, other: str, other_absolute: bool) -> bool:
    if one_absolute == other_absolute:
        return overlap(one, other)
    absolute, relative = (one, other) if one_absolute else (other, one)
    return any(overlap(tail, relative) for tail in (absolute, *_tails(absolute)))


def _check_clear_of(ctx: Context, held: list[Lane], path: str, absolute: bool) -> None:
    for lane in held:
        if lane.lane is not None and _collides(path, absolute, lane.lane, lane.absolute):
            raise Conflict(
                f"{lane.holder.name} holds the lane {lane.lane!r} (seq {lane.seq})"
                f"{'' if lane.lane == path else f', which overlaps {path!r}'}; "
                "take other work, or wait for its release",
                holder=lane.holder,
                lane=next(iter(shown(ctx, [lane])), lane),
            )


def _take_back(ctx: Context, log: Log, lane: Lane, author: Author, why: str) -> None:
    release(ctx, log, lane)
    summary = f"{lane.holder.name}'s lane {lane.lane or f'of seq {lane.seq}'} is free: {why}"
    more: Any = {"in_reply_to": lane.message_id, "lane": lane.lane, "about": lane.holder.id}
    log.record("lane_released", author, summary, ctx.now, **more)


def _recalled(lane: Lane, now: int) -> Message:
    """What is known of a claim that has outlived its entry, which retention removed."""
    more: Any = {"type": "message", "message_id": lane.message_id, "lane": lane.lane}
    topic, kind = lane.room_topic, "lane_claimed"
    return entries.compose(topic, lane.seq, kind, lane.holder, lane.preview, now, **more)
