"""Deleting: each call takes the data out of use at once, and then erases it in small steps.

What a crash or a cancellation leaves undone, the janitor finishes.
"""

import asyncio
from functools import partial

from broker.server.access import audit
from broker.server.core.caller import Caller
from broker.server.core.table import rule
from broker.server.rooms.artifacts import artifacts, files
from broker.server.rooms.log import redaction
from broker.server.rooms.log.sql import entries, search
from broker.server.rooms.membership import admission, leaving
from broker.server.rooms.membership.sql import deleted, members
from broker.server.rooms.presence.sql import rings
from broker.server.rooms.runner import DEADLINES, NUDGES, THE_STATION, Context, RuleRunner
from broker.server.store.base import Transaction
from station_protocol.arguments import room_name, room_topic
from station_protocol.operations.artifacts import RemoveArtifact
from station_protocol.operations.messages import Redact
from station_protocol.operations.rooms import CloseRoom, DeleteRoom

_ENTRIES_AT_ONCE = 1000
_SCOPE = "erasing"
_PATIENCE_SECONDS = 2
"""How long a call waits for searches and other readers to let go of the write-ahead log."""
_RETRY_PATIENCE_SECONDS, _RETRY_MS = 0.1, 1000
_CLOSING_SECONDS = 0.5
"""For the other stations of a mesh to read that a room closed, which ends their clients' feeds."""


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
            rooms, due = await store.read(_left_to_do)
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
                await store.write(_SCOPE, partial(deleted.scrubbed, request=due))
            else:  # It stays owed. An announcement with no change writes nothing.
                again = str(runner.clock.steady() + _RETRY_MS)
                await store.write(_SCOPE, lambda tx: tx.announce(DEADLINES, again))

    async def _erase_content(self) -> None:
        await artifacts.sweep(self._runner.store, self._runner.clock.now())
        await self._runner.store.shrink()


def has_work(tx: Transaction) -> bool:
    return any(_left_to_do(tx))


def _left_to_do(tx: Transaction) -> tuple[list[int], str | None]:
    return deleted.unfinished(tx), deleted.scrub_request(tx)


def _want_scrub(ctx: Context) -> None:
    deleted.request_scrub(ctx.tx)
    ctx.tx.announce(DEADLINES, "0")


def _redact(ctx: Context, op: Redact) -> None:
    redaction.redact(ctx, op)
    _want_scrub(ctx)


def _close(ctx: Context, op: DeleteRoom) -> int:
    room = admission.as_administrator(ctx, op.room, "delete").room.id
    leaving.close(ctx, CloseRoom(op.room))
    return room


def _delete(ctx: Context, op: DeleteRoom, room_id: int) -> None:
    log = admission.existing(ctx, op.room)
    tx, room = ctx.tx, log.room
    if room.id != room_id:  # Another call deleted it meanwhile, and its name is in use again.
        return
    for member in members.concerned(tx, room.id):
        tx.announce(NUDGES, member)
    for ring in rings.into(tx, room.topic):
        rings.drop(tx, ring.id)
        tx.announce(NUDGES, ring.callee.id)
    redaction.withdraw_announcement(ctx, room)
    files.withdraw(ctx, room.id, 0, room.last_seq)
    deleted.add(tx, room.id)
    log.forget()
    audit.record(tx, ctx.me, "room.delete", room_name(room.topic), ctx.now)
    _want_scrub(ctx)


def _erase_more(ctx: Context, room: int) -> bool:
    first = deleted.first_seq(ctx.tx, room)
    if first is None:
        deleted.finish(ctx.tx, room)
        return False
    files.withdraw(ctx, room, 0, first + _ENTRIES_AT_ONCE - 1)
    entries.prune(ctx.tx, room, first + _ENTRIES_AT_ONCE)
    return True
