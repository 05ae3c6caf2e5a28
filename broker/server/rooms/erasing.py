"""Deleting: each call takes the data out of use at once, and then erases it in small steps.

A room's row goes at once, which frees its name, and the rest follows. A *scrub* then takes the last
copies out of the search index and the write-ahead log.

What a crash or a cancellation leaves undone, the janitor finishes.
"""

import asyncio
import secrets
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from broker.server.access import audit
from broker.server.core.caller import Caller
from broker.server.core.table import rule
from broker.server.rooms.artifacts import artifacts, files
from broker.server.rooms.log import entries, search
from broker.server.rooms.log.events import tell
from broker.server.rooms.log.log import Log, one_line
from broker.server.rooms.membership import admission, leaving, membership, rooms
from broker.server.rooms.presence import rings
from broker.server.rooms.runner import DEADLINES, NUDGES, THE_STATION, Context, RuleRunner
from broker.server.rooms.work import asks, lanes, results, reviews
from broker.server.store.base import Transaction
from broker.server.store.schema import get_meta, set_meta
from station_protocol.arguments import room_name, room_topic
from station_protocol.envelope import Message
from station_protocol.errors import Forbidden
from station_protocol.operations.artifacts import RemoveArtifact
from station_protocol.operations.messages import Redact
from station_protocol.operations.rooms import CloseRoom, DeleteRoom
from station_protocol.topics import LOBBY

_WORDS_IN_DATA = ("answer", "note", "purpose")
_ENTRIES_AT_ONCE = 1000
_SCOPE = "erasing"
_PATIENCE_SECONDS = 2
"""How long a call waits for searches and other readers to let go of the write-ahead log."""
_RETRY_PATIENCE_SECONDS, _RETRY_MS = 0.1, 1000
_CLOSING_SECONDS = 0.5
"""For the other stations of a mesh to read that a room closed, which ends their clients' feeds."""


def _redact(ctx: Context, op: Redact) -> None:
    """It works in a closed room too."""
    owner = ctx.caller.owner
    log = admission.existing(ctx, op.room) if owner else admission.as_member(ctx, op.room)[0]
    tx, room, entry = ctx.tx, log.room.id, log.message(op.message_id)
    if not (owner or ctx.me.kind == "human" or entry.sender == ctx.me.id):
        raise Forbidden(
            f"only {entry.author.name}, who wrote it, a human member or the owner may redact "
            f"#{entry.seq}"
        )
    _want_scrub(ctx)
    if entry.redacted_by is not None:
        return
    _blank(ctx, room, entry)
    search.drop(tx, room, entry.seq, entry.seq)
    for table in ("mentions", "mention_states", "pins"):
        tx.change(f"DELETE FROM {table} WHERE room = ? AND seq = ?", room, entry.seq)
    files.withdraw(ctx, room, entry.seq, entry.seq)
    if copies := _COPIES.get(entry.kind):
        copies(ctx, log, entry)
    tell(ctx, log, "message_redacted", f"removed #{entry.seq}", in_reply_to=entry.message_id)
    audit.record(tx, ctx.me, "message.redact", room_name(log.room.topic), ctx.now, f"#{entry.seq}")


def _withdraw_announcement(ctx: Context, room: rooms.Room) -> None:
    """The lobby's note of a new room quotes its purpose."""
    lobby = admission.existing(ctx, LOBBY).room.id
    if note := entries.find(ctx.tx, lobby, membership.announcement_id(room)):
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
    result = entry if is_result else entries.find(ctx.tx, log.room.id, entry.in_reply_to or "")
    if result is not None:
        for stance in results.stances(ctx.tx, log.room.id, result.seq):
            if is_result or stance.seq == entry.seq:
                blank = replace(stance, evidence=None, mismatch=None)
                results.put_stance(ctx.tx, log.room.id, result.seq, blank)


def _of_review(ctx: Context, log: Log, review: Message) -> None:
    tx, room = ctx.tx, log.room.id
    for finding in reviews.of_review(tx, room, review.seq):
        reviews.put(tx, room, replace(finding, text=_removed(ctx), file=None, line=None))
    for event in entries.replying_to(tx, room, review.message_id):
        if event.kind in ("finding_resolved", "finding_reopened"):
            _blank(ctx, room, event)


def _of_answer(ctx: Context, log: Log, event: Message) -> None:
    if finding := reviews.get(ctx.tx, log.room.id, (event.data or {})["finding"]):
        answers = [
            replace(each, text=_removed(ctx)) if each.seq == event.seq else each
            for each in finding.answers
        ]
        reviews.put(ctx.tx, log.room.id, replace(finding, answers=answers))


def _of_purpose(ctx: Context, log: Log, entry: Message) -> None:
    if entry.about is not None:  # It is the lobby's note on another room.
        return
    if entry.kind == "room_opened":
        _withdraw_announcement(ctx, log.room)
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


