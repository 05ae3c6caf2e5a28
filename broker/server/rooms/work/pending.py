"""Summaries of open work: one participant's in all its rooms, and everybody's in one room."""

from collections import Counter, defaultdict
from typing import TypeVar

from broker.server.rooms import bounds
from broker.server.rooms.log import entries, events, mentions, reading, tallies
from broker.server.rooms.membership import admission, members, membership, rooms
from broker.server.rooms.membership.members import INVITED, MEMBER
from broker.server.rooms.presence import rings
from broker.server.rooms.runner import Context, reads
from broker.server.rooms.work import asks, heads, lanes, reviews
from broker.server.rooms.work.results import status_of
from broker.server.rooms.work.reviews import in_short
from station_protocol.arguments import room_topic
from station_protocol.operations import work as ops

T = TypeVar("T")
Place = tuple[int, int]
"""A room's id and a `seq` in it."""

_COUNTED = bounds.COUNTED_PER_ROOM


class _Cut:
    """Shortens lists, and keeps count of what it left out."""

    def __init__(self, ctx: Context, limit: int) -> None:
        self._ctx = ctx
        self._limit = limit
        self.left_out: Counter[str] = Counter()

    def __call__(self, name: str, found: list[T]) -> list[T]:
        if len(found) > self._limit:
            self.left_out[name] += len(found) - self._limit
        return found[: self._limit]

    def items(self, name: str, places: list[Place]) -> list[ops.Item]:
        """The first of `places`, room by room and in the order of the log."""
        by_room: dict[int, list[int]] = defaultdict(list)
        for room, seq in self(name, places):
            by_room[room].append(seq)
        return [one for room, seqs in by_room.items() for one in asks.items(self._ctx, room, seqs)]


@reads
def pending(ctx: Context, op: ops.GetPending) -> ops.Pending:
    tx, me, cut = ctx.tx, ctx.me.id, _Cut(ctx, op.limit)
    mine = rooms.of_participant(tx, me, MEMBER)
    live = [room.id for room, _ in mine if not room.closed]
    kept, is_person = mentions.kept(tx, me, _COUNTED), ctx.me.kind == "human"

    def calling(audience: str) -> list[Place]:
        return [
            (room, seq)
            for room in dict.fromkeys(room for room, _, _ in kept)
            for seq in mentions.kept_for(tx, room, me, audience, _COUNTED)
        ] + [
            (room.id, seq)
            for room, read_seq in mine
            if read_seq < room.last_seq
            for seq in mentions.newest(tx, room.id, audience, me, read_seq, _COUNTED)
        ]

    # Agents heed all that people write, but that must not push out what names the reader.
    called = calling(me) + ([] if is_person else calling(mentions.EVERYONE))
    if op.mentions_only:
        mine, live = [], []

    def put_to_me(kind: str) -> list[Place]:
        return [
            (room, seq)
            for audience in (me, asks.ANYONE)
            for room in live
            for seq in asks.put_to(tx, room, kind, audience, me, _COUNTED)
        ]

    unresolved = [f for room in live for f in reviews.unresolved(tx, room)]
    unresolved = [
        f for f in unresolved if reviews.concerns(f, me) or (is_person and not reviews.rank(f))
    ]
    # It is your move on another's open finding, and on your own once it is answered.
    unresolved.sort(
        key=lambda f: ((f.author.id == me) != (f.status == "answered"), reviews.rank(f))
    )
    invited = [
        room.topic
        for room, _ in rooms.of_participant(tx, me, INVITED)
        if not room.closed and ctx.caller.grants.may_read_room(room.topic)
    ]
    owed = [(room, seq) for room in live for seq in asks.asked_by(tx, room, me, _COUNTED)]
    held = [lane for room in live for lane in lanes.held_by(tx, room, me)]
    rung = [rings.shown(ctx.clock, ring) for ring in rings.concerning(ctx) if not ring.told]
    return ops.Pending(
        mentions=cut.items("mentions", list(dict.fromkeys(called))),
        questions=cut.items("questions", put_to_me("question_asked")),
        tasks=cut.items("tasks", put_to_me("task_handed_over")),
        lanes=cut("lanes", lanes.shown(ctx, held)),
        findings=[in_short(finding) for finding in cut("findings", unresolved)],
        rings=cut("rings", rung),
        invitations=cut("invitations", invited),
        owed=cut.items("owed", owed),
        unread=cut("unread", _unread(ctx, _before_kept(mine, kept, (mentions.OFFERED,)))),
        left_out=dict(cut.left_out),
    )


