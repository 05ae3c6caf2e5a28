"""Reviews, and the answering and resolving of their findings."""

import msgspec
from msgspec.structs import replace

from broker.rooms import admission, bounds
from broker.rooms.log import Log, one_line
from broker.rooms.runner import Context
from broker.store.rooms import findings
from station_protocol.envelope import PREVIEW_CHARS, Message
from station_protocol.errors import Conflict, Forbidden, NotFound
from station_protocol.operations import work as ops
from station_protocol.operations.work import Finding


def submit(ctx: Context, op: ops.SubmitReview) -> ops.Review:
    log, _ = admission.as_member(ctx, op.room)
    event = log.repeated(op.message_id, ctx.me, "review_submitted") or _submit(ctx, log, op)
    told = event.data or {}
    return ops.Review(
        id=event.message_id,
        verdict=told["verdict"],
        commit=told["commit"],
        findings=findings.of_review(ctx.tx, log.room.id, event.seq),
        message=event,
    )


def answer(ctx: Context, op: ops.AnswerFinding) -> Finding:
    log, finding = _finding(ctx, op.room, op.id)
    if log.repeated(op.message_id, ctx.me, "finding_answered"):
        return finding
    log.require_open()
    if finding.status == "resolved":
        raise Conflict(f"finding {finding.id} is resolved; to say more, post a message")
    bounds.check(
        len(finding.answers), bounds.ANSWERS_PER_FINDING, "answers to a finding", "post a message"
    )
    event = log.record(
        "event",
        "finding_answered",
        ctx.me,
        f"{ctx.me.name} answered finding {finding.id}: {one_line(op.text, 100)}",
        ctx.now,
        op.message_id,
        in_reply_to=finding.review_id,
        data={"finding": finding.id, "answer": op.text},
    )
    answers = [*finding.answers, ops.FindingAnswer(ctx.me, op.text, event.seq)]
    finding = replace(finding, status="answered", answers=answers)
    findings.put(ctx.tx, log.room.id, finding)
    return finding


def resolve(ctx: Context, op: ops.ResolveFinding) -> Finding:
    log, finding = _finding(ctx, op.room, op.id)
    if finding.author.id != ctx.me.id and ctx.me.kind != "human":
        raise Forbidden(
            f"only {finding.author.name}, who made it, or a human may resolve finding "
            f"{finding.id}; answer it instead"
        )
    if finding.status == "resolved":
        return finding
    log.require_open()
    log.record(
        "event",
        "finding_resolved",
        ctx.me,
        f"{ctx.me.name} resolved finding {finding.id}: {one_line(finding.text, 100)}",
        ctx.now,
        in_reply_to=finding.review_id,
        data={"finding": finding.id},
    )
    finding = replace(finding, status="resolved", resolved_by=ctx.me)
    findings.put(ctx.tx, log.room.id, finding)
    return finding


def list_findings(ctx: Context, op: ops.ListFindings) -> list[Finding]:
    log, _ = admission.as_member(ctx, op.room)
    found = findings.newest(ctx.tx, log.room.id, bounds.UNRESOLVED_FINDINGS, resolved=False)
    if op.resolved:
        found += findings.newest(ctx.tx, log.room.id, bounds.SHOWN_RESOLVED_FINDINGS, resolved=True)
    found.sort(key=lambda finding: findings.position(finding.id))
    if len(msgspec.msgpack.encode(found)) > ctx.limits.page_bytes:
        return [in_short(finding) for finding in found]
    return found


def in_short(finding: Finding) -> Finding:
    """With its text cut, and only the start of its last answer."""
    answers = [replace(a, text=one_line(a.text, PREVIEW_CHARS)) for a in finding.answers[-1:]]
    return replace(finding, text=one_line(finding.text, PREVIEW_CHARS), answers=answers)


def _submit(ctx: Context, log: Log, op: ops.SubmitReview) -> Message:
    log.require_open()
    count, head = len(op.findings), log.room.head
    bounds.check(
        findings.count_unresolved(ctx.tx, log.room.id) + count - 1,
        bounds.UNRESOLVED_FINDINGS,
        "unresolved findings in a room",
        "resolve some",
    )
    ids = [f"{log.room.last_seq + 1}.{place + 1}" for place in range(count)]
    event = log.record(
        "event",
        "review_submitted",
        ctx.me,
        f"{ctx.me.name} reviewed{f' {head[:12]}' if head else ''}: {op.verdict}, "
        f"with {count or 'no'} finding{'' if count == 1 else 's'}",
        ctx.now,
        op.message_id,
        data={"verdict": op.verdict, "commit": head, "findings": ids},
    )
    for finding_id, new in zip(ids, op.findings, strict=True):
        finding = Finding(
            id=finding_id,
            room_topic=log.room.topic,
            review_id=event.message_id,
            author=ctx.me,
            text=new.text,
            severity=new.severity,
            file=new.file,
            line=new.line,
            commit=head,
            status="open",
            answers=[],
            resolved_by=None,
        )
        findings.put(ctx.tx, log.room.id, finding)
    return event


def _finding(ctx: Context, room: str, finding_id: str) -> tuple[Log, Finding]:
    log, _ = admission.as_member(ctx, room)
    finding = findings.get(ctx.tx, log.room.id, finding_id)
    if finding is None:
        raise NotFound(f"{log.room.topic} has no finding {finding_id}; findings() lists them")
    return log, finding
