"""The calls of workers, and telling the living from the dead.

A worker's sign of life raises a number in the store. Each station watches those numbers, and counts
only the time in which it could see them. So no clock, restart or outage makes a worker seem dead.
"""

import asyncio
import dataclasses
import secrets
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from msgspec.structs import replace

from broker.server.core.caller import Caller
from broker.server.core.janitor import Background, Janitor
from broker.server.core.table import rule
from broker.server.core.waits import Waits, Watch, deadline_in
from broker.server.store.base import Store
from broker.server.streams.context import RuleRunner, scope_of
from broker.server.streams.groups import leasing, settling, sql
from broker.server.streams.throttle import Throttle
from station_protocol.limits import Limits
from station_protocol.operations import groups as ops

_CALL_COST, _SEQ_COST = 4096, 32
"""What the throttle counts, in bytes."""
_BEGIN_SECONDS = 0.02
"""A job that is finished this soon spares the store its beginning."""
_WORKERS = 1024
"""Of one session. The death of any further one is noticed only by its silence."""


class _Session(NamedTuple):
    id: str
    workers: set[tuple[str, str, str]]


class Groups:
    def __init__(
        self,
        store: Store,
        runner: RuleRunner,
        throttle: Throttle,
        waits: Waits[Watch],
        limits: Limits,
    ) -> None:
        self._store, self._runner, self._throttle, self._waits = store, runner, throttle, waits
        self._beat_seconds = limits.heartbeat_seconds
        self._lease_seconds = limits.silence_seconds + 2 * limits.heartbeat_seconds
        self._sessions: dict[ExitStack, _Session] = {}
        self._silent: dict[tuple[str, str, str, int], float] = {}
        """For how long each worker has been seen at its present beat."""
        self._swept_at, self._wary_until = deadline_in(0), 0.0
        self._beginning: dict[str, int] = {}
        """The seq that each lease is about to have stored as begun, or 0 once that is done."""
        self._background = Background()
        self.stopping = False
        self.janitor = Janitor(self._sweep)

    def may_hold_jobs(self, session: ExitStack) -> bool:
        return session in self._sessions and bool(self._sessions[session].workers)

    def let_go(self, session: ExitStack) -> None:
        """Give a session's jobs to other members, as its client seems to be gone."""
        self._mind_standstill()
        if (its := self._sessions.get(session)) and not self.stopping:
            while its.workers and deadline_in(0) > self._wary_until:
                self._background.start(self._lose(*its.workers.pop(), its.id))

    def _mind_standstill(self) -> None:
        """If the station stood still, living workers have closed their links and are redialling."""
        if deadline_in(0) - self._swept_at > max(self._beat_seconds, 2):
            self._wary_until = deadline_in(self._lease_seconds)

    def _lose(self, stream: str, *who: Any) -> Awaitable[None]:
        return self._runner.by_itself(stream, settling.lose_worker, stream, *who)

    async def _sweep(self) -> float:
        self._mind_standstill()
        passed = min(deadline_in(0) - self._swept_at, self._beat_seconds)
        self._swept_at, before, self._silent = deadline_in(0), self._silent, {}
        silent = {
            each: before.get(each, -passed) + passed for each in await self._store.read(sql.beats)
        }
        dead = [each for each, seconds in silent.items() if seconds >= self._lease_seconds]
        await asyncio.gather(*(self._lose(*each) for each in dead))
        self._silent = silent  # If the store failed, everyone starts afresh.
        return self._beat_seconds / 5

    def _worker(self, caller: Caller, op: ops.Take | ops.KeepAlive) -> sql.Worker | None:
        if op.worker is None:
            return None
        its = _Session("", set())
        if (session := caller.session) is not None:
            if session not in self._sessions:
                self._sessions[session] = _Session(secrets.token_hex(8), set())
                session.callback(self._sessions.pop, session)
                session.callback(self.let_go, session)
            its = self._sessions[session]
        if len(its.workers) < _WORKERS:
            its.workers.add((op.stream, op.group, op.worker))
        return sql.Worker(op.worker, its.id, caller.author.name, op.label, self._runner.now())

    @rule
    async def _keep_alive(self, caller: Caller, op: ops.KeepAlive) -> ops.WorkerNews:
        speaker = dataclasses.replace(caller, session=None) if op.standby else caller
        worker, deadline = self._worker(speaker, op), deadline_in(op.wait)
        with self._waits.watching(Watch(), f"{op.stream} {op.group} {op.worker}") as watch:
            while True:
                news = await self._runner.write(caller, settling.keep_alive, op, worker)
                cancelled = list(set(news.cancelled).difference(op.stopping))
                if cancelled or not await watch.sleep(deadline):
                    return replace(news, cancelled=cancelled)

    @rule
    async def _begin(self, caller: Caller, op: ops.Begin) -> bool:
        self._beginning[op.lease] = op.seq
        try:
            await asyncio.sleep(0 if op.confirm else _BEGIN_SECONDS)
        finally:  # Also if its link was lost, as the job may be what killed its worker.
            needed = self._beginning.pop(op.lease, None) != 0 or op.confirm
            written = needed and self._background.start(
                self._runner.write(caller, settling.begin, op)
            )
        return not written or bool(await written)

    @rule
    def _settle(self, caller: Caller, op: ops.Settle) -> Awaitable[Any]:
        job, size = self._runner.job(caller, settling.settle, op), _CALL_COST
        for each in op.verdicts:
            if (
                each.action == "ack"
                and not each.begun
                and self._beginning.get(each.lease) in each.seqs[:1]
            ):
                self._beginning[each.lease] = 0
            size += _CALL_COST + _SEQ_COST * (len(each.seqs) + each.more)
            size += sum(map(len, each.values or ()))
        return self._throttle.write(scope_of(op.stream), job, size, caller.session, at_once=True)

    @rule
    async def _clear_dead_letters(
        self, caller: Caller, op: ops.Redrive | ops.DiscardDeadLetters
    ) -> int:
        total = after = 0
        while seqs := await self._runner.write(caller, settling.clear_dead_letters, op, after):
            total, after = total + len(seqs), seqs[-1]
            if len(seqs) < ops.TAKE_JOBS:
                break
        return total

    @rule
    def _take(self, caller: Caller, op: ops.Take) -> Awaitable[Any]:
        """The first write is queued at once, so it shares the commit of the verdicts before it."""
        lease, worker = op.lease or secrets.token_hex(16), self._worker(caller, op)

        def write(op: ops.Take, alive: bool = False) -> Awaitable[leasing.Attempt]:
            self._waits.check_running()
            return self._runner.write(caller, leasing.take, op, lease, worker, alive)

        return self._wait_for_jobs(op, self._background.start(write(op, alive=True)), write)

    async def _wait_for_jobs(
        self,
        op: ops.Take,
        first: Awaitable[leasing.Attempt],
        write: Callable[[ops.Take], Awaitable[leasing.Attempt]],
    ) -> ops.Taken:
        deadline, subject = deadline_in(op.wait), f"{op.stream} {op.group}"
        steady = self._runner.steady

        async def attempt(written: Awaitable[leasing.Attempt]) -> leasing.Attempt:
            """It goes on while it only passes over records that must wait, or are not its own."""
            nonlocal op
            while True:
                found = await written
                op = replace(op, group_id=found.taken.group_id)
                goes_on = found.again_at is not None and found.again_at <= steady()
                if op.ahead or found.taken.missed or not goes_on:
                    return found
                written = write(op)

        with self._waits.watching(Watch(), op.stream, subject) as watch:
            taken, again_at = await attempt(first)
            if taken.runs or taken.missed or op.ahead or not op.wait:
                return taken
            turn = self._waits.turn(f"{subject} {op.pattern}")
            try:
                async with asyncio.timeout_at(deadline):
                    await turn.acquire()
            except TimeoutError:
                return taken
            try:
                while not (taken.runs or taken.missed or deadline_in(0) >= deadline):
                    pause = op.wait if again_at is None else (again_at + 1 - steady()) / 1000
                    await watch.sleep(min(deadline, deadline_in(pause)))
                    taken, again_at = await attempt(write(op))
                return taken
            finally:
                turn.release()
