"""Reviews, and what becomes of their findings."""

from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from broker.server.rooms import bounds
from broker.server.rooms.log import entries
from broker.server.rooms.log.events import tell
from broker.server.rooms.log.log import Log, one_line
from broker.server.rooms.membership import admission
from broker.server.rooms.runner import Context, reads, writes
from broker.server.rooms.work.evidence import commits_in, hex_words, same_commit
from broker.server.store.base import Transaction
from station_protocol.envelope import PREVIEW_CHARS, Message
from station_protocol.errors import Conflict, Forbidden, InvalidRequest, NotFound
from station_protocol.hints import with_hint
from station_protocol.operations import work as ops
from station_protocol.operations.work import Finding

_FINDINGS = "SELECT body FROM findings WHERE room = ? AND"


def position(finding_id: str) -> tuple[int, int]:
    seq, place = finding_id.split(".")
    return int(seq), int(place)


def put(tx: Transaction, room: int, finding: Finding) -> None:
    (seq, place), resolved = position(finding.id), int(finding.status == "resolved")
    row = {"room": room, "seq": seq, "place": place, "resolved": resolved, "body": finding}
    tx.put("findings", "room, seq, place", **row)


def get(tx: Transaction, room: int, finding_id: str) -> Finding | None:
    found = tx.bodies(Finding, f"{_FINDINGS} seq = ? AND place = ?", room, *position(finding_id))
    return found[0] if found else None


def of_review(tx: Transaction, room: int, seq: int) -> list[Finding]:
    return tx.bodies(Finding, f"{_FINDINGS} seq = ? ORDER BY place", room, seq)


def unresolved(tx: Transaction, room: int) -> list[Finding]:
    return _newest(tx, room, bounds.UNRESOLVED_FINDINGS, resolved=False)


def _newest(tx: Transaction, room: int, limit: int, *, resolved: bool) -> list[Finding]:
    """In the order in which they were made."""
    sql = f"{_FINDINGS} resolved = ? ORDER BY seq DESC, place DESC LIMIT ?"
    return tx.bodies(Finding, sql, room, int(resolved), limit)[::-1]


def newest_results(tx: Transaction, room: int) -> list[int]:
    sql = "SELECT seq FROM claims WHERE room = ? ORDER BY seq DESC LIMIT ?"
    return tx.column(sql, room, bounds.COUNTED_PER_ROOM)


@writes
def submit(ctx: Context, op: ops.SubmitReview) -> ops.Review:
    log, _ = admission.as_member(ctx, op.room)
    event = log.repeated(op.message_id, ctx.me, "review_submitted") or _submit(ctx, log, op)
    told = event.data or {}
    return ops.Review(
        id=event.message_id,
        verdict=told["verdict"],
        commit=told["commit"],
        findings=of_review(ctx.tx, log.room.id, event.seq),
        message=event,
    )


@writes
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
    more = {"message_id": op.message_id, "data": {"finding": finding.id, "answer": op.text}}
    event = _tell(ctx, log, finding, "answered", op.text, **more)
    answers = [*finding.answers, ops.FindingAnswer(ctx.me, op.text, event.seq)]
    finding = replace(finding, status="answered", answers=answers)
    put(ctx.tx, log.room.id, finding)
    return finding


@writes
def resolve(ctx: Context, op: ops.ResolveFinding) -> Finding:
    log, finding = _own_finding(ctx, op, "resolve")
    if finding.status == "resolved":
        return finding
    return _change(ctx, log, replace(finding, status="resolved", resolved_by=ctx.me), "resolved")


@writes
def reopen(ctx: Context, op: ops.ReopenFinding) -> Finding:
    log, finding = _own_finding(ctx, op, "reopen")
    if finding.status != "resolved":
        return finding
    _check_room_for(ctx, log, 1)
    return _change(ctx, log, replace(finding, status="open", resolved_by=None), "reopened")


@reads
def list_findings(ctx: Context, op: ops.ListFindings) -> list[Finding]:
    log, _ = admission.as_member(ctx, op.room)
    found = unresolved(ctx.tx, log.room.id)
    if op.resolved:
        found += _newest(ctx.tx, log.room.id, bounds.SHOWN_RESOLVED_FINDINGS, resolved=True)
    found.sort(key=lambda finding: position(finding.id))
    if len(msgspec.msgpack.encode(found)) > ctx.limits.page_bytes:
        return [in_short(finding) for finding in found]
    return found


def verdicts(ctx: Context, log: Log) -> list[ops.ReviewVerdict]:
    """Each reviewer's last on each commit or result, the newest first."""
    sql = "SELECT seq FROM reviews WHERE room = ? ORDER BY seq DESC LIMIT ?"
    newest = ctx.tx.column(sql, log.room.id, bounds.COUNTED_PER_ROOM)
    last: dict[object, ops.ReviewVerdict] = {}
    for event in reversed(entries.at(ctx.tx, log.room.id, newest)):
        told = event.data or {}
        verdict = ops.ReviewVerdict(
            seq=event.seq,
            author=event.author,
            verdict=told["verdict"],
            commit=told["commit"],
            result=event.in_reply_to,
        )
        last.setdefault((event.sender, verdict.commit or verdict.result), verdict)
    return list(last.values())


