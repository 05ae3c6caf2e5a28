"""The live side of rings: reaching the callee's node, and waiting for what it says."""

import secrets

from broker.server.core.caller import Caller
from broker.server.core.table import rule
from broker.server.core.waits import deadline_in
from broker.server.rooms.membership.membership import derived_id
from broker.server.rooms.presence import rings
from broker.server.rooms.presence.presence import Attendance, Presence
from broker.server.rooms.runner import THE_STATION, RuleRunner
from broker.server.rooms.watches import Waiting, Watches
from station_protocol.arguments import room_topic
from station_protocol.operations.presence import AnswerRing, HearRing, Ring, RingPeer

_BLIND_SECONDS = 2
"""A ring travels through the store, so with the backplane down it is still given this long."""


class Ringing:
    def __init__(self, runner: RuleRunner, watches: Watches, presence: Presence) -> None:
        self._runner = runner
        self._watches = watches
        self._presence = presence

    @rule
    async def ring(self, caller: Caller, op: RingPeer) -> Ring:
        """Cancelling does not take the ring back: it can be heard until its time is up."""
        runner, me, deadline = self._runner, caller.author, deadline_in(op.timeout_seconds)
        ring_id = op.ring_id or secrets.token_hex(16)
        topic = room_topic(op.room or derived_id("ring", me.id, ring_id))
        with self._watches.watch(me.id, None, None) as watch:
            ring = await runner.write(topic, caller, rings.start, op, ring_id, topic)
            online = ring.state == "ringing" and await self._presence.is_online(ring.callee.id)
            if online is None:
                deadline = min(deadline, deadline_in(_BLIND_SECONDS))
            if online is not False:
                watch.shown = Waiting(me, "an answer to a ring", None, self._watches.since())
                while ring.state == "ringing" and await watch.sleep(deadline):
                    ring = await runner.read(caller, rings.get, ring_id, as_callee=False)
        if ring.state == "ringing":
            ring = await runner.write(topic, caller, rings.give_up, ring_id)
        return rings.shown(runner.clock, ring)

    @rule
    async def hear(self, caller: Caller, op: HearRing) -> None:
        """Cancelling may or may not stop the answer."""
        ring = await self._runner.read(caller, rings.get, op.id, as_callee=True)
        await self._runner.write(ring.topic, caller, rings.hear, op.id)

    @rule
    async def answer(self, caller: Caller, op: AnswerRing) -> Ring:
        """Cancelling may or may not stop the answer."""
        ring = await self._runner.read(caller, rings.get, op.id, as_callee=True)
        return await self._runner.write(ring.topic, caller, rings.answer, op.id, op.accept)

    def announced(self, subject: str | None, _local: object) -> None:
        if subject is None:
            self._runner.in_background(self._sound_missed())
        else:
            self._sound(*subject.split())

    def _sound(self, callee: str, ring_id: str) -> None:
        attending: list[Attendance] = list(self._presence.attending.get(callee, ()))
        for attendance in attending:
            if attendance.on_ring is not None:
                attendance.on_ring(ring_id)
        in_process = next((each.caller for each in attending if each.on_ring is None), None)
        if hearer := in_process or self._presence.expected(callee):
            self._runner.in_background(self.hear(hearer, HearRing(ring_id)))

    async def _sound_missed(self) -> None:
        callees = list(self._presence.attending)
        for ring in await self._runner.read(THE_STATION, rings.unheard, callees):
            self._sound(ring.callee.id, ring.id)
