"""The calls that wait on rooms, and the search for waits that block each other.

Each is in place before it first looks in the store, so nothing can slip in between. Cancelling one
frees it, and moves nothing.
"""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from broker.server.core.caller import Caller
from broker.server.core.peers import Peers
from broker.server.core.table import rule
from broker.server.core.waits import deadline_in
from broker.server.rooms.log import entries, posting, reading
from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import admission, brakes
from broker.server.rooms.presence import rings
from broker.server.rooms.runner import Context, RuleRunner
from broker.server.rooms.team import waking
from broker.server.rooms.waiting_list import Awaited, Question, Waiting, Watches
from broker.server.rooms.work import pending
from station_protocol.arguments import room_topic
from station_protocol.envelope import ASKING_KINDS, Message, ends_wait, fresh_id, is_unseen
from station_protocol.errors import Closed, Conflict, Forbidden, NotFound, StationError
from station_protocol.operations.messages import Page, Say, Sent, Wait, left_before_a_reply
from station_protocol.operations.presence import MarkOutcomes, outcomes_among
from station_protocol.operations.team import WaitUntilWanted, Wanted
from station_protocol.operations.work import Activity, WaitAny

Found = TypeVar("Found", Page, Activity, Wanted)

_QUESTION = "rooms.questions"
_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(list[Waiting]).decode


def find_cycle(newest: Waiting, others: list[Waiting]) -> list[Waiting] | None:
    """The shortest chain of waits that starts with `newest` and leads back to its waiter."""
    by_waiter: dict[str, list[Waiting]] = defaultdict(list)
    for wait in others:
        by_waiter[wait.who.id].append(wait)
    chains = deque([[newest]])
    while chains:
        chain = chains.popleft()
        question = chain[-1].question
        for awaited in question.put_to if question else ():
            if awaited == newest.who.id:
                return chain
            chains.extend([*chain, wait] for wait in by_waiter.pop(awaited, ()))
    return None


def _report(ctx: Context, newest: Waiting, older: list[Waiting]) -> str | None:
    """A wait may have had its reply and not yet have woken, so the log has the last word."""
    while (cycle := find_cycle(newest, older)) is not None:
        pairs = list(zip(cycle, [*cycle[1:], newest], strict=True))
        over = [wait for wait, awaited in pairs if _is_over(ctx, wait, awaited.who.id)]
        if newest in over:
            break
        if not over:
            links = [
                f"{wait.who.name} waits on {awaited.who.name}{_where(ctx, wait)}"
                for wait, awaited in pairs
            ]
            return (
                f"deadlock: {'; '.join(links)}. Your wait was the newest, so it was ended: "
                "answer what you were asked (it is among what is pending), then wait again"
            )
        older = [wait for wait in older if wait not in over]
    return None


def _is_over(ctx: Context, wait: Waiting, awaited: str) -> bool:
    log, question = Log.find(ctx, wait.topic or ""), wait.question
    if log is None or question is None or log.room.closed or wait.who.id not in log.roster():
        return True
    sent = entries.find(ctx.tx, log.room.id, question.seq)
    if sent is None:
        return True
    replies = entries.replies(
        ctx.tx, log.room.id, sent, sent.seq, direct=question.direct, count=question.count
    )
    return len(replies) == question.count or any(reply.sender == awaited for reply in replies)


def _where(ctx: Context, wait: Waiting) -> str:
    if wait.topic and wait.question and admission.may_name(ctx, wait.topic):
        return f" (seq {wait.question.seq} in {wait.topic})"
    return ""


