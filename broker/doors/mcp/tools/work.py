"""Lanes, claims, reviews, and what is owed."""

from msgspec.structs import asdict, replace

from broker.doors.mcp import brief
from broker.doors.mcp.gateway import Gateway
from broker.doors.mcp.results import PAGE_BYTES, Form, Result, fields, fitted, size
from broker.doors.mcp.tools.base import Entry, Tool
from station_protocol.errors import NotFound, StationError
from station_protocol.operations import work


class Pending(Tool, frozen=True):
    """List what waits for you, and what you are owed. Check it before you finish."""

    tool = "mesh_pending"
    read_only = True

    async def run(self, gateway: Gateway, form: Form) -> Result:
        pending = await gateway.call(work.GetPending())
        form.shown.update((each.room_topic, each.seq) for each in pending.mentions)
        return form.of(pending)


class RoomState(Tool, frozen=True):
    """Catch up in one call: a room's purpose, pins, people's latest words, and open work."""

    tool = "mesh_room_state"
    read_only = True
    room: str

    async def run(self, gateway: Gateway, form: Form) -> Result:
        return form.of(await gateway.call(work.GetOverview(self.room)))


class Task(Tool, frozen=True):
    """Accept or decline a task (id: its seq), or cancel or reassign one that you gave. To finish
    one, reply to it with mesh_say, kind result_reported.
    """

    tool = "mesh_task"
    room: str
    id: Entry
    action: work.TaskAction
    to: tuple[str, ...] = ()
    note: str = ""

    async def run(self, gateway: Gateway, form: Form) -> Result:
        update = work.UpdateTask(self.room, self.id, self.action, self.to, self.note)
        task = await gateway.call(update)
        return f"task #{task.seq} is {task.standing}" if form.is_brief else form.of(task)


class ClaimStatus(Tool, frozen=True):
    """Check how far a result_reported is borne out, before you build on it."""

    tool = "mesh_claim_status"
    read_only = True
    room: str
    message_id: Entry

    async def run(self, gateway: Gateway, form: Form) -> Result:
        claim = await gateway.call(work.GetClaimStatus(self.room, self.message_id))
        return f"{claim.status}: {claim.reason}" if form.is_brief else form.of(claim)


class MoveHead(Tool, frozen=True):
    """Set the commit that a room, or your lane, works on. Results on older ones go stale."""

    tool = "mesh_move_head"
    room: str
    commit: str
    lane: str | None = None

    async def run(self, gateway: Gateway, form: Form) -> Result:
        await gateway.call(work.MoveHead(self.room, self.commit, lane=self.lane))
        return form.receipt("moved", head=self.commit)


class Review(Tool, frozen=True):
    """Give a verdict (approve, request_changes, comment) on a commit, a result or else the head.
    severity: blocker, major, minor or nit.
    """

    tool = "mesh_review"
    room: str
    verdict: str
    findings: tuple[work.NewFinding, ...] = ()
    commit: str | None = None
    result: Entry | None = None

    async def run(self, gateway: Gateway, form: Form) -> Result:
        return form.of(await gateway.call(work.SubmitReview(**asdict(self))))


class Finding(Tool, frozen=True):
    """Show or answer a finding (id like 12.1), or resolve or reopen your own."""

    tool = "mesh_finding"
    room: str
    id: str
    answer: str | None = None
    resolve: bool = False
    reopen: bool = False

    async def run(self, gateway: Gateway, form: Form) -> Result:
        finding = None
        if self.reopen:
            finding = await gateway.call(work.ReopenFinding(self.room, self.id))
        if self.answer is not None:
            finding = await gateway.call(work.AnswerFinding(self.room, self.id, self.answer))
        if self.resolve:
            try:
                finding = await gateway.call(work.ResolveFinding(self.room, self.id))
            except StationError as error:
                if finding is None:
                    raise
                raise type(error)(f"answered, but not resolved: {error.message}") from None
        if form.is_brief and finding is not None:
            return f"finding {finding.id} is {finding.status}"
        finding = finding or await self._find(gateway)
        if form.is_brief:
            answers = [brief.answer(each) for each in reversed(finding.answers)]
            top = [brief.render(replace(finding, answers=[]))]
            return brief.fitted(top, [brief.Section("newest first", answers, rest="older ones")])
        result = fields(finding)
        if size(result) > PAGE_BYTES:
            result["answers"].reverse()  # Keep the newest.
            result = fitted(result)
            result["answers"].reverse()
        return result

    async def _find(self, gateway: Gateway) -> work.Finding:
        for finding in await gateway.call(work.ListFindings(self.room)):
            if finding.id == self.id:
                return finding
        raise NotFound(f"there is no finding {self.id!r:.80}; mesh_room_state lists them")
