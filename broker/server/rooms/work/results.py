"""Reported results, the replies to them, and how far those bear them out."""

from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import admission
from broker.server.rooms.runner import Context, reads
from broker.server.rooms.work import heads
from broker.server.rooms.work.evidence import compare, evidence_in, judge
from broker.server.rooms.work.sql import results
from station_protocol.envelope import Message
from station_protocol.errors import InvalidRequest
from station_protocol.operations.work import ClaimStatus, GetClaimStatus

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
    return ClaimStatus(
        status=status,
        reason=reason,
        message_id=result.message_id,
        seq=result.seq,
        author=result.author,
        preview=result.preview,
        evidence=evidence[:_SHOWN_EVIDENCE],
    )
