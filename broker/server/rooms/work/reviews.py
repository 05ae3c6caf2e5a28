"""Reviews, and what becomes of their findings."""

import msgspec
from msgspec.structs import replace

from broker.server.rooms import bounds
from broker.server.rooms.log.log import Log, one_line
from broker.server.rooms.log.sql import entries
from broker.server.rooms.membership import admission, brakes
from broker.server.rooms.runner import Context, reads, writes
from broker.server.rooms.work.evidence import commits_in, hex_words, same_commit
from broker.server.rooms.work.sql import results
from broker.server.store.base import Transaction
from station_protocol.envelope import PREVIEW_CHARS, Message
from station_protocol.errors import Conflict, Forbidden, InvalidRequest, NotFound
from station_protocol.hints import with_hint
from station_protocol.operations import work as ops
from station_protocol.operations.work import Finding

_decode = msgspec.json.Decoder(Finding).decode


def add_review(tx: Transaction, room: int, seq: int) -> None:
    tx.change("INSERT INTO reviews VALUES (?, ?)", room, seq)


def newest_reviews(tx: Transaction, room: int, limit: int) -> list[int]:
    rows = tx.all("SELECT seq FROM reviews WHERE room = ? ORDER BY seq DESC LIMIT ?", room, limit)
    return [seq for (seq,) in rows]


def position(finding_id: str) -> tuple[int, int]:
    seq, place = finding_id.split(".")
    return int(seq), int(place)


def put(tx: Transaction, room: int, finding: Finding) -> None:
    tx.change(
        "INSERT INTO findings (room, seq, place, resolved, body) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT (room, seq, place) DO UPDATE"
        " SET resolved = excluded.resolved, body = excluded.body",
        room,
        *position(finding.id),
        int(finding.status == "resolved"),
        msgspec.json.encode(finding).decode(),
    )


def get(tx: Transaction, room: int, finding_id: str) -> Finding | None:
    row = tx.one(
        "SELECT body FROM findings WHERE room = ? AND seq = ? AND place = ?",
        room,
        *position(finding_id),
    )
    return None if row is None else _decode(row[0])


def of_review(tx: Transaction, room: int, seq: int) -> list[Finding]:
    rows = tx.all("SELECT body FROM findings WHERE room = ? AND seq = ? ORDER BY place", room, seq)
    return [_decode(body) for (body,) in rows]


def newest(tx: Transaction, room: int, limit: int, *, resolved: bool) -> list[Finding]:
    """In the order in which they were made."""
    rows = tx.all(
        "SELECT body FROM findings WHERE room = ? AND resolved = ?"
        " ORDER BY seq DESC, place DESC LIMIT ?",
        *(room, int(resolved), limit),
    )
    return [_decode(body) for (body,) in reversed(rows)]


def count_unresolved(tx: Transaction, room: int) -> int:
    return int(tx.all("SELECT COUNT(*) FROM findings WHERE room = ? AND resolved = 0", room)[0][0])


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
    event = log.record(
        "event",
        "finding_answered",
        ctx.me,
        f"{ctx.me.name} answered finding {finding.id}: {one_line(op.text, 100)}",
        ctx.now,
        op.message_id,
        in_reply_to=finding.review_id,
        data={"finding": finding.id, "answer": op.text},
        to=_other_party(ctx, finding),
    )
    brakes.count_event(ctx, log, event.to)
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
    found = newest(ctx.tx, log.room.id, bounds.UNRESOLVED_FINDINGS, resolved=False)
    if op.resolved:
        found += newest(ctx.tx, log.room.id, bounds.SHOWN_RESOLVED_FINDINGS, resolved=True)
    found.sort(key=lambda finding: position(finding.id))
    if len(msgspec.msgpack.encode(found)) > ctx.limits.page_bytes:
        return [in_short(finding) for finding in found]
    return found


def verdicts(ctx: Context, log: Log) -> list[ops.ReviewVerdict]:
    """Each reviewer's last on each commit or result, the newest first."""
    newest = newest_reviews(ctx.tx, log.room.id, bounds.COUNTED_PER_ROOM)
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
    event = log.record(
        "event",
        "review_submitted",
        ctx.me,
        f"{ctx.me.name} reviewed{subject}: {op.verdict}, "
        f"with {count or 'no'} finding{'' if count == 1 else 's'}",
        ctx.now,
        op.message_id,
        data={"verdict": op.verdict, "commit": commit, "findings": ids},
        in_reply_to=result and result.message_id,
        to=[result.sender] if result else [],
    )
    brakes.count_event(ctx, log, event.to)
    add_review(ctx.tx, log.room.id, event.seq)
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
            commit=commit,
            status="open",
            answers=[],
            resolved_by=None,
            assignee=result.author if result else None,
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
    newest = results.newest(ctx.tx, log.room.id, bounds.COUNTED_PER_ROOM)
    naming = [
        result
        for result in entries.at(ctx.tx, log.room.id, newest)
        if any(same_commit(word, commit) for word in hex_words(result.text))
    ]
    # Another result may name it only as its base, which people put after their own commit.
    naming.sort(key=lambda each: any(same_commit(c, commit) for c in commits_in(each.text)[:1]))
    return commit, naming[-1] if naming else None


def _check_room_for(ctx: Context, log: Log, more: int) -> None:
    bounds.check(
        count_unresolved(ctx.tx, log.room.id) + more - 1,
        bounds.UNRESOLVED_FINDINGS,
        "unresolved findings in a room",
        "resolve some",
    )


def _other_party(ctx: Context, finding: Finding) -> list[str]:
    others = [finding.assignee] if finding.assignee else [each.author for each in finding.answers]
    return list({each.id for each in (finding.author, *others)} - {ctx.me.id})


def _change(ctx: Context, log: Log, finding: Finding, deed: str) -> Finding:
    log.require_open()
    event = log.record(
        "event",
        f"finding_{deed}",
        ctx.me,
        f"{ctx.me.name} {deed} finding {finding.id}: {one_line(finding.text, 100)}",
        ctx.now,
        in_reply_to=finding.review_id,
        data={"finding": finding.id},
        to=_other_party(ctx, finding) if finding.status == "open" else [],
    )
    brakes.count_event(ctx, log, event.to)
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
