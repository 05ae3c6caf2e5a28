"""Who is here now. The live part is in memory, and the stations of a mesh ask each other for it."""

from collections.abc import Callable
from typing import Any

import msgspec

from broker.server.core.caller import Caller
from broker.server.core.peers import Alone, Peers
from broker.server.core.table import rule
from broker.server.rooms.membership import admission
from broker.server.rooms.presence.sql import profiles
from broker.server.rooms.runner import Context, RuleRunner, writes
from broker.server.rooms.watches import Waiting, Watches
from station_protocol.operations.presence import AGENTS, Agent, ListAgents, SetStatus
from station_protocol.participants import Author

_EVERYONE = "rooms.present"
_ONE = "rooms.attends"
_EXPECTED_MS = 600_000


class Attendance:
    """A participant's presence through one connection, long poll or stream."""

    def __init__(
        self,
        caller: Caller,
        on_ring: Callable[[str], None] | None,
        on_close: Callable[["Attendance"], None],
    ) -> None:
        self.caller = caller
        self.on_ring = on_ring
        self._on_close = on_close

    def close(self) -> None:
        self._on_close(self)


class _Present(msgspec.Struct):
    online: list[Author]
    waits: list[Waiting]


_decode = msgspec.msgpack.Decoder(_Present).decode


class Presence:
    def __init__(self, runner: RuleRunner, watches: Watches, peers: Peers) -> None:
        self._runner = runner
        self._watches = watches
        self._peers = peers
        self.attending: dict[str, list[Attendance]] = {}
        self._expected: dict[str, tuple[int, Caller]] = {}
        """Until when each is expected back, the soonest first."""
        peers.answer(_EVERYONE, lambda _: msgspec.msgpack.encode(self._here()))
        peers.answer(_ONE, lambda who: b"yes" if self._is_here(who.decode()) else b"no")

    def attend(self, caller: Caller, on_ring: Callable[[str], None] | None) -> Attendance:
        attendance = Attendance(caller, on_ring, self._leave)
        if caller.grants.rooms:
            own = self.attending.setdefault(caller.author.id, [])
            own.append(attendance)
            if len(own) == 1:
                self._note_seen(caller)
        return attendance

    def expect_back(self, caller: Caller) -> None:
        now, expected = self._runner.clock.steady(), self._expected
        expected.pop(caller.author.id, None)
        if caller.grants.rooms:
            expected[caller.author.id] = (now + _EXPECTED_MS, caller)
        while expected and next(iter(expected.values()))[0] <= now:
            del expected[next(iter(expected))]

    def expected(self, participant: str) -> Caller | None:
        until, caller = self._expected.get(participant, (0, None))
        return caller if until > self._runner.clock.steady() else None

    def stop(self) -> None:
        for own in list(self.attending.values()):
            for attendance in list(own):
                attendance.close()

    async def is_online(self, participant: str) -> bool | None:
        """None if there may be other stations, and none of them answers. Safe to cancel."""
        if self._is_here(participant):
            return True
        answers = await self._peers.ask(_ONE, participant.encode())
        return b"yes" in answers if answers or isinstance(self._peers, Alone) else None

    @rule
    async def agents(self, caller: Caller, op: ListAgents) -> list[Agent]:
        """Safe to cancel."""
        elsewhere = [_decode(answer) for answer in await self._peers.ask(_EVERYONE, b"")]
        await self._runner.settle()  # So that who has just gone is listed as gone.
        return await self._runner.read(caller, _agents, [self._here(), *elsewhere], op.limit)

    def _is_here(self, participant: str) -> bool:
        return participant in self.attending or self.expected(participant) is not None

    def _here(self) -> _Present:
        online = [own[-1].caller.author for own in self.attending.values()]
        return _Present(online, self._watches.shown())

    def _leave(self, attendance: Attendance) -> None:
        own = self.attending.get(attendance.caller.author.id, [])
        if attendance in own:
            own.remove(attendance)
            if not own:
                del self.attending[attendance.caller.author.id]
                self._note_seen(attendance.caller)

    def _note_seen(self, caller: Caller) -> None:
        self._runner.in_background(self._runner.write(caller.author.id, caller, _touch))


@writes
def set_status(ctx: Context, op: SetStatus) -> None:
    _touch(ctx)
    profiles.set_status(ctx.tx, ctx.me.id, op.text.strip())


def _touch(ctx: Context) -> None:
    profiles.touch(ctx.tx, ctx.me, ctx.now)


def _agents(ctx: Context, stations: list[_Present], limit: int) -> list[Agent]:
    waits = sorted((wait for here in stations for wait in here.waits), key=lambda wait: wait.since)
    newest_wait = {wait.who.id: wait for wait in waits}
    present = {wait.who.id: wait.who for wait in waits}
    present.update((who.id, who) for here in stations for who in here.online)
    shown = sorted(present.values(), key=lambda who: who.name.casefold())[:limit]
    statuses = profiles.statuses(ctx.tx, [who.id for who in shown])
    agents = [
        Agent(
            id=who.id,
            name=who.name,
            kind=who.kind,
            state="waiting" if who.id in newest_wait else "online",
            status=statuses.get(who.id, ""),
            last_seen=ctx.now,
            **_shown(ctx, newest_wait.get(who.id)),
        )
        for who in shown
    ]
    gone = [agent for agent in profiles.last_seen(ctx.tx, AGENTS) if agent.id not in present]
    return (agents + gone)[:limit]


def _shown(ctx: Context, wait: Waiting | None) -> dict[str, Any]:
    if wait is None:
        return {}
    if wait.topic is not None and admission.may_name(ctx, wait.topic):
        return {"waiting_on": f"{wait.what} in {wait.topic}", "waiting_on_seq": wait.seq}
    return {"waiting_on": wait.what}
