"""Reported results, the replies to them, and how far those bear them out."""

from broker.server.rooms.log import entries
from broker.server.rooms.log.log import Log, one_line
from broker.server.rooms.membership import admission
from broker.server.rooms.runner import Context, reads
from broker.server.rooms.work import evidence, heads, reviews
from broker.server.rooms.work.evidence import Stance, commits_in, same_commit
from broker.server.store.base import Transaction
from station_protocol.envelope import Message
from station_protocol.errors import InvalidRequest
from station_protocol.operations.work import ClaimStatus, Finding, GetClaimStatus

_SHOWN_EVIDENCE = 20


def stances(tx: Transaction, room: int, seq: int) -> list[Stance]:
    found = tx.bodies(Stance, "SELECT body FROM stances WHERE room = ? AND seq = ?", room, seq)
    return sorted(found, key=lambda stance: stance.seq)


def put_stance(tx: Transaction, room: int, seq: int, stance: Stance) -> None:
    who = stance.author.id
    tx.put("stances", "room, seq, participant", room=room, seq=seq, participant=who, body=stance)


def track(ctx: Context, log: Log, message: Message, parent: Message) -> None:
    """Take note of a reply, if it is a result or another member's word on one."""
    tx, room, key = ctx.tx, log.room.id, ctx.caller.key_id
    if message.kind == "result_reported":
        tx.change("INSERT INTO claims (room, seq, key_id) VALUES (?, ?, ?)", room, message.seq, key)
    if message.kind not in ("claim_confirmed", "claim_disputed") or message.sender == parent.sender:
        return
    disputes = message.kind == "claim_disputed"
    repeated, mismatch = (None, None) if disputes else evidence.compare(parent, message)
    if not disputes and repeated is None and mismatch is None:
        earlier = [s for s in stances(tx, room, parent.seq) if s.author.id == message.sender]
        if earlier and earlier[0].evidence is not None:
            return
    sql = "SELECT key_id FROM claims WHERE room = ? AND seq = ?"
    independent = ctx.caller.trusted and key != tx.value(sql, room, parent.seq)
    stance = Stance(message.author, message.seq, disputes, repeated, independent, mismatch, key)
    put_stance(tx, room, parent.seq, stance)


@reads
def claim_status(ctx: Context, op: GetClaimStatus) -> ClaimStatus:
    log, _ = admission.as_member(ctx, op.room)
    result = log.message(op.message_id)
    if result.kind != "result_reported":
        raise InvalidRequest(f"only a result_reported has a status, and this is a {result.kind}")
    return status_of(ctx, log, result)


def status_of(ctx: Context, log: Log, result: Message) -> ClaimStatus:
    given = evidence.evidence_in(result.text, result.refs)
    taken = stances(ctx.tx, log.room.id, result.seq)
    revoked = [s for s in taken if s.independent and s.evidence and _is_revoked(ctx.tx, s)]
    status, reason = evidence.judge(given, taken, heads.outdated(ctx, log, result), revoked)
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
        evidence=given[:_SHOWN_EVIDENCE],
        blockers=[each.id for each in blockers],
    )


def _is_revoked(tx: Transaction, stance: Stance) -> bool:
    """Whether the key that admitted its author has been revoked since."""
    key = "COALESCE(CAST(? AS TEXT), (SELECT key_id FROM participants WHERE id = ?))"
    sql = f"SELECT revoked_at FROM access_keys WHERE id = {key}"
    return tx.value(sql, stance.key_id, stance.author.id) is not None


def _blockers(ctx: Context, log: Log, result: Message) -> list[Finding]:
    """Those of the reviews of this result, or of its commit."""
    tx, room, memo = ctx.tx, log.room.id, (_blockers, log.room.id)
    if memo not in tx.memo:  # An overview asks for many results.
        unresolved = reviews.unresolved(tx, room)
        tx.memo[memo] = [each for each in unresolved if each.severity.lower() == "blocker"]
    if not tx.memo[memo]:
        return []
    of_it = {each.message_id for each in entries.replying_to(tx, room, result.message_id)}
    commits = commits_in(result.text)[:1]
    return [
        each
        for each in tx.memo[memo]
        if each.review_id in of_it or any(same_commit(c, each.commit or "") for c in commits)
    ]
