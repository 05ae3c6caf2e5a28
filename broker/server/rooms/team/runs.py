"""The runs of an agent: a failed one uses up nothing, and none stops its work in silence."""

from collections import Counter
from functools import partial
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from broker.server.core.caller import Caller
from broker.server.core.janitor import Janitor
from broker.server.core.table import rule
from broker.server.rooms import bounds
from broker.server.rooms.log import entries, mentions, reading
from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import admission, brakes, members, membership, rooms
from broker.server.rooms.membership.members import MEMBER
from broker.server.rooms.presence.presence import Presence
from broker.server.rooms.runner import Context, RuleRunner, reads
from broker.server.rooms.team import runners
from broker.server.rooms.team.digest import digests
from broker.server.rooms.team.runners import Position, Runner
from broker.server.rooms.work import asks, lanes
from broker.server.store import participants
from station_protocol.envelope import ASKING_KINDS, STATION, Message
from station_protocol.grants import Grants
from station_protocol.operations import team as ops
from station_protocol.operations.messages import MarkShown
from station_protocol.operations.presence import ListAgents
from station_protocol.operations.team import Outcome, Run

SWEEP_SECONDS = 30
_HOUR_MS = 3_600_000
_KEPT_MS = 30 * 24 * _HOUR_MS
_NOTES = ("run_failed", "run_held")
_STATES = {"done": "", "stopped": "", "held": "held", "limited": "held"}


class _End(NamedTuple):
    outcome: Outcome
    summary: str
    exit_status: int | None = None
    is_noted: bool = True
    wakes: bool = True
    """Whether agents who asked are woken, as they are unless the work will go on by itself."""


class Runs:
    def __init__(self, runner: RuleRunner, presence: Presence) -> None:
        self._runner = runner
        self._presence = presence
        self._absent: set[str] = set()
        self.janitor = Janitor(self.sweep)

    @rule
    async def become_runner(self, caller: Caller, op: ops.BecomeRunner) -> None:
        await self._end(caller, None, _End("lost", "was cut off, and starts again", wakes=False))
        await self._runner.write(caller.author.id, caller, _set_authors, op.authors)

    @rule
    async def start(self, caller: Caller, op: ops.StartRun) -> None:
        latest = (await self._runner.read(caller, _own)).run
        if latest is None or latest.id != op.id:
            await self._end(caller, None, _End("lost", "was cut off", wakes=False))
            await self._runner.write(caller.author.id, caller, _start, op)

    @rule
    async def end(self, caller: Caller, op: ops.EndRun) -> Run | None:
        wakes = op.ending not in ("limited", "stopped")
        end = _End(op.ending, op.summary, op.exit_status, not op.will_retry, wakes)
        return await self._end(caller, op.id, end)

    @rule
    async def digest(self, caller: Caller, op: ops.GetDigest) -> list[ops.RoomDigest]:
        agents = await self._presence.agents(caller, ListAgents())
        present = {agent.id for agent in agents if agent.state != "gone"}
        return await self._runner.read(caller, digests, op, present)

    async def sweep(self) -> float:
        """End the runs of those who were away at the last sweep, and still are."""
        standings = await self._runner.store.read(runners.standings)
        running = [who for who, standing in standings.items() if standing.running]
        absent = {who for who in running if await self._presence.is_online(who) is False}
        for who in absent & self._absent:
            if author := await self._runner.store.read(
                partial(participants.get, participant_id=who)
            ):
                end = _End("lost", "was cut off: its runner or session is gone")
                await self._end(Caller(author, "", Grants(), automated=True), None, end)
        self._absent = absent - self._absent
        return SWEEP_SECONDS

    async def _end(self, caller: Caller, run_id: str | None, end: _End) -> Run | None:
        """Without an id, whichever run is open. Each step may be repeated."""
        runner = await self._runner.read(caller, _own)
        run = runner.run
        if run is None or run_id not in (None, run.id):
            return None
        if run.ended_at is not None and not (run.outcome == "lost" and run_id):
            return run
        ends = [
            await self._runner.write(topic, caller, _settle, topic, runner, run, end)
            for topic in await self._runner.read(caller, _rooms_touched, runner, run)
        ]
        end = next((each for each in ends if each != end), end)
        return await self._runner.write(caller.author.id, caller, _finish, run, end)


