"""The states of a ring. Each change is made in the scope of the room that the ring leads to.

ringing ──> accepted | declined | unreachable
   └──> deferred ──> accepted | declined | unreachable
"""

from broker.server.core.clock import Clock
from broker.server.rooms import bounds
from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import admission, brakes, membership
from broker.server.rooms.presence.sql import profiles, rings
from broker.server.rooms.presence.sql.rings import Record, State
from broker.server.rooms.runner import DEADLINES, NUDGES, RINGS, Context, reads, writes
from broker.server.rooms.team import guests
from station_protocol.arguments import room_name
from station_protocol.errors import Conflict, Forbidden, InvalidRequest, NotFound, StationError
from station_protocol.hints import with_hint
from station_protocol.operations.presence import (
    SHOWN_RINGS,
    ListRings,
    Ring,
    RingPeer,
    SetContactPolicy,
)
from station_protocol.participants import Author

__all__ = ["Record"]


def policy_answer(policy: str, allowed: list[str], caller: str) -> State:
    if policy == "ask":
        return "deferred"
    welcome = policy == "open" or (policy == "allowlist" and caller in allowed)
    return "accepted" if welcome else "declined"


def shown(clock: Clock, ring: Record) -> Ring:
    return Ring(
        id=ring.id,
        caller=ring.caller,
        callee=ring.callee,
        purpose=ring.purpose,
        answer="unreachable" if ring.state == "ringing" else ring.state,
        room_topic=ring.topic if ring.listed or ring.state == "accepted" else None,
        rung_at=ring.rung_at,
        expires_at=None if ring.final else ring.due_at + clock.stepped(),
        room_name=room_name(ring.topic) if ring.named else None,
        new_room=ring.new_room,
    )


@writes
def set_policy(ctx: Context, op: SetContactPolicy) -> None:
    allowed = [membership.participant(ctx, who).id for who in op.allow]
    profiles.touch(ctx.tx, ctx.me, ctx.now)
    profiles.set_policy(ctx.tx, ctx.me.id, op.policy, allowed)


def start(ctx: Context, op: RingPeer, ring_id: str, topic: str) -> Record:
    ring = rings.get(ctx.tx, ring_id) or _new(ctx, op, ring_id, topic)
    if (ring.caller.id, ring.topic) != (ctx.me.id, topic):
        raise Conflict(f"ring_id {ring_id} is taken; send a fresh one")
    if ring.state == "ringing":
        ctx.tx.announce(RINGS, f"{ring.callee.id} {ring.id}")
    return ring


def get(ctx: Context, ring_id: str, *, as_callee: bool) -> Record:
    ring = rings.get(ctx.tx, ring_id)
    if ring is None or (ring.callee if as_callee else ring.caller).id != ctx.me.id:
        refusal = NotFound(f"there is no ring {ring_id} for you")
        raise with_hint(refusal, "ring.list", "{} lists those you can answer")
    return ring


def hear(ctx: Context, ring_id: str) -> None:
    ring = _current(ctx, ring_id)
    if ring.state == "ringing":
        state = policy_answer(*profiles.policy(ctx.tx, ctx.me.id), ring.caller.id)
        if not (ctx.caller.grants.may_read_room(ring.topic) and guests.may_ring(ctx, ring.caller)):
            state = "declined"
        if state == "accepted":
            try:
                _check_can_meet(ctx, ring)
            except StationError:
                state = "declined"
        _move(ctx, ring, state)


def answer(ctx: Context, ring_id: str, accept: bool) -> Ring:
    ring = _current(ctx, ring_id)
    if accept and ring.void:
        raise Forbidden("you were removed from that room since this ring; ask for an invitation")
    if not ring.final:
        if accept:
            _check_can_meet(ctx, ring)
        _move(ctx, ring, "accepted" if accept else "declined")
    return shown(ctx.clock, ring)


def void(ctx: Context, topic: str, callee: Author) -> bool:
    """Take back the open rings that would let someone into a room. False if there were none."""
    found = [ring for ring in rings.open_for(ctx.tx, callee.id) if ring.topic == topic]
    for ring in found:
        ring.void = True
        _move(ctx, ring, "unreachable")
    return bool(found)


def give_up(ctx: Context, ring_id: str) -> Record:
    ring = get(ctx, ring_id, as_callee=False)
    if ring.state == "ringing":
        _move(ctx, ring, "unreachable")
    return ring


def untold(ctx: Context, ring_ids: list[str]) -> list[Record]:
    """Those of the ids that are outcomes of the caller's own, and new to it."""
    own = rings.deferred_from(ctx.tx, ctx.me.id, SHOWN_RINGS)
    return [ring for ring in own if ring.id in ring_ids and ring.untold]


