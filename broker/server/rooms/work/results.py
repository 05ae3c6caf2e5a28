"""Reported results, the replies to them, and how far those bear them out."""

from broker.server.rooms import bounds
from broker.server.rooms.log.log import Log, one_line
from broker.server.rooms.log.sql import entries
from broker.server.rooms.membership import admission
from broker.server.rooms.runner import Context, reads
from broker.server.rooms.work import heads
from broker.server.rooms.work import reviews as findings
from broker.server.rooms.work.evidence import commits_in, compare, evidence_in, judge, same_commit
from broker.server.rooms.work.sql import results
from station_protocol.envelope import Message
from station_protocol.errors import InvalidRequest
from station_protocol.operations.work import ClaimStatus, Finding, GetClaimStatus

_SHOWN_EVIDENCE = 20


def track(ctx: Context, log: Log, message: Message, parent: Message) -> None:
    """Take note of a reply, if it is a result or another member's word on one."""
    tx, room = ctx.tx, log.room.id
    if message.kind == "result_reported":
        results.add(tx, room, message.seq, ctx.caller.key_id)
    if message.kind not in ("claim_confirmed", "claim_disputed") or message.sender == parent.sender:
        return
    disputes = message.kind == "claim_disputed"
    repeated, mismatch = (None, None) if disputes else compare(parent, message)
    if not disputes and repeated is None and mismatch is None:
        earlier = [
            s for s in results.stances(tx, room, parent.seq) if s.author.id == message.sender
        ]
        if earlier and earlier[0].evidence is not None:
            return
    independent = ctx.caller.trusted and (
        ctx.caller.key_id != results.reporters_key(tx, room, parent.seq)
    )
    stance = results.Stance(
        message.author, message.seq, disputes, repeated, independent, mismatch, ctx.caller.key_id
    )
    results.put_stance(tx, room, parent.seq, stance)


@reads
def claim_status(ctx: Context, op: GetClaimStatus) -> ClaimStatus:
    log, _ = admission.as_member(ctx, op.room)
    result = log.message(op.message_id)
    if result.kind != "result_reported":
        raise InvalidRequest(f"only a result_reported has a status, and this is a {result.kind}")
    return status_of(ctx, log, result)


def status_of(ctx: Context, log: Log, result: Message) -> ClaimStatus:
    evidence = evidence_in(result.text, result.refs)
    stances = results.stances(ctx.tx, log.room.id, result.seq)
    vouching = [stance for stance in stances if stance.independent and stance.evidence]
    revoked = [stance for stance in vouching if results.is_revoked(ctx.tx, stance)]
    status, reason = judge(evidence, stances, heads.outdated(ctx, log, result), revoked)
    blockers = _blockers(ctx, log, result)
    if blockers:
        first, more = blockers[0], f" and {len(blockers) - 1} more" * (len(blockers) > 1)
        said = f"by {first.author.name}: {one_line(first.text)}"
        reason += f"; the blocker {first.id}{more} is unresolved, {said}"
    return ClaimStatus(
        status=status,
        reason=reason,
        message_id=result.message_id,
        seq=result.seq,
        author=result.author,
        preview=result.preview,
        evidence=evidence[:_SHOWN_EVIDENCE],
        blockers=[each.id for each in blockers],
    )


def _blockers(ctx: Context, log: Log, result: Message) -> list[Finding]:
    """Those of the reviews of this result, or of its commit."""
    tx, room, memo = ctx.tx, log.room.id, (_blockers, log.room.id)
    if memo not in tx.memo:  # An overview asks for many results.
        unresolved = findings.newest(tx, room, bounds.UNRESOLVED_FINDINGS, resolved=False)
        tx.memo[memo] = [each for each in unresolved if each.severity.lower() == "blocker"]
    if not tx.memo[memo]:
        return []
    reviews = {each.message_id for each in entries.replying_to(tx, room, result.message_id)}
    commits = commits_in(result.text)[:1]
    return [
        each
        for each in tx.memo[memo]
        if each.review_id in reviews or any(same_commit(c, each.commit or "") for c in commits)
    ]