@reads
def list_runs(ctx: Context, op: ops.ListRuns) -> list[Run]:
    opened = {room.topic: room.opened_at for room in admission.overseen(ctx, op.room)}
    who = op.who and membership.participant(ctx, op.who).id
    counts: Counter[str] = Counter()
    found = []
    for run in runners.runs_since(ctx.tx, 0):
        news = {
            topic: seqs
            for topic, seqs in run.news.items()
            if run.started_at >= opened.get(topic, inf)
        }
        is_own = op.room is None and (ctx.caller.operator or run.agent.id == ctx.me.id)
        if (news or is_own) and who in (None, run.agent.id) and counts[run.agent.id] < op.limit:
            counts[run.agent.id] += 1
            found.append(replace(run, news=news))
    return found


def _own(ctx: Context) -> Runner:
    return runners.runner(ctx.tx, ctx.me.id)


def _set_authors(ctx: Context, authors: tuple[str, ...]) -> None:
    runners.put_runner(ctx.tx, ctx.me.id, replace(_own(ctx), authors=authors))


def _start(ctx: Context, op: ops.StartRun) -> None:
    tx, me = ctx.tx, ctx.me.id
    mine = [each for each in rooms.of_participant(tx, me, MEMBER) if not each[0].closed]
    kept = mentions.kept(tx, me, bounds.COUNTED_PER_ROOM)
    positions = {
        room.id: Position(read_seq, room.last_seq, tuple(s for r, s, _ in kept if r == room.id))
        for room, read_seq in mine
    }
    news = {room.topic: op.news[room.topic] for room, _ in mine if op.news.get(room.topic)}
    run = Run(
        id=op.id,
        agent=ctx.me,
        program=op.program,
        news=news,
        attempt=op.attempt,
        started_at=ctx.now,
    )
    runners.put_runner(tx, me, Runner(_own(ctx).authors, run, op.summons, positions))
    runners.put_run(tx, run)
    tx.change("DELETE FROM runs WHERE started_at < ?", ctx.now - _KEPT_MS)


def _finish(ctx: Context, run: Run, end: _End) -> Run:
    outcome, summary = end.outcome, f"{run.program} {end.summary}".strip()
    run = replace(
        run, ended_at=ctx.now, outcome=outcome, exit_status=end.exit_status, summary=summary
    )
    runners.put_run(ctx.tx, run)
    runner = _own(ctx)
    if runner.run is not None and runner.run.id == run.id:
        runners.put_runner(ctx.tx, ctx.me.id, replace(runner, run=run))
        state = _STATES.get(outcome, "failed")
        sql = "UPDATE runners SET state = ?, problem = ? WHERE participant = ?"
        ctx.tx.change(sql, state, summary if state else "", ctx.me.id)
    return run


def _rooms_touched(ctx: Context, runner: Runner, run: Run) -> list[str]:
    return [
        room.topic
        for room, read_seq in rooms.of_participant(ctx.tx, ctx.me.id, MEMBER)
        if room.topic in run.news
        or runner.positions.get(room.id) != Position(read_seq, room.last_seq)
        or lanes.held_by(ctx.tx, room.id, ctx.me.id)
    ]