class Erasing:
    def __init__(self, runner: RuleRunner) -> None:
        self._runner = runner
        self._one_at_a_time = asyncio.Lock()
        self._merged_for: str | None = None

    @rule
    async def redact(self, caller: Caller, op: Redact) -> None:
        await self._runner.write(room_topic(op.room), caller, _redact, op)
        await self.finish(_PATIENCE_SECONDS)

    @rule
    async def delete_room(self, caller: Caller, op: DeleteRoom) -> None:
        runner, topic = self._runner, room_topic(op.room)
        room = await runner.write(topic, caller, _close, op)
        if runner.store.shared:
            await asyncio.sleep(_CLOSING_SECONDS)
        await runner.write(topic, caller, _delete, op, room)
        await self.finish(_PATIENCE_SECONDS)

    @rule
    async def remove_artifact(self, caller: Caller, op: RemoveArtifact) -> bool:
        gone = await self._runner.write(artifacts.SCOPE, caller, files.remove, op)
        await self._erase_content()
        if gone and not await self._runner.store.empty_log(_PATIENCE_SECONDS):
            await self._runner.write(_SCOPE, THE_STATION, _want_scrub)
        return gone

    async def collect_artifacts(self) -> None:
        await self._runner.write(artifacts.SCOPE, THE_STATION, files.collect)
        await self._erase_content()

    async def finish(self, patience: float = _RETRY_PATIENCE_SECONDS) -> None:
        """Erase the logs of deleted rooms, and the last copies of what was removed."""
        runner, store = self._runner, self._runner.store
        async with self._one_at_a_time:
            rooms, due = await store.read(left_to_do)
            for room in rooms:
                while await runner.write(_SCOPE, THE_STATION, _erase_more, room):
                    pass
            if due is None:
                return
            if due != self._merged_for:
                while await runner.write(artifacts.SCOPE, THE_STATION, files.collect):
                    pass
                first = True
                while await store.write(_SCOPE, partial(search.merge_more, first=first)):
                    first = False
                await self._erase_content()
                self._merged_for = due
            if await store.empty_log(patience):
                done = "DELETE FROM meta WHERE name = 'scrub' AND value = ?"
                await store.write(_SCOPE, lambda tx: tx.change(done, due))
            else:  # It stays owed. An announcement with no change writes nothing.
                again = str(runner.clock.steady() + _RETRY_MS)
                await store.write(_SCOPE, lambda tx: tx.announce(DEADLINES, again))

    async def _erase_content(self) -> None:
        await artifacts.sweep(self._runner.store, self._runner.clock.now())
        await self._runner.store.shrink()


def left_to_do(tx: Transaction) -> tuple[list[int], str | None]:
    """The rooms whose logs are yet to be erased, and the request for a scrub."""
    return tx.column("SELECT room FROM deleted_rooms"), get_meta(tx, "scrub")


def _want_scrub(ctx: Context) -> None:
    """Each request is new, so that a scrub which is under way does not pass for this one."""
    set_meta(ctx.tx, "scrub", secrets.token_hex(8))
    ctx.tx.announce(DEADLINES, "0")


def _close(ctx: Context, op: DeleteRoom) -> int:
    room = admission.as_administrator(ctx, op.room, "delete").room.id
    leaving.close(ctx, CloseRoom(op.room))
    return room


def _delete(ctx: Context, op: DeleteRoom, room_id: int) -> None:
    log = admission.existing(ctx, op.room)
    tx, room = ctx.tx, log.room
    if room.id != room_id:  # Another call deleted it meanwhile, and its name is in use again.
        return
    sql = "SELECT participant FROM members WHERE room = ? AND standing IN ('member', 'invited')"
    for member in tx.column(sql, room.id):
        tx.announce(NUDGES, member)
    rings.drop_all(ctx, room.topic)
    _withdraw_announcement(ctx, room)
    files.withdraw(ctx, room.id, 0, room.last_seq)
    tx.change("DELETE FROM rooms WHERE id = ?", room.id)
    tx.change("DELETE FROM members WHERE room = ?", room.id)
    tx.change("INSERT INTO deleted_rooms VALUES (?)", room.id)
    tx.change("INSERT INTO meta VALUES (?, '1') ON CONFLICT DO NOTHING", membership.ANY_DELETED)
    log.forget()
    audit.record(tx, ctx.me, "room.delete", room_name(room.topic), ctx.now)
    _want_scrub(ctx)


def _erase_more(ctx: Context, room: int) -> bool:
    first = ctx.tx.value("SELECT MIN(seq) FROM entries WHERE room = ?", room)
    if first is None:
        for table in ("findings", "lanes", "heads", "lane_heads", "search_rooms", "deleted_rooms"):
            ctx.tx.change(f"DELETE FROM {table} WHERE room = ?", room)
        return False
    files.withdraw(ctx, room, 0, first + _ENTRIES_AT_ONCE - 1)
    entries.prune(ctx.tx, room, first + _ENTRIES_AT_ONCE)
    return True
