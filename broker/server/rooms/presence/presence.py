"""What rooms make of who is online: the list of agents, when each was last seen, and ringing.

The stations of a mesh ask each other for their waits, and for whom they expect back.
"""

import secrets
from typing import Any, NamedTuple

import msgspec

from broker.server.core.caller import Caller
from broker.server.core.janitor import Janitor
from broker.server.core.online import Online, Stay
from broker.server.core.peers import Alone, Peers
from broker.server.core.table import rule
from broker.server.core.waits import deadline_in
from broker.server.rooms.membership import admission
from broker.server.rooms.membership.membership import derived_id
from broker.server.rooms.presence import rings
from broker.server.rooms.runner import RINGS, Context, RuleRunner, writes
from broker.server.rooms.team import runners
from broker.server.rooms.waiting_list import Waiting, Watches
from broker.server.store.base import marks
from broker.server.store.participants import GUEST
from station_protocol.arguments import room_topic
from station_protocol.operations import presence as ops
from station_protocol.operations.presence import AGENTS, Agent
from station_protocol.participants import Author

_EVERYONE = "rooms.present"
_ONE = "rooms.attends"
_PROFILE = ("id", "name", "kind", "status", "last_seen", "guest")
_LAST_SEEN = f"""SELECT EXISTS (SELECT 1 FROM participants p JOIN access_keys k ON k.id = key_id
    WHERE p.id = participant AND revoked_at IS NOT NULL), participant, name, kind, status,
    last_seen, {GUEST.format("participant")} FROM profiles ORDER BY last_seen DESC LIMIT ?"""
_EXPECTED_MS = 600_000
_BLIND_SECONDS = 2
"""A ring travels through the store, so with the backplane down it is still given this long."""


class _Visit(NamedTuple):
    caller: Caller
    seen_at: int
    expected_until: int


class _Present(msgspec.Struct):
    waits: list[Waiting]
    visitors: list[tuple[Author, int]] = []
    """Who was last seen when, where that is not stored yet."""


_decode = msgspec.msgpack.Decoder(_Present).decode


class Presence:
    def __init__(self, runner: RuleRunner, watches: Watches, online: Online, peers: Peers) -> None:
        self._runner = runner
        self._online = online
        self._watches = watches
        self._peers = peers
        self._expected: dict[str, _Visit] = {}
        """The one that is expected no longer the soonest comes first."""
        self.janitor = Janitor(self._store_visits)
        runner.store.listen(RINGS, self._announced)
        online.companions = self._companions
        online.listeners.append(self._changed)
        peers.answer(_EVERYONE, lambda _: msgspec.msgpack.encode(self._here()))
        peers.answer(_ONE, lambda who: b"yes" if self._is_here(who.decode()) else b"no")

    def stop(self) -> None:
        for stay in list(self._online.here()):
            stay.close()
        for visit in self._expected.values():
            self._note_seen(visit.caller, visit.seen_at)

    async def is_online(self, participant: str) -> bool | None:
        """None if there may be other stations, and none of them answers. Safe to cancel."""
        if self._is_here(participant):
            return True
        answers = await self._peers.ask(_ONE, participant.encode())
        return b"yes" in answers if answers or isinstance(self._peers, Alone) else None

    @rule
    async def agents(self, caller: Caller, op: ops.ListAgents) -> list[Agent]:
        """Safe to cancel."""
        elsewhere = [_decode(answer) for answer in await self._peers.ask(_EVERYONE, b"")]
        await self._runner.background.settle()  # So that who has just gone is listed as gone.
        online, stations = self._online.in_rooms(), [self._here(), *elsewhere]
        return await self._runner.read(caller, _agents, online, stations, op.limit)

    def _is_here(self, participant: str) -> bool:
        return bool(self._online.stays_of(participant) or self._expected_back(participant))

    def _here(self) -> _Present:
        visitors = [(each.caller.author, each.seen_at) for each in self._expected.values()]
        return _Present(self._watches.shown(), visitors[-AGENTS:])

    async def _companions(self, caller: Caller) -> frozenset[str] | None:
        some = caller.grants.some_rooms
        return await self._runner.read(caller, admission.companions) if some else None

    def _changed(self, stay: Stay, came: bool) -> None:
        if not (stay.in_rooms and stay.caller):
            return
        if stay.caller.automated and stay.on_ring is None:  # Too many to store: a call of /mcp.
            if not came:
                self._expect_back(stay.caller)
        elif len(self._online.stays_of(stay.author.id)) == came:  # The first, or was the last.
            self._note_seen(stay.caller)

    def _expected_back(self, participant: str) -> Caller | None:
        visit, now = self._expected.get(participant), self._runner.clock.steady()
        return visit.caller if visit and visit.expected_until > now else None

    def _expect_back(self, caller: Caller) -> None:
        """For a while, a ring is answered as if it were here."""
        clock, who = self._runner.clock, caller.author.id
        self._expected.pop(who, None)
        self._expected[who] = _Visit(caller, clock.now(), clock.steady() + _EXPECTED_MS)
        self.janitor.expect(_EXPECTED_MS / 1000)

    async def _store_visits(self) -> float | None:
        for who, visit in list(self._expected.items()):
            if (left := visit.expected_until - self._runner.clock.steady()) > 0:
                return left / 1000
            del self._expected[who]
            self._note_seen(visit.caller, visit.seen_at)
        return None

    def _note_seen(self, caller: Caller, at: int | None = None) -> None:
        self._runner.background.start(self._runner.write(caller.author.id, caller, rings.touch, at))

    # Rings

    @rule
    async def ring(self, caller: Caller, op: ops.RingPeer) -> ops.Ring:
        """Cancelling does not take the ring back: it can be heard until its time is up."""
        runner, me, deadline = self._runner, caller.author, deadline_in(op.timeout_seconds)
        ring_id = op.ring_id or secrets.token_hex(16)
        topic = room_topic(op.room or derived_id("ring", me.id, ring_id))
        with self._watches.watch(me.id, None, None) as watch:
            ring = await runner.write(topic, caller, rings.start, op, ring_id, topic)
            online = ring.state == "ringing" and await self.is_online(ring.callee.id)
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
    async def hear(self, caller: Caller, op: ops.HearRing) -> None:
        """Cancelling may or may not stop the answer."""
        ring = await self._runner.read(caller, rings.get, op.id, as_callee=True)
        await self._runner.write(ring.topic, caller, rings.hear, op.id)

    @rule
    async def answer(self, caller: Caller, op: ops.AnswerRing) -> ops.Ring:
        """Cancelling may or may not stop the answer."""
        ring = await self._runner.read(caller, rings.get, op.id, as_callee=True)
        return await self._runner.write(ring.topic, caller, rings.answer, op.id, op.accept)

    def _announced(self, subject: str | None, _local: object) -> None:
        if subject is None:
            self._runner.background.start(self._sound_missed())
        else:
            self._sound(*subject.split())

    def _sound(self, callee: str, ring_id: str) -> None:
        stays = list(self._online.stays_of(callee))
        for stay in stays:
            if stay.on_ring is not None:
                stay.on_ring(ring_id)
        in_process = next((stay.caller for stay in stays if stay.on_ring is None), None)
        if hearer := in_process or self._expected_back(callee):
            self._runner.background.start(self.hear(hearer, ops.HearRing(ring_id)))

    async def _sound_missed(self) -> None:
        callees = {stay.author.id for stay in self._online.here()}
        unheard = await self._runner.store.read(
            lambda tx: [ring for who in callees for ring in rings.waiting_for(tx, who, "ringing")]
        )
        for ring in unheard:
            self._sound(ring.callee.id, ring.id)