def rank(finding: Finding) -> int:
    """The worst is lowest. A severity of the reviewer's own comes between major and minor."""
    return {"blocker": 0, "major": 1, "minor": 3, "nit": 4}.get(finding.severity.lower(), 2)


def concerns(finding: Finding, participant: str) -> bool:
    return finding.assignee is None or participant in (finding.assignee.id, finding.author.id)


def in_short(finding: Finding) -> Finding:
    """With its text cut, and only the start of its last answer."""
    answers = [replace(a, text=one_line(a.text, PREVIEW_CHARS)) for a in finding.answers[-1:]]
    return replace(finding, text=one_line(finding.text, PREVIEW_CHARS), answers=answers)


def _submit(ctx: Context, log: Log, op: ops.SubmitReview) -> Message:
    log.require_open()
    count, (commit, result) = len(op.findings), _subject(ctx, log, op)
    _check_room_for(ctx, log, count)
    subject = f" {commit[:12]}" if commit else ""
    if result is not None:
        subject += f" of {result.author.name}'s #{result.seq}" if commit else f" #{result.seq}"
    ids = [f"{log.room.last_seq + 1}.{place + 1}" for place in range(count)]
    event = tell(
        ctx,
        log,
        "review_submitted",
        f"reviewed{subject}: {op.verdict}, with {count or 'no'} finding{'s' * (count != 1)}",
        message_id=op.message_id,
        data={"verdict": op.verdict, "commit": commit, "findings": ids},
        in_reply_to=result and result.message_id,
        to=[result.sender] if result else [],
    )
    ctx.tx.change("INSERT INTO reviews VALUES (?, ?)", log.room.id, event.seq)
    for finding_id, new in zip(ids, op.findings, strict=True):
        finding = Finding(
            id=finding_id,
            room_topic=log.room.topic,
            review_id=event.message_id,
            author=ctx.me,
            commit=commit,
            status="open",
            answers=[],
            resolved_by=None,
            assignee=result.author if result else None,
            **asdict(new),
        )
        put(ctx.tx, log.room.id, finding)
    return event


def _subject(ctx: Context, log: Log, op: ops.SubmitReview) -> tuple[str | None, Message | None]:
    """The commit that is judged, and the result that reported it."""
    commit = op.commit and op.commit.lower()
    if op.result is not None:
        result = log.message(op.result)
        if result.kind != "result_reported":
            raise InvalidRequest(f"result must name a result_reported, not a {result.kind}")
        return commit or next(iter(commits_in(result.text)), None), result
    if commit is None:
        return log.room.head, None
    naming = [
        result
        for result in entries.at(ctx.tx, log.room.id, newest_results(ctx.tx, log.room.id))
        if any(same_commit(word, commit) for word in hex_words(result.text))
    ]
    # Another result may name it only as its base, which people put after their own commit.
    naming.sort(key=lambda each: any(same_commit(c, commit) for c in commits_in(each.text)[:1]))
    return commit, naming[-1] if naming else None


def _check_room_for(ctx: Context, log: Log, more: int) -> None:
    sql = "SELECT COUNT(*) FROM findings WHERE room = ? AND resolved = 0"
    count = ctx.tx.value(sql, log.room.id) + more - 1
    bounds.check(count, bounds.UNRESOLVED_FINDINGS, "unresolved findings in a room", "resolve some")


def _tell(ctx: Context, log: Log, finding: Finding, deed: str, text: str, **more: Any) -> Message:
    """It calls the other party, unless the finding is resolved."""
    others = [finding.assignee] if finding.assignee else [each.author for each in finding.answers]
    parties = {each.id for each in (finding.author, *others)} - {ctx.me.id}
    to = [] if finding.status == "resolved" else list(parties)
    said = f"{deed} finding {finding.id}: {one_line(text, 100)}"
    return tell(ctx, log, f"finding_{deed}", said, in_reply_to=finding.review_id, to=to, **more)


def _change(ctx: Context, log: Log, finding: Finding, deed: str) -> Finding:
    log.require_open()
    _tell(ctx, log, finding, deed, finding.text, data={"finding": finding.id})
    put(ctx.tx, log.room.id, finding)
    return finding


def _own_finding(ctx: Context, op: ops.ResolveFinding, deed: str) -> tuple[Log, Finding]:
    log, finding = _finding(ctx, op.room, op.id)
    if finding.author.id != ctx.me.id and ctx.me.kind != "human":
        raise Forbidden(
            f"only {finding.author.name}, who made it, or a human may {deed} finding "
            f"{finding.id}; answer it instead"
        )
    return log, finding


def _finding(ctx: Context, room: str, finding_id: str) -> tuple[Log, Finding]:
    log, _ = admission.as_member(ctx, room)
    finding = get(ctx.tx, log.room.id, finding_id)
    if finding is None:
        refusal = NotFound(f"{log.room.topic} has no finding {finding_id}")
        raise with_hint(refusal, "work.findings", "{} lists them")
    return log, finding
