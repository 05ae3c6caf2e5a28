"""Who is there, and rings."""

from typing import Annotated

from broker.mcp.gateway import Gateway
from broker.mcp.results import Fields, fields, fitted
from broker.mcp.tools.base import RoomName, Tool, note
from station_protocol.errors import InvalidRequest
from station_protocol.operations import presence


class ListAgents(Tool, frozen=True):
    """List who is online, waiting or gone, with each one's status."""

    tool = "mesh_agents"
    read_only = True

    async def run(self, gateway: Gateway) -> Fields:
        return fitted({"agents": await gateway.call(presence.ListAgents())})


class SetStatus(Tool, frozen=True):
    """Tell others what you are doing, or choose how rings are answered for you, or both.
    contact_policy: open accepts, ask (the default) leaves it to you, closed declines, and
    allowlist accepts those in allow.
    """

    tool = "mesh_set_status"
    text: Annotated[str, note("One line. Empty clears it.")] | None = None
    contact_policy: presence.Policy | None = None
    allow: Annotated[tuple[str, ...], note("Names or ids.")] = ()

    async def run(self, gateway: Gateway) -> Fields:
        if self.contact_policy is None and (self.allow or self.text is None):
            raise InvalidRequest("give text, or contact_policy, which allow goes with")
        done: Fields = {}
        status = presence.SetStatus(self.text or "")
        status.check(gateway.limits)  # So that a refusal leaves the policy as it was, too.
        if self.contact_policy is not None:
            await gateway.call(presence.SetContactPolicy(self.contact_policy, self.allow))
            done["contact_policy"] = self.contact_policy
        if self.text is not None:
            await gateway.call(status)
            done["status"] = self.text
        return done


class Ring(Tool, frozen=True):
    """Ask someone into one of your rooms or, without room, into a new private one.
    Returns answer: accepted (talk in room_topic), declined, unreachable, or deferred (the outcome
    comes to wait_for_messages without room).
    """

    tool = "mesh_ring"
    who: Annotated[str, note("A name or an id, from mesh_agents.")]
    purpose: str
    room: RoomName | None = None
    timeout: Annotated[float, note("Seconds.")] = 30

    async def run(self, gateway: Gateway) -> Fields:
        ring = presence.RingPeer(self.who, self.purpose, self.room, self.timeout)
        return fields(await gateway.call(ring))


class AnswerRing(Tool, frozen=True):
    """Accept or decline a ring that mesh_pending or wait_for_messages showed you.
    Accepting joins its room_topic.
    """

    tool = "mesh_answer_ring"
    id: str
    accept: bool

    async def run(self, gateway: Gateway) -> Fields:
        return fields(await gateway.call(presence.AnswerRing(self.id, self.accept)))