class Waits:
    def __init__(self, runner: RuleRunner, watches: Watches, peers: Peers) -> None:
        self._runner = runner
        self._watches = watches
        self._peers = peers
        peers.answer(_QUESTION, lambda ids: _encode(watches.questions_of(ids.decode().split())))

    async def for_news(self, caller: Caller, op: Wait) -> Page:
        return await self._until_found(caller, op, reading.read, "messages", room_topic(op.room))

    @rule
    def _say(self, caller: Caller, op: Say) -> Awaitable[Sent]:
        message_id, topic = op.message_id or fresh_id(self._runner.clock.now()), room_topic(op.room)
        sending = self._runner.write(topic, caller, posting.say, op, topic, message_id)
        if op.wait_reply_seconds or caller.automated:
            return self._after_saying(caller, topic, op, sending)
        return sending

    async def _after_saying(
        self, caller: Caller, topic: str, op: Say, sending: Awaitable[Sent]
    ) -> Sent:
        deadline = deadline_in(op.wait_reply_seconds or 0)
        try:
            message = (sent := await sending).message
        except Conflict as refusal:
            if caller.automated and refusal.details.get("reason") in brakes.REASONS:
                await self._runner.write(topic, caller, brakes.hold, topic)
            raise
        if not op.wait_reply_seconds:
            return sent
        count = min(op.count or 1, len(message.to) or op.count or 1)
        direct = op.direct or op.count is not None
        try:
            replies, deadlock = await self._replies(caller, message, direct, count, deadline)
        except (Forbidden, NotFound):
            raise left_before_a_reply(message) from None
        if replies and caller.automated:  # Or they would wake it once more.
            with suppress(StationError):
                await self._runner.write(topic, caller, reading.replies_shown, topic, replies)
        return replace(
            sent.with_reply(next(iter(replies), None)),
            replies=replies if op.count else [],
            deadlock=deadlock,
            timed_out=len(replies) < count and not deadlock,
        )

    @rule
    async def for_anything(self, caller: Caller, op: WaitAny) -> Activity:
        activity = await self._until_found(caller, op, pending.activity, "any room or ring")
        if op.mark and (outcomes := outcomes_among(activity.rings)):
            await self.mark_outcomes(caller, MarkOutcomes(outcomes))
        return activity

    @rule
    async def until_wanted(self, caller: Caller, op: WaitUntilWanted) -> Wanted:
        """Its caller is idle, and so is shown as online, not as waiting."""
        return await self._until_found(caller, op, waking.wanted, None, wants=waking.may_want)

    @rule
    async def mark_outcomes(self, caller: Caller, op: MarkOutcomes) -> None:
        for ring in await self._runner.read(caller, rings.untold, op.ids):
            await self._runner.write(ring.topic, caller, rings.mark_told, ring.id)

    async def _until_found(
        self,
        caller: Caller,
        op: Wait | WaitAny | WaitUntilWanted,
        look: Callable[[Context, Any], Found],
        shown_as: Awaited | None,
        topic: str | None = None,
        wants: Callable[[Message, str], bool] = is_unseen,
    ) -> Found:
        me, deadline = caller.author, deadline_in(op.timeout_seconds)
        with self._watches.watch(me.id, topic, lambda entry: wants(entry, me.id)) as watch:
            while (found := await self._runner.read(caller, look, op)).timed_out:
                if shown_as and not watch.shown:
                    watch.shown = Waiting(me, shown_as, topic, self._watches.since())
                if not await watch.sleep(deadline):
                    break
        return found

    async def _replies(
        self, caller: Caller, sent: Message, direct: bool, count: int, deadline: float
    ) -> tuple[list[Message], str | None]:
        """The replies that there are once `count` have come, the time is up, or with its report
        a deadlock is found.
        """
        me, topic, searched = caller.author, sent.room_topic, sent.seq
        question = None
        # A wait for some of several can end without the one who is in a cycle.
        if sent.addressees and sent.kind in ASKING_KINDS and count in (1, len(sent.addressees)):
            question = Question(sent.seq, direct, count, [a for a in sent.addressees if a != me.id])
        with self._watches.watch(
            me.id, topic, lambda e: ends_wait(sent, e, direct), sent.message_id if direct else None
        ) as watch:
            watch.shown = Waiting(me, "a reply", topic, self._watches.since(), question, sent.seq)
            while True:
                replies, last_seq = await self._runner.read(
                    caller, _stored_replies, sent, searched, direct, count
                )
                if len(replies) == count:
                    return replies, None
                searched = searched if replies else last_seq
                if question is not None:
                    question = None
                    if report := await self._deadlock_closed_by(caller, watch.shown):
                        return replies, report
                if not await watch.sleep(deadline):
                    return replies, None

    async def _deadlock_closed_by(self, caller: Caller, wait: Waiting) -> str | None:
        """Who waits on whom, if this wait is the newest of a cycle. Safe to cancel."""
        waits = await self._reached_from(wait)
        older = [w for w in waits if (w.since, w.who.id) < (wait.since, wait.who.id)]
        if find_cycle(wait, older) is None:
            return None
        return await self._runner.read(caller, _report, wait, older)

    async def _reached_from(self, start: Waiting) -> list[Waiting]:
        """The waits of those whom `start` waits on, and so on. No other can be in its cycle."""
        found: list[Waiting] = []
        newest, seen = [start], {start.who.id}
        while ids := {who for w in newest if w.question for who in w.question.put_to} - seen:
            seen |= ids
            elsewhere = await self._peers.ask(_QUESTION, " ".join(ids).encode())
            newest = self._watches.questions_of(ids)
            newest += (other for answer in elsewhere for other in _decode(answer))
            found += newest
        return found


def _stored_replies(
    ctx: Context, sent: Message, after_seq: int, direct: bool, count: int
) -> tuple[list[Message], int]:
    """The replies after `after_seq`, and how far the log was searched."""
    room = admission.as_member(ctx, sent.room_topic)[0].room
    found = entries.replies(ctx.tx, room.id, sent, after_seq, direct=direct, count=count)
    last = room.last_seq if sent.seq <= room.budget_seq else brakes.wakes_until(ctx, room)
    found = [each for each in found if each.seq <= last]
    if len(found) < count and room.closed:
        raise Closed(f"{room.topic} was closed before a reply came; your message is seq {sent.seq}")
    return found, max(last, after_seq)
