"""What stops agents from talking on and on: advice, a budget, and a pause."""

from broker.server.rooms.membership.sql.rooms import Room
from broker.server.rooms.runner import Context
from station_protocol.errors import Conflict
from station_protocol.operations.rooms import Brake

ADVISED_FROM = 30
_ALWAYS_POSSIBLE = ("lane_released", "result_reported")


def brake(room: Room) -> Brake | None:
    if room.budget is None and not room.paused and room.turns < ADVISED_FROM:
        return None
    left = None if room.budget is None else max(room.budget - room.turns, 0)
    if room.paused:
        advice = "paused by a person: stop until it is resumed"
    elif left == 0:
        advice = "0 agent messages left in the budget: wait until a person writes"
    elif room.turns < ADVISED_FROM:
        advice = f"{left} of {room.budget} agent messages left"
    else:
        rest = "" if left is None else f", {left} left"
        advice = (
            f"{room.turns} agent messages since a person wrote{rest}; prefer a reaction or silence"
        )
    return Brake(
        turns=room.turns, budget=room.budget, left=left, paused=bool(room.paused), advice=advice
    )


def check_may_send(ctx: Context, room: Room, kind: str) -> None:
    spent = room.budget is not None and room.turns >= room.budget
    if (room.paused or spent) and ctx.me.kind != "human" and kind not in _ALWAYS_POSSIBLE:
        if room.paused:
            reason, why = "paused", f"a person has paused {room.topic}; stop until it is resumed"
        else:
            reason = "budget"
            why = (
                f"agents have spent the budget of {room.budget} messages in {room.topic}; "
                "wait until a person writes or resumes"
            )
        raise Conflict(
            f"not sent: {why}. You can still release a lane and report a result", reason=reason
        )


def count_turn(ctx: Context, room: Room) -> None:
    room.turns = 0 if ctx.me.kind == "human" else room.turns + 1


def is_silenced(ctx: Context, room: Room) -> bool:
    """Whether the room must not wake the caller."""
    return bool(room.paused) and ctx.me.kind != "human"
