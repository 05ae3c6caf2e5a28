"""The calls that wait on rooms.

Each is in place before it first looks in the store, so nothing can slip in between. Cancelling one
frees it, and moves nothing.
"""

import asyncio
from collections.abc import AsyncGenerator

from msgspec.structs import replace

from broker.rooms import pending, reading, rings
from broker.rooms.caller import Caller
from broker.rooms.deadlock import Deadlocks
from broker.rooms.runner import Context, RuleRunner
from broker.rooms.watches import Question, Waiting, Watches
from station_protocol.arguments import room_topic
from station_protocol.envelope import ASKING_KINDS, Message, ends_wait, is_unseen
from station_protocol.errors import Forbidden, NotFound
from station_protocol.operations.messages import DeclareWait, GetMessage, Page, Read, Wait
from station_protocol.operations.presence import MarkOutcomes, outcomes_among
from station_protocol.operations.work import Activity, WaitAny


def deadline_in(seconds: float) -> float:
    return asyncio.get_running_loop().time() + seconds


class Waits:
    def __init__(self, runner: RuleRunner, watches: Watches, deadlocks: Deadlocks) -> None:
        self._runner = runner
        self._watches = watches
        self._deadlocks = deadlocks

    async def for_news(self, caller: Caller, op: Wait) -> Page:
        me, topic, deadline = caller.author, room_topic(op.room), deadline_in(op.timeout_seconds)
        with self._watches.watch(me.id, topic, lambda entry: is_unseen(entry, me.id)) as watch:
            while True:
                page = await self._runner.read(caller, reading.read, op, only_news=True)
                if not page.timed_out:
                    return page
                watch.shown = watch.shown or Waiting(me, "messages", topic, self._watches.since())
                if not await watch.sleep(deadline):
                    return page

    async def for_reply(
        self, caller: Caller, sent: Message, direct: bool, deadline: float
    ) -> tuple[Message | None, str | None]:
        """The reply, or else the report of a deadlock, or neither when the time is up."""
        me, topic, searched = caller.author, sent.room_topic, sent.seq
        put_to = [other for other in sent.mentions if other != me.id]
        question = None
        if put_to and sent.kind in ASKING_KINDS:
            question = Question(sent.seq, sent.message_id, direct, put_to)
        with self._watches.watch(me.id, topic, lambda e: ends_wait(sent, e, direct)) as watch:
            watch.shown = Waiting(me, "a reply", topic, self._watches.since(), question)
            while True:
                reply, searched = await self._runner.read(
                    caller, reading.first_reply, sent, searched, direct=direct
                )
                if reply is not None:
                    return reply, None
                if question is not None:
                    question = None
                    if report := await self._deadlocks.closed_by(caller, watch.shown):
                        return None, report
                if not await watch.sleep(deadline):
                    return None, None

    async def declared(self, caller: Caller, op: DeclareWait) -> str | None:
        deadline = deadline_in(op.timeout_seconds)
        sent = await self._runner.read(caller, _own_message, op)
        return (await self.for_reply(caller, sent, op.direct, deadline))[1]

    async def for_anything(self, caller: Caller, op: WaitAny) -> Activity:
        me, deadline = caller.author, deadline_in(op.timeout_seconds)
        with self._watches.watch(me.id, None, lambda entry: is_unseen(entry, me.id)) as watch:
            while True:
                activity = await self._runner.read(caller, pending.activity, op)
                if not activity.timed_out:
                    break
                watch.shown = Waiting(me, "any room or ring", None, self._watches.since())
                if not await watch.sleep(deadline):
                    break
        if op.mark and (outcomes := outcomes_among(activity.rings)):
            await self.mark_outcomes(caller, MarkOutcomes(outcomes))
        return activity

    async def mark_outcomes(self, caller: Caller, op: MarkOutcomes) -> None:
        for ring in await self._runner.read(caller, rings.untold, op.ids):
            await self._runner.write(ring.topic, caller, rings.mark_told, ring.id)

    async def follow(self, caller: Caller, op: Read) -> AsyncGenerator[Message, None]:
        with self._watches.watch(caller.author.id, room_topic(op.room), lambda _: True) as watch:
            page = await self._runner.read(caller, reading.read, op)
            while True:
                for entry in page.messages:
                    yield entry
                if not page.has_more:
                    if page.closed:
                        return
                    await watch.sleep(None)
                try:
                    op = replace(op, after_seq=page.next_after_seq)
                    page = await self._runner.read(caller, reading.read, op)
                except (Forbidden, NotFound):
                    return

    async def changes(self, caller: Caller) -> AsyncGenerator[None, None]:
        with self._watches.watch(caller.author.id, None, lambda _: True) as watch:
            while True:
                yield
                await watch.sleep(None)


def _own_message(ctx: Context, op: DeclareWait) -> Message:
    ctx.check_epoch(op.epoch)
    sent = reading.get_message(ctx, GetMessage(op.room, op.message_id))
    if sent.sender != ctx.me.id:
        raise Forbidden("you can wait only for a reply to a message of your own")
    return sent
