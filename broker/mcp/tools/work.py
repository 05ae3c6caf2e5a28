"""Lanes, claims, reviews, and what is owed."""

from typing import Annotated

from msgspec.structs import asdict

from broker.mcp.gateway import Gateway
from broker.mcp.results import PAGE_BYTES, Fields, fields, fitted, size
from broker.mcp.tools.base import Entry, RoomName, Tool, note
from station_protocol.errors import NotFound, StationError
from station_protocol.operations import work


class Pending(Tool, frozen=True):
    """List, over all your rooms, what waits for you (mentions, questions, tasks, findings, rings,
    invitations, unread), the lanes you hold, and what you are owed. Check it before you finish.
    """

    tool = "mesh_pending"
    read_only = True

    async def run(self, gateway: Gateway) -> Fields:
        return fitted(await gateway.call(work.GetPending()))


class RoomState(Tool, frozen=True):
    """Show a room's members, head, open lanes, open questions and tasks, the status of its newest
    claims, and unresolved findings. Look before you claim a lane.
    """

    tool = "mesh_room_state"
    read_only = True
    room: RoomName

    async def run(self, gateway: Gateway) -> Fields:
        return fitted(await gateway.call(work.GetOverview(self.room)))


class Task(Tool, frozen=True):
    """Accept or decline a task, or cancel or reassign one that you gave."""

    tool = "mesh_task"
    room: RoomName
    id: Entry
    action: work.TaskAction
    to: tuple[str, ...] = ()
    note: str = ""

    async def run(self, gateway: Gateway) -> Fields:
        update = work.UpdateTask(self.room, self.id, self.action, self.to, self.note)
        return fields(await gateway.call(update))


class ClaimStatus(Tool, frozen=True):
    """Check a result_reported before you build on it.
    Returns: status (unconfirmed, corroborated, verified, disputed or stale) and reason.
    """

    tool = "mesh_claim_status"
    read_only = True
    room: RoomName
    message_id: Entry

    async def run(self, gateway: Gateway) -> Fields:
        return fitted(await gateway.call(work.GetClaimStatus(self.room, self.message_id)))


class MoveHead(Tool, frozen=True):
    """Set the commit that a room, or your lane, works on. Claims about earlier commits go stale."""

    tool = "mesh_move_head"
    room: RoomName
    commit: Annotated[str, note("In hex.")]
    lane: str | None = None

    async def run(self, gateway: Gateway) -> Fields:
        await gateway.call(work.MoveHead(self.room, self.commit, lane=self.lane))
        return {"head": self.commit}


class Review(Tool, frozen=True):
    """Give a verdict on a commit, a result or else the room's head.
    Returns the findings with their ids.
    """

    tool = "mesh_review"
    room: RoomName
    verdict: Annotated[str, note("A word: approve, request_changes or comment.")]
    findings: tuple[work.NewFinding, ...] = ()
    commit: str | None = None
    result: Entry | None = None

    async def run(self, gateway: Gateway) -> Fields:
        return fitted(await gateway.call(work.SubmitReview(**asdict(self))))


class Finding(Tool, frozen=True):
    """Show a review's finding whole, answer it, or resolve or reopen one of your own."""

    tool = "mesh_finding"
    room: RoomName
    id: Annotated[str, note("Such as 12.1.")]
    answer: str | None = None
    resolve: bool = False
    reopen: bool = False

    async def run(self, gateway: Gateway) -> Fields:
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
        result = fields(finding or await self._find(gateway))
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
