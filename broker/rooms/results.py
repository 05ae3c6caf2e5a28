"""Reported results, the replies to them, and the head that they are measured against."""

from broker.rooms import admission
from broker.rooms.evidence import evidence_in, hex_words, judge, same_commit
from broker.rooms.log import Log
from broker.rooms.runner import Context
from broker.store.rooms import heads, results
from station_protocol.envelope import STATION, Message
from station_protocol.errors import InvalidRequest
from station_protocol.operations.work import ClaimStatus, GetClaimStatus, MoveHead

_SHOWN_EVIDENCE = 20


def track(ctx: Context, log: Log, message: Message, parent: Message) -> None:
    """Take note of a reply, if it is a result or another member's word on one."""
    tx, room = ctx.tx, log.room.id
    if message.kind == "result_reported":
        results.add(tx, room, message.seq, ctx.caller.key_id)
    if message.kind not in ("claim_confirmed", "claim_disputed") or message.sender == parent.sender:
        return
    disputes = message.kind == "claim_disputed"
    repeated = None if disputes else _repeated(parent, message)
    if not disputes and repeated is None:
        earlier = [
            s for s in results.stances(tx, room, parent.seq) if s.author.id == message.sender
        ]
        if earlier and earlier[0].evidence is not None:
            return
    independent = ctx.caller.trusted and (
        ctx.caller.key_id != results.reporters_key(tx, room, parent.seq)
    )
    stance = results.Stance(message.author, message.seq, disputes, repeated, independent)
    results.put_stance(tx, room, parent.seq, stance)


def claim_status(ctx: Context, op: GetClaimStatus) -> ClaimStatus:
    log, _ = admission.as_member(ctx, op.room)
    result = log.message(op.message_id)
    if result.kind != "result_reported":
        raise InvalidRequest(f"only a result_reported has a status, and this is a {result.kind}")
    return status_of(ctx, log, result)


def status_of(ctx: Context, log: Log, result: Message) -> ClaimStatus:
    evidence = evidence_in(result.text, result.refs)
    stances = results.stances(ctx.tx, log.room.id, result.seq)
    status, reason = judge(evidence, stances, _outdated(ctx, log, result))
    return ClaimStatus(
        status=status,
        reason=reason,
        message_id=result.message_id,
        seq=result.seq,
        author=result.author,
        preview=result.preview,
        evidence=evidence[:_SHOWN_EVIDENCE],
    )


def move_head(ctx: Context, op: MoveHead) -> None:
    log, _ = admission.as_member(ctx, op.room)
    if log.repeated(op.message_id, STATION, "head_moved"):
        return
    log.require_open()
    commit, head = op.commit.lower(), log.room.head
    if head is not None and same_commit(head, commit):
        return
    heads.add(ctx.tx, log.room.id, commit)
    log.room.head = commit
    summary = f"{ctx.me.name} moved the head to {commit[:12]}"
    log.record(
        "note", "head_moved", STATION, summary, ctx.now, op.message_id, data={"commit": commit}
    )


def _repeated(result: Message, confirmation: Message) -> str | None:
    offered = set(evidence_in(confirmation.text, confirmation.refs))
    return next(
        (piece for piece in evidence_in(result.text, result.refs) if piece in offered), None
    )


def _outdated(ctx: Context, log: Log, result: Message) -> tuple[str, str] | None:
    """A result that names the present head is current, whichever older ones it names too."""
    head, named = log.room.head, hex_words(result.text)
    if head is None or not named or any(same_commit(word, head) for word in named):
        return None
    for former in heads.starting_like(ctx.tx, log.room.id, named):
        if any(same_commit(word, former) for word in named):
            return former, head
    return None
