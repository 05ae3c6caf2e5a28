"""The states of a ring. Each change is made in the scope of the room that the ring leads to.

ringing ──> accepted | declined | unreachable
   └──> deferred ──> accepted | declined | unreachable
"""

from typing import Literal

import msgspec

from broker.server.core.clock import Clock
from broker.server.rooms import bounds
from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import admission, brakes, membership
from broker.server.rooms.runner import DEADLINES, NUDGES, RINGS, Context, reads, writes
from broker.server.rooms.team import runners
from broker.server.store.base import Transaction
from station_protocol.arguments import room_name
from station_protocol.errors import Conflict, Forbidden, InvalidRequest, NotFound, StationError
from station_protocol.hints import with_hint
from station_protocol.operations import presence as ops
from station_protocol.operations.presence import SHOWN_RINGS, Ring, RingPeer
from station_protocol.participants import Author

State = Literal["ringing", "deferred", "accepted", "declined", "unreachable"]


class Record(msgspec.Struct, kw_only=True):
    id: str
    caller: Author
    callee: Author
    purpose: str
    topic: str
    """The room that it leads to, which is also the scope of every change to the ring."""
    new_room: bool
    listed: bool
    rung_at: int
    due_at: int
    """When it lapses or, once answered for good, is forgotten."""
    state: State = "ringing"
    was_deferred: bool = False
    told: bool = False
    named: bool = False
    """Its callee may know the room's name before accepting."""
    void: bool = False
    """Its callee was removed from the room before answering."""

    @property
    def final(self) -> bool:
        return self.state not in ("ringing", "deferred")

    @property
    def untold(self) -> bool:
        """Whether it has an outcome that its caller has yet to get."""
        return self.final and not self.told


def where(tx: Transaction, condition: str, *params: object) -> list[Record]:
    """The oldest first."""
    found = tx.bodies(Record, f"SELECT body FROM rings WHERE {condition}", *params)
    return sorted(found, key=lambda ring: ring.rung_at)


def waiting_for(tx: Transaction, callee: str, state: State) -> list[Record]:
    return where(tx, "callee = ? AND state = ? ORDER BY due_at LIMIT ?", callee, state, SHOWN_RINGS)


def deferred_from(tx: Transaction, caller: str) -> list[Record]:
    which = "caller = ? AND deferred = 1 ORDER BY due_at DESC LIMIT ?"
    return where(tx, which, caller, SHOWN_RINGS)


def touch(ctx: Context, at: int | None = None) -> None:
    """Note in the caller's profile, which outlasts its connection, when it was last seen."""
    ctx.tx.change(
        "INSERT INTO profiles (participant, name, kind, status, last_seen, policy, allowed)"
        " VALUES (?, ?, ?, '', ?, 'ask', '') ON CONFLICT (participant) DO UPDATE"
        " SET name = excluded.name, last_seen = excluded.last_seen",
        *(ctx.me.id, ctx.me.name, ctx.me.kind, at or ctx.now),
    )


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
def set_policy(ctx: Context, op: ops.SetContactPolicy) -> None:
    allowed = [membership.participant(ctx, who).id for who in op.allow]
    touch(ctx)
    sql = "UPDATE profiles SET policy = ?, allowed = ? WHERE participant = ?"
    ctx.tx.change(sql, op.policy, " ".join(allowed), ctx.me.id)


def start(ctx: Context, op: RingPeer, ring_id: str, topic: str) -> Record:
    ring = _find(ctx, ring_id) or _new(ctx, op, ring_id, topic)
    if (ring.caller.id, ring.topic) != (ctx.me.id, topic):
        raise Conflict(f"ring_id {ring_id} is taken; send a fresh one")
    if ring.state == "ringing":
        ctx.tx.announce(RINGS, f"{ring.callee.id} {ring.id}")
    return ring


def get(ctx: Context, ring_id: str, *, as_callee: bool) -> Record:
    ring = _find(ctx, ring_id)
    if ring is None or (ring.callee if as_callee else ring.caller).id != ctx.me.id:
        refusal = NotFound(f"there is no ring {ring_id} for you")
        raise with_hint(refusal, "ring.list", "{} lists those you can answer")
    return ring


