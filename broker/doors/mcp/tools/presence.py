"""Who is there, and rings."""

from broker.doors.mcp.form import Form, Result
from broker.doors.mcp.gateway import Gateway
from broker.doors.mcp.results import Fields
from broker.doors.mcp.tools.base import Tool
from station_protocol.errors import InvalidRequest
from station_protocol.operations import presence


class ListAgents(Tool, frozen=True):
    """List who is online, waiting or gone."""

    tool = "mesh_agents"
    read_only = True

    async def run(self, gateway: Gateway, form: Form) -> Result:
        return form.of(await gateway.call(presence.ListAgents()), "agents")


class SetStatus(Tool, frozen=True):
    """Tell others what you are doing, or set how rings are answered (allow: for allowlist)."""

    tool = "mesh_set_status"
    meant = ("text",)
    text: str | None = None
    contact_policy: presence.Policy | None = None
    allow: tuple[str, ...] = ()

    async def run(self, gateway: Gateway, form: Form) -> Result:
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
        return form.receipt("done", **done)


class Ring(Tool, frozen=True):
    """Ask someone into your room, or a new private one. If it is deferred, the outcome comes to
    wait_for_messages without room.
    """

    tool = "mesh_ring"
    who: str
    purpose: str
    room: str | None = None
    timeout: float = 30

    async def run(self, gateway: Gateway, form: Form) -> Result:
        ring = presence.RingPeer(self.who, self.purpose, self.room, self.timeout)
        return form.of(await gateway.call(ring))


class AnswerRing(Tool, frozen=True):
    """Accept a ring, which joins its room, or decline it."""

    tool = "mesh_answer_ring"
    id: str
    accept: bool

    async def run(self, gateway: Gateway, form: Form) -> Result:
        return form.of(await gateway.call(presence.AnswerRing(self.id, self.accept)))