@writes
def set_status(ctx: Context, op: ops.SetStatus) -> None:
    rings.touch(ctx)
    sql = "UPDATE profiles SET status = ? WHERE participant = ?"
    ctx.tx.change(sql, op.text.strip(), ctx.me.id)


def _agents(
    ctx: Context, online: list[Author], stations: list[_Present], limit: int
) -> list[Agent]:
    waits = sorted((wait for here in stations for wait in here.waits), key=lambda wait: wait.since)
    newest_wait = {wait.who.id: wait for wait in waits}
    present = {wait.who.id: wait.who for wait in waits}
    present.update((who.id, who) for who in online)
    if (known := admission.companions(ctx)) is not None:
        present = {each: who for each, who in present.items() if each in known}
    shown = sorted(present.values(), key=lambda who: who.name.casefold())[:limit]
    visits = sorted((each for here in stations for each in here.visitors), key=lambda each: each[1])
    visitors = {who.id: (who, at) for who, at in visits[-AGENTS:]}
    ids = {who.id for who in shown} | visitors.keys() | {ctx.me.id}
    sql = f"SELECT participant, status FROM profiles WHERE participant IN {marks(ids)}"
    statuses: dict[str, str] = dict(ctx.tx.all(sql, *ids))

    def agent(who: Author, state: Any, last_seen: int) -> Agent:
        status, wait = statuses.get(who.id, ""), _shown(ctx, newest_wait.get(who.id))
        facts = msgspec.structs.asdict(who) | wait
        return Agent(state=state, status=status, last_seen=last_seen, **facts)

    agents = [
        agent(who, "waiting" if who.id in newest_wait else "online", ctx.now) for who in shown
    ]
    seen = [
        Agent(state="gone", revoked=bool(revoked), **dict(zip(_PROFILE, row, strict=True)))
        for revoked, *row in ctx.tx.all(_LAST_SEEN, AGENTS)
    ] + [agent(who, "gone", at) for who, at in visitors.values()]
    seen.sort(key=lambda each: each.last_seen)
    gone = {a.id: a for a in seen if a.id not in present and (known is None or a.id in known)}
    agents += sorted(gone.values(), key=lambda each: -each.last_seen)
    standings = runners.standings(ctx.tx)
    return [_with_problem(each, standings.get(each.id)) for each in agents[:limit]]


def _with_problem(agent: Agent, standing: runners.Standing | None) -> Agent:
    if standing is None or not standing.state or (standing.running and standing.state == "held"):
        return agent
    state = "gone" if agent.state == "gone" else standing.state
    return msgspec.structs.replace(agent, state=state, problem=standing.problem)


def _shown(ctx: Context, wait: Waiting | None) -> dict[str, Any]:
    if wait is None:
        return {}
    if wait.topic is not None and admission.may_name(ctx, wait.topic):
        return {"waiting_on": f"{wait.what} in {wait.topic}", "waiting_on_seq": wait.seq}
    return {"waiting_on": wait.what}
