"""Taking an entry's words out of the log, and out of all that has a copy of them."""

from collections.abc import Callable

from msgspec.structs import replace

from broker.server.access import audit
from broker.server.rooms.artifacts import files
from broker.server.rooms.log.log import Log, one_line
from broker.server.rooms.log.sql import entries, mentions, pins, search
from broker.server.rooms.membership import admission, membership
from broker.server.rooms.membership.sql import rooms
from broker.server.rooms.runner import Context
from broker.server.rooms.work.sql import asks, findings, lanes, results
from station_protocol.arguments import room_name
from station_protocol.envelope import Message
from station_protocol.errors import Forbidden
from station_protocol.operations.messages import Redact
from station_protocol.topics import LOBBY

_WORDS_IN_DATA = ("answer", "note", "purpose")


def redact(ctx: Context, op: Redact) -> None:
    """It works in a closed room too."""
    owner = ctx.caller.owner
    log = admission.existing(ctx, op.room) if owner else admission.as_member(ctx, op.room)[0]
    tx, room, entry = ctx.tx, log.room.id, log.message(op.message_id)
    if not (owner or ctx.me.kind == "human" or entry.sender == ctx.me.id):
        raise Forbidden(
            f"only {entry.author.name}, who wrote it, a human member or the owner may redact "
            f"#{entry.seq}"
        )
    if entry.redacted_by is not None:
        return
    _blank(ctx, room, entry)
    search.drop(tx, room, entry.seq)
    mentions.drop_all(tx, room, entry.seq)
    pins.drop(tx, room, entry.seq)
    files.withdraw(ctx, room, entry.seq, entry.seq)
    if copies := _COPIES.get(entry.kind):
        copies(ctx, log, entry)
    summary = f"{ctx.me.name} removed #{entry.seq}"
    log.record("event", "message_redacted", ctx.me, summary, ctx.now, in_reply_to=entry.message_id)
    audit.record(tx, ctx.me, "message.redact", room_name(log.room.topic), ctx.now, f"#{entry.seq}")


def withdraw_announcement(ctx: Context, room: rooms.Room) -> None:
    """The lobby's note of a new room quotes its purpose."""
    lobby = admission.existing(ctx, LOBBY).room.id
    if note := entries.by_id(ctx.tx, lobby, membership.announcement_id(room)):
        _blank(ctx, lobby, note)


def _removed(ctx: Context) -> str:
    return f"[removed by {ctx.me.name}]"


def _blank(ctx: Context, room: int, entry: Message) -> None:
    data = {key: value for key, value in (entry.data or {}).items() if key not in _WORDS_IN_DATA}
    blank = replace(entry, text=_removed(ctx), refs=[], files=[], data=data or None)
    entries.rewrite(ctx.tx, room, replace(blank, redacted_by=ctx.me))


def _of_question(ctx: Context, log: Log, question: Message) -> None:
    asks.settle(ctx.tx, log.room.id, question.seq)


def _of_lane(ctx: Context, log: Log, claim: Message) -> None:
    for lane in lanes.held_by(ctx.tx, log.room.id, claim.sender):
        if lane.seq == claim.seq:
            lanes.put(ctx.tx, log.room.id, replace(lane, preview=_removed(ctx)))


def _of_evidence(ctx: Context, log: Log, entry: Message) -> None:
    """A stance quotes from both the result and the reply to it."""
    is_result = entry.kind == "result_reported"
    result = entry if is_result else entries.by_id(ctx.tx, log.room.id, entry.in_reply_to or "")
    if result is not None:
        for stance in results.stances(ctx.tx, log.room.id, result.seq):
            if is_result or stance.seq == entry.seq:
                blank = replace(stance, evidence=None, mismatch=None)
                results.put_stance(ctx.tx, log.room.id, result.seq, blank)


def _of_review(ctx: Context, log: Log, review: Message) -> None:
    tx, room = ctx.tx, log.room.id
    for finding in findings.of_review(tx, room, review.seq):
        findings.put(tx, room, replace(finding, text=_removed(ctx), file=None, line=None))
    for event in entries.replying_to(tx, room, review.message_id):
        if event.kind in ("finding_resolved", "finding_reopened"):
            _blank(ctx, room, event)


def _of_answer(ctx: Context, log: Log, event: Message) -> None:
    if finding := findings.get(ctx.tx, log.room.id, (event.data or {})["finding"]):
        answers = [
            replace(each, text=_removed(ctx)) if each.seq == event.seq else each
            for each in finding.answers
        ]
        findings.put(ctx.tx, log.room.id, replace(finding, answers=answers))


def _of_purpose(ctx: Context, log: Log, entry: Message) -> None:
    if entry.about is not None:  # It is the lobby's note on another room.
        return
    if entry.kind == "room_opened":
        withdraw_announcement(ctx, log.room)
    if entry.text.endswith(f": {one_line(log.room.purpose)}"):
        rooms.set_purpose(ctx.tx, log.room, "")


_COPIES: dict[str, Callable[[Context, Log, Message], None]] = {
    "question_asked": _of_question,
    "lane_claimed": _of_lane,
    "result_reported": _of_evidence,
    "claim_confirmed": _of_evidence,
    "review_submitted": _of_review,
    "finding_answered": _of_answer,
    "room_opened": _of_purpose,
    "purpose_changed": _of_purpose,
}
"""By an entry's kind, what else must change with it."""