def _settle(ctx: Context, topic: str, runner: Runner, run: Run, end: _End) -> _End:
    """The end of a run in one room, where it may turn out not to have gone well after all."""
    log = Log.find(ctx, topic)
    if log is None or log.room.closed or ctx.me.id not in log.roster():
        return end
    room, start = log.room, runner.positions.get(log.room.id, Position())
    news = entries.at(ctx.tx, room.id, run.news.get(topic, []))
    is_on = brakes.is_on(room, automated=True)
    owed, occasion = _owed(ctx, room.id), [each.seq for each in news[-1:]]
    if end.outcome == "limited":
        occasion = [ctx.now // _HOUR_MS]
    elif news and _was_refused(ctx, room, start):
        brake = "a pause" if room.paused else "the budget" if is_on else "a brake"
        end = _End("held", f"was held back by {brake}", end.exit_status, is_on, wakes=False)
        occasion = [room.budget_seq]
    if end.outcome != "done":
        _unread_again(ctx, room, start)
    else:
        if not runner.summons:
            _use_up(ctx, room, start, news, owed)
        if not news or not (owed := _left_lying(ctx, room, start, news, owed)):
            return end
        seqs = [each.seq for each in owed]
        what = f"{'task' if owed[0].kind == 'task_handed_over' else 'question'} #{seqs[0]}"
        what += f" and {len(seqs) - 1} more" * (len(seqs) > 1)
        end = _End("silent", f"{end.summary}, and left {what} unfinished", end.exit_status)
        occasion = seqs + [e.seq for e in news if e.kind in ("task_reassigned", "task_reopened")]
    if end.is_noted and ctx.caller.grants.may_write_room(topic):
        if news:
            _note(ctx, log, run, end, occasion, _askers(news, owed, end))
        lanes.release_held(ctx, log, ctx.me, "its holder's run has stopped")
    return end


def _was_refused(ctx: Context, room: rooms.Room, start: Position) -> bool:
    """And has not learnt since that it may go on."""
    tx, me = ctx.tx, ctx.me.id
    after = max(start.last_seq, members.seat(tx, room.id, me).read_seq)
    notes = entries.at(tx, room.id, mentions.addressed(tx, room.id, me, 0, after, [STATION.id], 20))
    return members.is_held(tx, room.id, me) or any(e.kind == "brake_released" for e in notes)


def _owed(ctx: Context, room: int) -> list[Message]:
    """Others' open tasks and questions that are put to the caller."""
    tx, me = ctx.tx, ctx.me.id
    most = bounds.COUNTED_PER_ROOM
    seqs = [seq for kind in ASKING_KINDS for seq in asks.put_to(tx, room, kind, me, me, most)]
    return entries.at(tx, room, seqs)


def _unread_again(ctx: Context, room: rooms.Room, start: Position) -> None:
    tx, me = ctx.tx, ctx.me.id
    if members.seat(tx, room.id, me).read_seq > start.read_seq:
        members.set_read_seq(tx, room.id, me, start.read_seq)
    mentions.forget(tx, room.id, me, start.last_seq, room.last_seq)
    mentions.bring_back(tx, room.id, me, start.last_seq, room.last_seq)
    for seq in start.kept:
        mentions.keep(tx, room.id, me, seq - 1, seq, mentions.SKIPPED, 1)


def _use_up(
    ctx: Context, room: rooms.Room, start: Position, news: list[Message], owed: list[Message]
) -> None:
    """Work that the run only came across in its reading still gets a run of its own."""
    reading.mark_shown(ctx, MarkShown(room.topic, tuple(each.seq for each in news)))
    read_seq = members.seat(ctx.tx, room.id, ctx.me.id).read_seq
    for seq in (each.seq for each in owed if each not in news):
        if start.read_seq < seq <= read_seq or seq in start.kept:
            mentions.keep(ctx.tx, room.id, ctx.me.id, seq - 1, seq, mentions.SKIPPED, 1)


def _left_lying(
    ctx: Context, room: rooms.Room, start: Position, news: list[Message], owed: list[Message]
) -> list[Message]:
    """What it owes, unless that will still wake it, or it has turned to someone else since."""
    tx, me, most = ctx.tx, ctx.me.id, bounds.COUNTED_PER_ROOM
    read_seq = members.seat(tx, room.id, me).read_seq
    pending = {*mentions.addressed(tx, room.id, me, read_seq, 0, None, 10 * most)}
    pending -= {each.seq for each in news}
    said = entries.at(tx, room.id, mentions.sent_by(tx, room.id, me, start.last_seq, most))
    calls = [each.seq for each in said if each.kind in ("remark_made", "help_requested")]
    turned_at = max([*calls, *asks.asked_by(tx, room.id, me, 1)], default=0)
    return [each for each in owed if each.seq not in pending and each.seq > turned_at]


def _askers(news: list[Message], owed: list[Message], end: _End) -> list[str]:
    """A note wakes no agent if it is only about another note, or two could go on for ever."""
    wakes = end.wakes and (end.outcome == "silent" or any(e.kind not in _NOTES for e in news))
    callers = [] if end.outcome == "silent" else [each for each in news if each.kind not in _NOTES]
    callers = [each for each in callers if each.mentions or each.to or each.kind in ASKING_KINDS]
    return [*{each.sender for each in callers + owed if wakes or each.author.kind == "human"}]


def _note(ctx: Context, log: Log, run: Run, end: _End, occasion: list[int], to: list[str]) -> None:
    kind = "run_held" if end.outcome in ("held", "limited", "stopped") else "run_failed"
    note_id = membership.derived_id(kind, end.outcome, ctx.me.id, occasion)
    if entries.find(ctx.tx, log.room.id, note_id) is None:
        news = " ".join(f"#{seq}" for seq in run.news[log.room.topic][-3:])
        summary = f"{ctx.me.name}'s run for {news}: {run.program} {end.summary}"
        data = {"run": run.id, "outcome": end.outcome, "exit_status": end.exit_status}
        to = [each for each in to if each in log.roster()]
        more = {"message_id": note_id, "to": to, "about": ctx.me.id, "data": data}
        log.record(kind, ctx.me, summary, ctx.now, **more)
        if end.wakes and to:
            brakes.count_turn(ctx, log, automated=True)