@reads
def overview(ctx: Context, op: ops.GetOverview) -> ops.Overview:
    log, seat = admission.as_member(ctx, op.room)
    tx, room, cut = ctx.tx, log.room.id, _Cut(ctx, bounds.SHOWN_IN_OVERVIEW)
    asked: dict[str, list[Place]] = defaultdict(list)
    for seq, kind in asks.newest(tx, room, 10 * _COUNTED):
        asked[kind].append((room, seq))
    reported = entries.at(tx, room, cut("claims", reviews.newest_results(tx, room)))
    unresolved = sorted(reviews.unresolved(tx, room), key=reviews.rank)
    by_people = mentions.newest_of_people(tx, room, bounds.SHOWN_FROM_PEOPLE)
    return ops.Overview(
        room=membership.info(ctx, log.room, seat),
        pins=asks.items(ctx, room, list(events.pinned(tx, room)), bounds.SHOWN_LEAD_CHARS),
        from_people=asks.items(ctx, room, by_people, bounds.SHOWN_LEAD_CHARS),
        members=members.listing(tx, room),
        lanes=lanes.shown(ctx, lanes.of_room(tx, room)),
        questions=cut.items("questions", asked["question_asked"]),
        tasks=cut.items("tasks", asked["task_handed_over"]),
        claims=[status_of(ctx, log, claim) for claim in reported],
        findings=[in_short(finding) for finding in cut("findings", unresolved)],
        verdicts=cut("verdicts", reviews.verdicts(ctx, log)),
        heads=dict(cut("heads", heads.of_lanes(ctx, room, _COUNTED))),
        left_out=dict(cut.left_out),
    )


def activity(ctx: Context, op: ops.WaitAny) -> ops.Activity:
    """What `wait_any` would return now."""
    cursors = {room_topic(room): seq for room, seq in op.cursors.items()}
    states = (mentions.OFFERED, mentions.SKIPPED) if op.mentions_only else (mentions.OFFERED,)
    positions = rooms.of_participant(ctx.tx, ctx.me.id, MEMBER)
    positions = _before_kept(positions, mentions.kept(ctx.tx, ctx.me.id, _COUNTED), states)
    positions = [(room, max(seq, cursors.get(room.topic, 0))) for room, seq in positions]
    mine = [(room, seq) for room, seq in positions if reading.has_news(ctx, room, seq, op)]
    concerning = rings.concerning(ctx)
    outcomes = [ring for ring in concerning if ring.untold]
    incoming = [ring for ring in concerning if ring.callee.id == ctx.me.id]
    unread = _unread(ctx, mine)
    shown = [rings.shown(ctx.clock, ring) for ring in incoming + outcomes]
    return ops.Activity(rooms=unread, rings=shown, timed_out=not (unread or shown))


def _before_kept(
    positions: list[tuple[rooms.Room, int]],
    kept: list[tuple[int, int, str]],
    states: tuple[str, ...],
) -> list[tuple[rooms.Room, int]]:
    """Each position, or the one just before the room's first pending mention in those states."""
    first = {room: seq for room, seq, state in kept if state in states}  # The oldest comes last.
    return [(room, min(seq, first.get(room.id, seq + 1) - 1)) for room, seq in positions]


def _unread(ctx: Context, cursors: list[tuple[rooms.Room, int]]) -> list[ops.Unread]:
    return [
        ops.Unread(room_topic=room.topic, unread=count, after_seq=seq, last_seq=room.last_seq)
        for room, seq in cursors
        if (count := tallies.count_unseen(ctx.tx, room, ctx.me.id, seq))
    ]
