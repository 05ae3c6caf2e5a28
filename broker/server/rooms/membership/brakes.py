"""What stops agents from talking on and on: advice, a budget, and a pause.

A room's own budget counts the messages of all agents. Without one, the default counts and refuses
only those of automated callers. What is stored past a spent budget wakes nobody meanwhile.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import members, rooms
from broker.server.rooms.membership.rooms import Room
from broker.server.rooms.runner import Context
from station_protocol.envelope import STATION
from station_protocol.errors import Conflict
from station_protocol.operations.rooms import ADDRESSEES, Brake

DEFAULT_BUDGET = 200
ADVISED_FROM = 30
REASONS = ("paused", "budget")
"""Those of a refusal by a brake."""
_RESULTS_PAST_BUDGET = 100
_LATELY_MS = 86_400_000


def left(room: Room, *, automated: bool) -> int | None:
    """It is below 0 once results were stored past the budget."""
    if room.budget is not None:
        return room.budget - room.turns
    return DEFAULT_BUDGET - room.automated_turns if automated else None


def is_on(room: Room, *, automated: bool) -> bool:
    if room.budget is not None:
        return bool(room.paused) or room.turns >= room.budget
    return bool(room.paused) or (automated and room.automated_turns >= DEFAULT_BUDGET)


def brake(ctx: Context, room: Room) -> Brake | None:
    if room.budget is None and not room.paused and room.turns < ADVISED_FROM:
        return None
    concerned = room.automated_turns >= ADVISED_FROM and (
        ctx.caller.automated or ctx.caller.operator or ctx.me.kind == "human"
    )
    rest = left(room, automated=concerned)
    budget = DEFAULT_BUDGET if room.budget is None and rest is not None else room.budget
    rest = rest and max(rest, 0)
    if room.paused:
        advice = "paused by a person: stop until it is resumed"
    elif rest == 0:
        cure = "`station room resume` renews it" * ctx.caller.operator
        advice = f"0 agent messages left in the budget: {cure or 'wait until a person writes'}"
    elif room.turns < ADVISED_FROM:
        advice = f"{rest} of {budget} agent messages left"
    else:
        more = "" if rest is None else f", {rest} left"
        advice = (
            f"{room.turns} agent messages since a person wrote{more}; prefer a reaction or silence"
        )
    return Brake(
        turns=room.turns, budget=budget, left=rest, paused=bool(room.paused), advice=advice
    )


def check_may_send(ctx: Context, room: Room, kind: str) -> None:
    automated = ctx.caller.automated
    if not is_on(room, automated=automated) or ctx.me.kind == "human" or kind == "lane_released":
        return
    if kind != "result_reported":
        raise _refusal(room, "not sent", ". You can still release a lane and report a result")
    if automated and (left(room, automated=True) or 0) <= -_RESULTS_PAST_BUDGET:
        raise _refusal(room, "not sent")


def check_may_open(ctx: Context) -> None:
    """Or a team would just move on to a new room, with a new budget."""
    if ctx.caller.automated:
        for room, _ in rooms.of_participant(ctx.tx, ctx.me.id, members.MEMBER):
            lately = not room.closed and ctx.now - room.last_at < _LATELY_MS
            if lately and is_on(room, automated=True):
                raise _refusal(room, "no room was opened")


def count_turn(ctx: Context, log: Log, *, automated: bool) -> None:
    """Of an agent, for the entry that it has just written."""
    room = log.room
    was_free = not is_on(room, automated=True)
    room.turns += 1
    room.automated_turns += automated
    if was_free:
        room.budget_seq = room.last_seq
        if automated and is_on(room, automated=True):
            people = members.people(ctx.tx, room.id, ADDRESSEES)
            summary = f"{_spent(room)}, and wait until a person writes or resumes"
            log.record("budget_spent", STATION, summary, ctx.now, to=people)


@contextmanager
def easing(ctx: Context, log: Log) -> Iterator[None]:
    """Around whatever may take the brake off, which wakes those whose sends it refused."""
    was_on = is_on(log.room, automated=True)
    yield
    if was_on:
        _release(ctx, log)


def renew(ctx: Context, log: Log) -> None:
    """A person has written, or resumed."""
    with easing(ctx, log):
        log.room.turns = log.room.automated_turns = 0
        log.room.budget_seq = log.room.last_seq


def hold(ctx: Context, topic: str) -> None:
    """After a refusal, which has no way to store anything."""
    if log := Log.find(ctx, topic):
        ctx.tx.change(f"UPDATE members SET held = 1 WHERE {members.ONE}", log.room.id, ctx.me.id)
        _release(ctx, log)


def wakes_until(ctx: Context, room: Room) -> int:
    """The last `seq` that may end a wait of the caller."""
    if ctx.me.kind == "human" or not is_on(room, automated=ctx.caller.automated):
        return room.last_seq
    return 0 if room.paused else room.budget_seq


def _release(ctx: Context, log: Log) -> None:
    if not is_on(log.room, automated=True):
        all_held = "WHERE room = ? AND held = 1"
        held = ctx.tx.column(f"SELECT participant FROM members {all_held}", log.room.id)
        ctx.tx.change(f"UPDATE members SET held = 0 {all_held}", log.room.id)
        if held := [who for who in held if who in log.roster()]:
            summary = "the brake is off: go on, and send again what it refused"
            log.record("brake_released", STATION, summary, ctx.now, to=held)


def _spent(room: Room) -> str:
    budget = DEFAULT_BUDGET if room.budget is None else room.budget
    return f"agents have spent the budget of {budget} messages"


def _refusal(room: Room, what: str, more: str = "") -> Conflict:
    if room.paused:
        why = f"a person has paused {room.topic}; stop until it is resumed"
    else:
        why = f"{_spent(room)} in {room.topic}; wait until a person writes or resumes"
    return Conflict(f"{what}: {why}{more}", reason="paused" if room.paused else "budget")