def hear(ctx: Context, ring_id: str) -> None:
    ring = _current(ctx, ring_id)
    if ring.state == "ringing":
        state = _by_policy(ctx, ring.caller)
        if not (ctx.caller.grants.may_read_room(ring.topic) and runners.may_ring(ctx, ring.caller)):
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
    still_open = where(ctx.tx, "callee = ? AND state IN ('ringing', 'deferred')", callee.id)
    found = [ring for ring in still_open if ring.topic == topic]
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
    return [
        ring for ring in deferred_from(ctx.tx, ctx.me.id) if ring.id in ring_ids and ring.untold
    ]


def mark_told(ctx: Context, ring_id: str) -> None:
    if (ring := _find(ctx, ring_id)) is not None:
        ring.told = True
        _put(ctx.tx, ring)


def expire(ctx: Context, ring_id: str) -> None:
    ring = _find(ctx, ring_id)
    if ring is not None and ring.due_at <= ctx.clock.steady():
        if ring.final:
            ctx.tx.change("DELETE FROM rings WHERE id = ?", ring.id)
        else:
            _move(ctx, ring, "unreachable")


def drop_all(ctx: Context, topic: str) -> None:
    """The room that they lead to is deleted."""
    for ring in where(ctx.tx, "REPLACE(body, ?, '') <> body", f'"topic":"{topic}"'):
        if ring.topic == topic:
            ctx.tx.change("DELETE FROM rings WHERE id = ?", ring.id)
            ctx.tx.announce(NUDGES, ring.callee.id)


def concerning(ctx: Context) -> list[Record]:
    """Those that wait for the caller's answer, and then its own that were deferred."""
    return waiting_for(ctx.tx, ctx.me.id, "deferred") + deferred_from(ctx.tx, ctx.me.id)


@reads
def list_rings(ctx: Context, op: ops.ListRings) -> list[Ring]:
    return [shown(ctx.clock, ring) for ring in concerning(ctx)]


def _new(ctx: Context, op: RingPeer, ring_id: str, topic: str) -> Record:
    ctx.caller.grants.check_room(topic, write=True)
    listed = named = False
    if op.room is None:
        membership.check_may_open(ctx, ctx.me)
        brakes.check_may_open(ctx)
    else:
        log = admission.open_to_me(ctx, topic)
        listed = bool(log.room.listed)
        named = listed or bool(log.room.private)  # The name of an unlisted public room is its key.
    callee = membership.participant(ctx, op.who)
    if callee.id == ctx.me.id:
        refusal = InvalidRequest("you cannot ring yourself")
        raise with_hint(refusal, "presence.list", "{} lists the others")
    sql = "SELECT state, COUNT(*) FROM rings WHERE caller = ? GROUP BY state"
    counts: dict[str, int] = dict(ctx.tx.all(sql, ctx.me.id))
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


def _find(ctx: Context, ring_id: str) -> Record | None:
    return next(iter(where(ctx.tx, "id = ?", ring_id)), None)


def _by_policy(ctx: Context, caller: Author) -> State:
    sql = "SELECT policy, allowed FROM profiles WHERE participant = ?"
    policy, allowed = ctx.tx.one(sql, ctx.me.id) or ("ask", "")
    if policy == "ask":
        return "deferred"
    welcome = policy == "open" or (policy == "allowlist" and caller.id in allowed.split())
    return "accepted" if welcome else "declined"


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
    _put(ctx.tx, ring)
    ctx.tx.announce(DEADLINES, str(ring.due_at))


def _put(tx: Transaction, ring: Record) -> None:
    who = {"caller": ring.caller.id, "callee": ring.callee.id}
    how = {"state": ring.state, "deferred": int(ring.was_deferred), "due_at": ring.due_at}
    tx.put("rings", "id", id=ring.id, body=ring, **who, **how)
