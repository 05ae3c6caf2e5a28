"""The operations that take more than one transaction, or wait."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from broker.server.core.caller import Caller
from broker.server.rooms import dispatch
from broker.server.rooms.erasing import Erasing
from broker.server.rooms.log import attention, reading, saying
from broker.server.rooms.log.searching import Searching
from broker.server.rooms.membership import membership
from broker.server.rooms.presence.presence import Presence
from broker.server.rooms.presence.ringing import Ringing
from broker.server.rooms.runner import RuleRunner
from broker.server.rooms.waits import Waits, deadline_in
from station_protocol.arguments import room_topic
from station_protocol.envelope import fresh_id
from station_protocol.errors import Unavailable
from station_protocol.operations import presence as presence_ops
from station_protocol.operations.artifacts import RemoveArtifact
from station_protocol.operations.messages import (
    DeclareWait,
    Page,
    Read,
    Redact,
    Say,
    Search,
    Sent,
    Wait,
)
from station_protocol.operations.rooms import DeleteRoom, OpenRoom, RoomInfo
from station_protocol.operations.work import WaitAny, WaitUntilWanted
from station_protocol.reading import read_then_mark
from station_protocol.topics import LOBBY


class Flows:
    def __init__(
        self,
        runner: RuleRunner,
        waits: Waits,
        presence: Presence,
        ringing: Ringing,
        searching: Searching,
        erasing: Erasing,
    ) -> None:
        self._runner = runner
        self._waits = waits
        self.by_operation: dict[type[Any], Callable[[Caller, Any], Awaitable[Any]]] = {
            Say: self._say,
            Read: self._read,
            Wait: self._read,
            OpenRoom: self._open,
            DeclareWait: waits.declared,
            WaitAny: waits.for_anything,
            WaitUntilWanted: waits.until_wanted,
            Search: searching.search,
            Redact: erasing.redact,
            DeleteRoom: erasing.delete_room,
            RemoveArtifact: erasing.remove_artifact,
            presence_ops.MarkOutcomes: waits.mark_outcomes,
            presence_ops.ListAgents: presence.agents,
            presence_ops.RingPeer: ringing.ring,
            presence_ops.HearRing: ringing.hear,
            presence_ops.AnswerRing: ringing.answer,
        }

    async def _open(self, caller: Caller, op: OpenRoom) -> RoomInfo:
        me, request = caller.author.id, op.request_id or secrets.token_hex(16)
        topic = room_topic(op.name or membership.derived_id("room", me, request))
        room = await self._runner.write(topic, caller, membership.open_room, topic, op)
        if room.listed and room.opener == me:
            await self._runner.write(LOBBY, caller, membership.announce, room)
        return room

    def _say(self, caller: Caller, op: Say) -> Awaitable[Sent]:
        message_id = op.message_id or fresh_id(self._runner.clock.now())
        topic = room_topic(op.room)
        if not op.wait_reply_seconds:
            return self._runner.write(topic, caller, saying.say, op, message_id)
        return self._say_and_wait(caller, topic, op, message_id, deadline_in(op.wait_reply_seconds))

    async def _say_and_wait(
        self, caller: Caller, topic: str, op: Say, message_id: str, deadline: float
    ) -> Sent:
        sent = await self._runner.write(topic, caller, saying.say, op, message_id)
        return await self._waits.for_replies(caller, sent, op, deadline)

    def _read(self, caller: Caller, op: Read) -> Awaitable[Page]:
        async def fetch(read: Read) -> Page:
            if isinstance(read, Wait):
                page = await self._waits.for_news(caller, read)
            else:
                page = await self._runner.read(caller, reading.read, read)
            if page.skipped and read.after_seq == page.read_seq:
                topic = room_topic(read.room)
                with suppress(Unavailable):
                    await self._runner.write(
                        topic, caller, attention.confirm_to, topic, page.read_seq
                    )
            return page

        return read_then_mark(op, fetch, partial(dispatch.apply, self._runner, caller))
