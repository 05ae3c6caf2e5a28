"""Reported results, the replies to them, and the head that they are measured against."""

from broker.rooms import admission
from broker.rooms.desk import Turn
from broker.rooms.evidence import evidence_in, hex_words, judge, same_commit
from broker.rooms.log import Log
from broker.store.rooms import claims, heads
from station_protocol.envelope import STATION, Message
from station_protocol.errors import InvalidRequest
from station_protocol.operations.work import ClaimStatus, GetClaimStatus, MoveHead

_SHOWN_EVIDENCE = 20


def track(turn: Turn, log: Log, message: Message, parent: Message) -> None:
    """Take note of a reply, if it is a claim or another member's word on one."""
    tx, room = turn.tx, log.room.id
    if message.kind == "result_reported":
        claims.add(tx, room, message.seq, turn.caller.key_id)
    if message.kind not in ("claim_confirmed", "claim_disputed") or message.sender == parent.sender:
        return
    disputes = message.kind == "claim_disputed"
    repeated = None if disputes else _repeated(parent, message)
    if not disputes and repeated is None:
        earlier = [s for s in claims.stances(tx, room, parent.seq) if s.author.id == message.sender]
        if earlier and earlier[0].evidence is not None:
            return
    independent = turn.caller.trusted and (
        turn.caller.key_id != claims.reporters_key(tx, room, parent.seq)
    )
    stance = claims.Stance(message.author, message.seq, disputes, repeated, independent)
    claims.put_stance(tx, room, parent.seq, stance)


def claim_status(turn: Turn, op: GetClaimStatus) -> ClaimStatus:
    log, _ = admission.enter(turn, op.room)
    claim = log.message(op.message_id)
    if claim.kind != "result_reported":
        raise InvalidRequest(f"only a result_reported has a status, and this is a {claim.kind}")
    return status_of(turn, log, claim)


def status_of(turn: Turn, log: Log, claim: Message) -> ClaimStatus:
    evidence = evidence_in(claim.text, claim.refs)
    stances = claims.stances(turn.tx, log.room.id, claim.seq)
    status, reason = judge(evidence, stances, _outdated(turn, log, claim))
    return ClaimStatus(
        status=status,
        reason=reason,
        message_id=claim.message_id,
        seq=claim.seq,
        author=claim.author,
        preview=claim.preview,
        evidence=evidence[:_SHOWN_EVIDENCE],
    )


def move_head(turn: Turn, op: MoveHead) -> None:
    log, _ = admission.enter(turn, op.room)
    if log.repeated(op.message_id, STATION, "head_moved"):
        return
    log.require_open()
    commit, head = op.commit.lower(), log.room.head
    if head is not None and same_commit(head, commit):
        return
    heads.add(turn.tx, log.room.id, commit)
    log.room.head = commit
    summary = f"{turn.me.name} moved the head to {commit[:12]}"
    log.record(
        "note", "head_moved", STATION, summary, turn.now, op.message_id, data={"commit": commit}
    )


def _repeated(claim: Message, confirmation: Message) -> str | None:
    offered = set(evidence_in(confirmation.text, confirmation.refs))
    return next((piece for piece in evidence_in(claim.text, claim.refs) if piece in offered), None)


def _outdated(turn: Turn, log: Log, claim: Message) -> tuple[str, str] | None:
    """A claim that names the present head is current, whichever older ones it names too."""
    head, named = log.room.head, hex_words(claim.text)
    if head is None or not named or any(same_commit(word, head) for word in named):
        return None
    for former in heads.starting_like(turn.tx, log.room.id, named):
        if any(same_commit(word, former) for word in named):
            return former, head
    return None
