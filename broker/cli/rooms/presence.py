"""Who is there, and rings."""

from enum import StrEnum
from typing import Annotated

import typer

from broker.cli import jsonlines, options, tables, terminal
from broker.cli.client import Client
from broker.cli.command import Group
from broker.cli.quantities import ago
from broker.cli.tables import Styled
from station_protocol.arguments import room_name
from station_protocol.errors import Conflict, Forbidden, Unreachable
from station_protocol.operations import presence

RingId = Annotated[str, typer.Argument(metavar="ID", help="As `station rings` lists it.")]

_STATES = {"online": "green", "waiting": "yellow", "held": "yellow", "failed": "red", "gone": "dim"}


class Policy(StrEnum):
    open = "open"
    ask = "ask"
    allowlist = "allowlist"
    closed = "closed"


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


async def ring(
    client: Client,
    who: options.Who,
    purpose: Annotated[str, typer.Argument(metavar="PURPOSE", help="Why you ring.")],
    room: Annotated[
        str | None,
        typer.Option("--room", metavar="ROOM", help="One of yours. Default: a new private one."),
    ] = None,
    timeout: Annotated[float, options.seconds("--timeout", "How long to ring.")] = 30,
) -> None:
    """Ask a peer into a room, and learn whether it heard you."""
    async with client.connect() as node:
        rung = await node.ring(who, purpose, room, timeout)
    _show_answer(rung, client.json)
    if rung.answer == "unreachable":
        raise Unreachable(
            f"{rung.callee.name} is offline or silent; mention them in a room instead"
        )
    if rung.answer == "declined":
        raise Forbidden(f"{rung.callee.name} declined the ring")
    if rung.answer == "deferred" and not client.json:
        terminal.note(f"{rung.callee.name} can answer later; `station wait-any` will tell you")


async def list_rings(client: Client) -> None:
    """List the rings that wait for your answer, and your own deferred ones."""

    def row(ring: presence.Ring) -> tuple[object, ...]:
        room = ring.room_topic and room_name(ring.room_topic)
        answer = ring.answer + (f", in {room}" if room else "")
        return ring.id, ring.caller.name, ring.callee.name, answer, ring.purpose

    listed = await client.call(presence.ListRings())
    tables.show(listed, client.json, "ID|FROM|TO|ANSWER|PURPOSE", row, "no rings")


async def accept(client: Client, id: RingId) -> None:
    """Accept a ring, which puts you both in its room."""
    await _answer(client, id, "accepted")


async def decline(client: Client, id: RingId) -> None:
    """Decline a ring."""
    await _answer(client, id, "declined")


async def policy(
    client: Client,
    policy: Annotated[
        Policy,
        typer.Argument(
            metavar="POLICY", help="open accepts, ask defers, closed declines; allowlist."
        ),
    ],
    allow: Annotated[
        list[str] | None, typer.Argument(metavar="WHO...", help="With allowlist: whom to accept.")
    ] = None,
) -> None:
    """Choose how rings are answered for you."""
    await client.call(presence.SetContactPolicy(policy.value, tuple(allow or ())))
    words = f"your contact policy is {policy}"
    jsonlines.done(client.json, words, policy=policy.value, allow=allow or [])


async def _answer(client: Client, id: str, wanted: presence.Answer) -> None:
    answered = await client.call(presence.AnswerRing(id, wanted == "accepted"))
    _show_answer(answered, client.json)
    if answered.answer != wanted:
        raise Conflict(f"the ring was {answered.answer} already, and the first answer stands")


def _show_answer(ring: presence.Ring, json: bool) -> None:
    if json:
        jsonlines.emit(ring)
    else:
        where = ring.room_topic if ring.answer == "accepted" else None
        terminal.out(terminal.clean(f"{ring.answer} {where or ''}".strip()))


rings = Group(
    "List and answer rings; set your contact policy.",
    {"list": list_rings, "accept": accept, "decline": decline, "policy": policy},
)
