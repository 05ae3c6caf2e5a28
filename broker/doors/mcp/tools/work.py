"""Lanes, claims, reviews, and what is owed."""

from msgspec.structs import replace

from broker.doors.mcp import brief
from broker.doors.mcp.call import PAGE_BYTES, Call, Result, fields, fitted, size
from broker.doors.mcp.tools.base import Entry, tool
from station_protocol.errors import NotFound, StationError
from station_protocol.operations import work


@tool("mesh_pending", read_only=True)
async def pending(call: Call) -> Result:
    """List what waits for you, and what you are owed. Check it before you finish."""
    pending = await call.perform(work.GetPending())
    call.shown.update((each.room_topic, each.seq) for each in pending.mentions)
    return call.result(pending)


@tool("mesh_room_state", read_only=True)
async def room_state(call: Call, room: str) -> Result:
    """Catch up in one call: a room's purpose, pins, people's latest words, and open work."""
    return call.result(await call.perform(work.GetOverview(room)))


@tool("mesh_task")
async def task(
    call: Call,
    room: str,
    id: Entry,
    action: work.TaskAction,
    to: tuple[str, ...] = (),
    note: str = "",
) -> Result:
    """Accept or decline a task (id: its seq), or cancel or reassign one that you gave. To finish
    one, reply to it with mesh_say, kind result_reported.
    """
    task = await call.perform(work.UpdateTask(room, id, action, to, note))
    return f"task #{task.seq} is {task.standing}" if call.is_brief else call.result(task)


@tool("mesh_claim_status", read_only=True)
async def claim_status(call: Call, room: str, message_id: Entry) -> Result:
    """Check how far a result_reported is borne out, before you build on it."""
    claim = await call.perform(work.GetClaimStatus(room, message_id))
    return f"{claim.status}: {claim.reason}" if call.is_brief else call.result(claim)


@tool("mesh_move_head")
async def move_head(call: Call, room: str, commit: str, lane: str | None = None) -> Result:
    """Set the commit that a room, or your lane, works on. Results on older ones go stale."""
    await call.perform(work.MoveHead(room, commit, lane=lane))
    return call.receipt("moved", head=commit)


@tool("mesh_review")
async def review(
    call: Call,
    room: str,
    verdict: str,
    findings: tuple[work.NewFinding, ...] = (),
    commit: str | None = None,
    result: Entry | None = None,
) -> Result:
    """Give a verdict (approve, request_changes, comment) on a commit, a result or else the head.
    severity: blocker, major, minor or nit.
    """
    op = work.SubmitReview(room, verdict, findings, commit=commit, result=result)
    return call.result(await call.perform(op))


@tool("mesh_finding")
async def finding(
    call: Call,
    room: str,
    id: str,
    answer: str | None = None,
    resolve: bool = False,
    reopen: bool = False,
) -> Result:
    """Show or answer a finding (id like 12.1), or resolve or reopen your own."""
    finding = None
    if reopen:
        finding = await call.perform(work.ReopenFinding(room, id))
    if answer is not None:
        finding = await call.perform(work.AnswerFinding(room, id, answer))
    if resolve:
        try:
            finding = await call.perform(work.ResolveFinding(room, id))
        except StationError as error:
            if finding is None:
                raise
            raise type(error)(f"answered, but not resolved: {error.message}") from None
    if finding is None:
        listed = await call.perform(work.ListFindings(room))
        if (finding := next((each for each in listed if each.id == id), None)) is None:
            raise NotFound(f"there is no finding {id!r:.80}; mesh_room_state lists them")
    elif call.is_brief:
        return f"finding {finding.id} is {finding.status}"
    if call.is_brief:
        answers = [brief.answer(each) for each in reversed(finding.answers)]
        top = [brief.render(replace(finding, answers=[]))]
        return brief.fitted(top, [brief.Section("newest first", answers, rest="older ones")])
    result = fields(finding)
    if size(result) > PAGE_BYTES:
        result["answers"].reverse()  # Keep the newest.
        result = fitted(result)
        result["answers"].reverse()
    return result