def mark_told(ctx: Context, ring_id: str) -> None:
    if (ring := rings.get(ctx.tx, ring_id)) is not None:
        ring.told = True
        rings.put(ctx.tx, ring)


def expire(ctx: Context, ring_id: str) -> None:
    ring = rings.get(ctx.tx, ring_id)
    if ring is not None and ring.due_at <= ctx.clock.steady():
        if ring.final:
            rings.drop(ctx.tx, ring.id)
        else:
            _move(ctx, ring, "unreachable")


def unheard(ctx: Context, callees: list[str]) -> list[Record]:
    return [
        ring
        for callee in callees
        for ring in rings.waiting_for(ctx.tx, callee, "ringing", SHOWN_RINGS)
    ]


def concerning(ctx: Context) -> list[Record]:
    """Those that wait for the caller's answer, and then its own that were deferred."""
    return [
        *rings.waiting_for(ctx.tx, ctx.me.id, "deferred", SHOWN_RINGS),
        *rings.deferred_from(ctx.tx, ctx.me.id, SHOWN_RINGS),
    ]


@reads
def list_rings(ctx: Context, op: ListRings) -> list[Ring]:
    return [shown(ctx.clock, ring) for ring in concerning(ctx)]


def _new(ctx: Context, op: RingPeer, ring_id: str, topic: str) -> Record:
    ctx.caller.grants.check_room(topic, write=True)
    listed = named = False
    if op.room is None:
        membership.check_may_open(ctx, ctx.me)
        brakes.check_may_open(ctx)
    else:
        log, _ = admission.as_member(ctx, topic)
        log.require_open()
        listed = bool(log.room.listed)
        named = listed or bool(log.room.private)  # The name of an unlisted public room is its key.
    callee = membership.participant(ctx, op.who)
    if callee.id == ctx.me.id:
        raise with_hint(
            InvalidRequest("you cannot ring yourself"), "presence.list", "{} lists the others"
        )
    counts = rings.count_from(ctx.tx, ctx.me.id)
    waiting = counts.get("ringing", 0) + counts.get("deferred", 0)
    bounds.check(waiting, bounds.PENDING_RINGS, "pending rings for a caller", "wait for answers")
    bounds.check(sum(counts.values()), bounds.REMEMBERED_RINGS, "recent rings", "ring again later")
    ring = Record(
        id=ring_id,
        caller=ctx.me,
        callee=callee,
        purpose=op.purpose,
        topic=topic,
        new_room=op.room is None,
        listed=listed,
        named=named,
        rung_at=ctx.now,
        due_at=ctx.clock.steady() + round(op.timeout_seconds * 1000),
    )
    _save(ctx, ring)
    return ring


def _current(ctx: Context, ring_id: str) -> Record:
    """A ring to the caller, lapsed if its time is up, whether or not a sweep has come by."""
    ring = get(ctx, ring_id, as_callee=True)
    if not ring.final and ring.due_at <= ctx.clock.steady():
        _move(ctx, ring, "unreachable")
    return ring


def _check_can_meet(ctx: Context, ring: Record) -> None:
    ctx.caller.grants.check_room(ring.topic, write=False)
    log = Log.find(ctx, ring.topic)
    if log is None:
        membership.check_may_open(ctx, ring.caller)
    elif ring.new_room or log.room.closed or ring.caller.id not in log.roster():
        raise Conflict(
            f"{ring.caller.name} can no longer let you into that room; decline, or ring back"
        )
    if log is None or ring.callee.id not in log.roster():
        admission.check_has_space(ctx, log, ring.callee)


def _move(ctx: Context, ring: Record, state: State) -> None:
    if state == "accepted":
        log = Log.find(ctx, ring.topic) or membership.create(
            ctx, ring.topic, ring.caller, ring.purpose, private=True, listed=False
        )
        if ring.callee.id not in log.roster():
            admission.let_in(ctx, log, ring.callee)
    ring.state = state
    ring.was_deferred |= state == "deferred"
    kept = bounds.DEFERRED_RING_MS if ring.was_deferred else bounds.ANSWERED_RING_MS
    ring.due_at = ctx.clock.steady() + kept
    _save(ctx, ring)
    ctx.tx.announce(NUDGES, ring.caller.id)
    ctx.tx.announce(NUDGES, ring.callee.id)


def _save(ctx: Context, ring: Record) -> None:
    rings.put(ctx.tx, ring)
    ctx.tx.announce(DEADLINES, str(ring.due_at))
