"""Who is there, and rings."""

from typing import Annotated

from broker.cli import jsonlines, tables, terminal
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.plain import confirms, lists
from broker.cli.quantities import ago
from broker.cli.tables import Styled
from station_protocol.arguments import room_name
from station_protocol.errors import Conflict, Forbidden, Unreachable
from station_protocol.operations import presence

RingId = Annotated[str, "As `station rings` lists it."]

_STATES = {"online": "green", "waiting": "yellow", "held": "yellow", "failed": "red", "gone": "dim"}


@command("agents")
async def agents(client: Client) -> None:
    """List who is online, waiting or gone."""

    def row(agent: presence.Agent) -> tuple[object, ...]:
        state = {"gone": f"gone, seen {ago(agent.last_seen)}"}.get(agent.state, agent.state)
        state += f" for {agent.waiting_on}" if agent.waiting_on else ""
        state += f": {agent.problem}" if agent.problem else ""
        name = agent.name + f" (guest of {agent.guest})" * bool(agent.guest)
        name += " (you)" * (agent.id == node.id)
        return Styled(name, "bold"), agent.kind, Styled(state, _STATES[agent.state]), agent.status

    async with client.connect() as node:
        listed = await node.agents()
    tables.show(listed, client.json, "NAME|KIND|STATE|STATUS", row, "nobody has been here")


@command(
    "ring",
    purpose="Why you ring.",
    room="ROOM  One of yours. Default: a new private one.",
    timeout_seconds="--timeout TIME  How long to ring.",
)
async def ring(client: Client, op: presence.RingPeer) -> None:
    """Ask a peer into a room, and learn whether it heard you."""
    async with client.connect() as node:
        rung = await node.ring(op.who, op.purpose, op.room, op.timeout_seconds)
    _show_answer(rung, client.json)
    if rung.answer == "unreachable":
        raise Unreachable(
            f"{rung.callee.name} is offline or silent; mention them in a room instead"
        )
    if rung.answer == "declined":
        raise Forbidden(f"{rung.callee.name} declined the ring")
    if rung.answer == "deferred" and not client.json:
        terminal.note(f"{rung.callee.name} can answer later; `station wait-any` will tell you")


@lists(presence.ListRings, "ID|FROM|TO|ANSWER|PURPOSE", "no rings")
def _ring(ring: presence.Ring) -> tuple[object, ...]:
    """List the rings that wait for your answer, and your own deferred ones."""
    room = ring.room_topic and room_name(ring.room_topic)
    answer = ring.answer + (f", in {room}" if room else "")
    return ring.id, ring.caller.name, ring.callee.name, answer, ring.purpose


@command("rings accept")
async def accept(client: Client, id: RingId) -> None:
    """Accept a ring, which puts you both in its room."""
    await _answer(client, id, "accepted")


@command("rings decline")
async def decline(client: Client, id: RingId) -> None:
    """Decline a ring."""
    await _answer(client, id, "declined")


async def _answer(client: Client, id: str, wanted: presence.Answer) -> None:
    answered = await client.call(presence.AnswerRing(id, wanted == "accepted"))
    _show_answer(answered, client.json)
    if answered.answer != wanted:
        raise Conflict(f"the ring was {answered.answer} already, and the first answer stands")


def _show_answer(ring: presence.Ring, json: bool) -> None:
    where = ring.room_topic if ring.answer == "accepted" else None
    jsonlines.result(json, ring, f"{ring.answer} {where or ''}".strip())


confirms(
    presence.SetContactPolicy,
    lambda op, _: (f"your contact policy is {op.policy}", {"policy": op.policy, "allow": op.allow}),
    allow="[WHO...]  With allowlist: whom to accept.",
)
confirms(
    presence.SetStatus,
    lambda op, _: ("status set" if op.text.strip() else "status cleared", {"status": op.text}),
)
