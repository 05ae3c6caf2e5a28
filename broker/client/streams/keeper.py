"""A worker's side of the lease: it holds the node's jobs, and sends what becomes of them.

That must go on while a handler blocks the program's event loop. So it runs on a thread, with a
connection of its own. Only what says so here may be called on other threads.
"""

import asyncio
import logging
import os
import socket
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain, count
from math import inf
from secrets import token_hex
from time import monotonic
from typing import Any, TypeVar

from msgspec.structs import replace

from broker.client.connection.connection import Connection
from broker.client.streams.batching import Batcher, Writer
from broker.client.streams.polling import call_until_answered, start
from broker.client.streams.standby import Standby
from broker.transport.clock import new_loop
from station_protocol.errors import Closed, StationError, Unavailable, Unreachable
from station_protocol.operations import groups
from station_protocol.operations.groups import Action, Taken, Verdict
from station_protocol.operations.streams import CALL_BYTES

log = logging.getLogger(__name__)

T = TypeVar("T")

GATHER_SECONDS = 0.004
"""How long an ack waits for those of the jobs that are next."""
_CALL_JOBS = 16_384
_LISTED_LATE = 20
_PAUSE_SECONDS = 0.1


class Keeper:
    """The loop and the connection on which a node's members run. Call it on the node's loop."""

    def __init__(self, connection: Connection) -> None:
        self.needs_thread = True
        """The loop of a blocking node never runs the program's code, so that one will do."""
        self.loop, self.connection = asyncio.get_running_loop(), connection
        self.writer = Writer(connection)
        self.standby = Standby()
        self.failure: StationError | None = None
        self.late: list[int] = []
        self.late_count = 0
        self._starting = asyncio.Lock()
        self._stop: Future[None] = Future()
        self._stopped: Future[None] | None = None

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self.needs_thread:
            await self._start()
        if self.loop is asyncio.get_running_loop():
            return await work()
        if not self._stop.done():
            try:
                return await asyncio.wrap_future(
                    asyncio.run_coroutine_threadsafe(work(), self.loop)
                )
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
        raise Closed("the node is closed")

    def call_soon(self, callback: Callable[..., object], *args: object) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # The loop has ended.
            self.loop.call_soon_threadsafe(callback, *args)

    def check_open(self) -> None:
        if self.connection.error is not None:
            raise self.connection.error.with_traceback(None)

    def raise_failures(self) -> None:
        """Once, for the verdicts that had no effect."""
        failure, self.failure = self.failure, None
        if failure is None and self.late:
            failure = groups.too_late(self.late, self.late_count)
            self.late, self.late_count = [], 0
        if failure is not None:
            raise failure

    async def close(self) -> None:
        if not self._stop.done():
            self._stop.set_result(None)
        try:
            if self._stopped is not None:
                await asyncio.wrap_future(self._stopped)
        finally:
            self.standby.close()

    async def _start(self) -> None:
        async with self._starting:
            while self.needs_thread and not self._stop.done():
                await self.connection.ready(None)
                started: Future[None] = Future()
                stopped = self._stopped = Future()
                stopped.set_running_or_notify_cancel()
                threading.Thread(
                    target=self._serve, args=(started, stopped), name="station-keeper", daemon=True
                ).start()
                try:
                    await asyncio.wrap_future(started)
                except (Unreachable, Unavailable):
                    await asyncio.sleep(_PAUSE_SECONDS)

    def _serve(self, started: Future[None], stopped: Future[None]) -> None:
        async def serve() -> None:
            connection = await self.connection.sibling()
            try:
                if started.set_running_or_notify_cancel():
                    self.loop, self.connection = asyncio.get_running_loop(), connection
                    self.writer, self.needs_thread = Writer(connection), False
                    started.set_result(None)
                    await asyncio.wrap_future(self._stop)
            finally:
                await connection.close()

        try:
            with asyncio.Runner(loop_factory=new_loop) as runner:
                runner.run(serve())
        except Exception as error:
            if not started.done() and started.set_running_or_notify_cancel():
                started.set_exception(error)
        finally:
            stopped.set_result(None)


class Lease:
    """The jobs that one call took. Any thread may give verdicts."""

    def __init__(self, member: "Member", id: str, ack_wait: float | None) -> None:
        self.member, self.id, self.ack_wait = member, id, ack_wait
        self.open: set[int] = set()
        """Those with no verdict yet."""
        self.stopped: set[int] = set()
        """Those that were cancelled, or that the station has taken from this worker."""
        self.on_stop: Callable[[Lease], None] = lambda _: None
        self.started: Callable[[], int] = int
        """The seq up to which the program has been given them."""
        self.errors: dict[int, BaseException] = {}
        """The exception that left the loop, for a job that is about to go back."""
        self.acked: list[int] = []
        self.reports: dict[int, bytes] = {}
        self.touched = self.has_more = self.of_worker = False
        self.unanswered = inf
        self._verdicts: deque[tuple[Action, float | None, str, int, bytes | None]] = deque()
        self._begun = 0
        self._abandoned = False

    def ack(self, seq: int) -> None:
        try:
            self.open.remove(seq)
        except KeyError:
            return
        self.acked.append(seq)
        if not self.touched:
            self.member.keeper.check_open()
            self.touch()

    def settle(
        self,
        seq: int,
        action: Action,
        seconds: float | None = None,
        reason: str = "",
        result: bytes | None = None,
    ) -> None:
        with suppress(KeyError):
            self.open.remove(seq)
            reason = reason and reason[: groups.REASON_CHARS].encode(errors="replace").decode()
            self._verdicts.append((action, seconds, reason, seq, result))
            self.touch(at_once=not self.open)

    def give_back(self, seq: int, error: BaseException | None = None) -> None:
        """The program has left a job that it began. If it was stopped, that costs no delivery."""
        error = self.errors.pop(seq, error)
        stopped = isinstance(error, asyncio.CancelledError | KeyboardInterrupt)
        if stopped or (isinstance(error, SystemExit) and not error.code):
            self.settle(seq, "release")
        elif error is None:
            self.settle(seq, "retry", 0, "its worker closed its node with no ack")
        else:
            self.settle(seq, "retry", 0, f"{type(error).__name__}: {error}")

    def abandon(self) -> None:
        """Hand back whatever the call took, as the program will never see it."""
        self.open.clear()
        self._abandoned = True
        self.touch(at_once=True)

    def touch(self, *, at_once: bool = False) -> None:
        """Have its news sent."""
        member, touched, self.touched = self.member, self.touched, True
        if not touched:
            member.touched.append(self)
        if at_once or not touched:
            member.keeper.call_soon(member.send_by, 0 if at_once else monotonic() + GATHER_SECONDS)

    def begin(self, seq: int, *, confirm: bool = False) -> groups.Begin | None:
        """The call that says that the jobs up to `seq` have begun, unless that is no news."""
        if seq <= self._begun or min(list(self.open), default=inf) > seq:
            return None
        self._begun = seq
        return groups.Begin(self.member.stream, self.member.group, self.id, seq, confirm)

    def gather(self, room: int) -> list[Verdict]:
        """What has been said since the last time, or about `room` bytes of that."""
        self.touched = self.has_more = False
        if self._abandoned:
            self._abandoned = False
            return [Verdict(self.id, "release", [])]
        reports = Verdict(self.id, "report", [], values=[])
        while self.reports and room > 0:
            seq, value = self.reports.popitem()
            room -= _add(reports, seq, value)
        acked = self.acked[:]
        del self.acked[: len(acked)]
        found: dict[object, Verdict] = {}
        while self._verdicts and room > 0 and len(found) < groups.CALL_VERDICTS // 2:
            action, seconds, reason, seq, result = self._verdicts.popleft()
            if (ruling := (action, seconds, reason, result is None)) not in found:
                found[ruling] = Verdict(self.id, action, [], seconds, reason)
                room -= len(reason)
            room -= _add(found[ruling], seq, result)
        self.has_more = room <= 0 or len(found) >= groups.CALL_VERDICTS // 2
        verdicts = [reports, Verdict(self.id, "ack", acked), *found.values()]
        verdicts = [each for each in verdicts if each.seqs]
        if verdicts and (begin := self.begin(self.started())):
            verdicts[0].begun = begin.seq
        return verdicts

    def stop(self, seqs: Iterable[int]) -> None:
        if stopped := self.open.intersection(seqs) - self.stopped:
            self.stopped |= stopped
            self.on_stop(self)


class Member(Batcher):
    """This node as a member of one group."""

    def __init__(self, keeper: Keeper, stream: str, group: str) -> None:
        self.keeper, self.stream, self.group = keeper, stream, group
        self.leases: dict[str, Lease] = {}
        self.touched: deque[Lease] = deque()
        self._id, self._numbers = token_hex(8), count(1)
        self._last_lease, self._label = "", f"{socket.gethostname():.64}:{os.getpid()}"
        self._stand_in = groups.KeepAlive(stream, group, self._id, self._label, standby=True)
        self._timer: asyncio.TimerHandle | None = None
        self._flushes: list[tuple[int, asyncio.Future[None]]] = []
        """Each with the number of gathered leases at which it is done."""
        self._gathered = 0
        self._beating: asyncio.Task[None] | None = None
        self._alive_at = 0.0

    async def take(self, op: groups.Take) -> tuple[Lease, Taken]:
        connection, sent = self.keeper.connection, monotonic()
        self._last_lease = f"{self._id}{next(self._numbers):016x}"
        lease = self.leases[self._last_lease] = Lease(self, self._last_lease, op.ack_wait)
        op = replace(op, lease=lease.id, worker=self._id, label=self._label)
        try:
            self.keeper.standby.cover(self, connection, self._stand_in)
            if op.group_id is not None:
                self._keep_alive()
            taken = await call_until_answered(connection, op)
            self._keep_alive()
            lease.open.update(chain.from_iterable(run.numbers() for run in taken.runs))
            lease.unanswered = len(lease.open)
            if not lease.open:
                del self.leases[lease.id]
                return lease, taken
            # An answer that was long on its way may name jobs that another worker has by now.
            now, limits = monotonic(), connection.welcome.limits
            old = now - max(sent, self._alive_at) > limits.silence_seconds
            if taken.confirm or old or now - sent > (op.ack_wait or inf) / 2:
                begin = lease.begin(min(lease.open), confirm=True)
                if begin and not await call_until_answered(connection, begin):
                    lease.abandon()
                    return lease, replace(taken, runs=[])
        except BaseException:
            lease.abandon()
            raise
        return lease, taken

    async def say_begun(self, lease: Lease, seq: int) -> None:
        if begin := lease.begin(seq):
            connection = self.keeper.connection
            await start(connection, call_until_answered(connection, begin))

    def send_by(self, due: float) -> None:
        """A program that computes has made this thread wait for the GIL, so it may be due now."""
        if (left := due - monotonic()) <= 0:
            self.send()
        elif self._timer is None:
            self._timer = self.keeper.loop.call_later(left, self.send)

    def send(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self.touched:
            self._start_sending(self.keeper.connection)

    async def settled(self) -> None:
        """Wait until the verdicts given so far are answered, or raise why they are not yet."""
        if self.touched or self.busy:
            done: asyncio.Future[None] = asyncio.Future()
            self._flushes.append((self._gathered + len(self.touched), done))
            self.send()
            await done

    async def leave(self) -> None:
        """Give back every job, as the node is closing."""
        for lease in list(self.leases.values()):
            if lease.unanswered == inf:
                lease.abandon()
            for seq in list(lease.open):
                lease.give_back(seq)

    async def _send_next(self) -> bool:
        verdicts: list[Verdict] = []
        leases: dict[str, Lease] = {}
        room, jobs = CALL_BYTES // 2, 0
        while self.touched and room > 0 and jobs < _CALL_JOBS:
            if len(verdicts) >= groups.CALL_VERDICTS // 4:
                break
            lease = self.touched[0]
            leases[lease.id] = lease
            for verdict in lease.gather(room):
                verdicts.append(verdict)
                room -= len(verdict.reason) + sum(map(len, verdict.values or ()))
                jobs += len(verdict.seqs)
            if not lease.has_more:
                self.touched.popleft()
                self._gathered += 1
        if verdicts:
            await self._settle(verdicts)
        for verdict in verdicts:
            if verdict.action != "report":
                lease = leases[verdict.lease]
                lease.unanswered = lease.unanswered - len(verdict.seqs) if verdict.seqs else 0
                if lease.unanswered <= 0:
                    self.leases.pop(lease.id, None)
        self._end_flushes(self._gathered)
        return bool(self.touched)

    async def _settle(self, verdicts: list[Verdict]) -> None:
        """It outlasts any outage, as the jobs are still this worker's afterwards."""
        keeper, writer = self.keeper, self.keeper.writer
        short = [each.shortest() for each in verdicts]
        op = groups.Settle(self.stream, self.group, short, writer.id, next(writer.numbers))
        # A job that was handed back unstarted is no loss to its worker, whatever became of it.
        started = [each for each in verdicts if each.action not in ("release", "report")]
        while True:
            try:
                late = set(await writer.call(op))
                break
            except StationError as error:
                if not isinstance(error, Unavailable | Unreachable) or writer.connection.error:
                    if started:
                        log.warning("verdicts on jobs of %r had no effect: %s", self.stream, error)
                        keeper.failure = keeper.failure or error
                    return
                self._end_flushes(inf, error)
        if lost := late and [seq for each in started for seq in each.seqs if seq in late]:
            keeper.late = [*keeper.late, *lost][:_LISTED_LATE]
            keeper.late_count += len(lost)

    def _abandon(self, error: StationError) -> None:
        self.keeper.failure = self.keeper.failure or error
        self._end_flushes(inf, error)

    def _end_flushes(self, gathered: float, error: StationError | None = None) -> None:
        flushes, self._flushes = self._flushes, []
        for needed, done in flushes:
            if needed > gathered:
                self._flushes.append((needed, done))
            elif not done.done():
                done.set_exception(error) if error else done.set_result(None)

    def _keep_alive(self) -> None:
        if self._beating is None or self._beating.done():
            self._beating = self.keeper.connection.spawn(self._beat())

    async def _beat(self) -> None:
        """One call is always waiting, so a new link repeats it at once. It ends when idle."""
        connection, last = self.keeper.connection, ""
        while connection.error is None and (self.leases or last != self._last_lease):
            known, sent, last = list(self.leases.values()), monotonic(), self._last_lease
            held = [each for each in known if each.unanswered < inf]
            stopping = [seq for each in known for seq in each.stopped & each.open]
            seconds = connection.welcome.limits.heartbeat_seconds
            wait = seconds if sent - self._alive_at < 1.5 * seconds else 0
            op = groups.KeepAlive(self.stream, self.group, self._id, self._label, wait=wait)
            if len(known) <= groups.TAKE_JOBS:
                leases, stopping = tuple(each.id for each in known), stopping[: groups.TAKE_JOBS]
                op = replace(op, leases=leases, last_lease=last, stopping=tuple(stopping))
            try:
                news = await connection.call(op)
            except TimeoutError:
                # In a mesh the station may be dead, and the lease would end before the link did.
                session = connection.session
                if session and monotonic() - session.link.heard_at > seconds + 1:
                    session.link.close("the station has gone silent")
                continue
            except StationError:
                await asyncio.sleep(min(1, seconds))
                continue
            self._alive_at, lost = sent, set(news.lost)
            for lease in held:
                if lease.id in lost:
                    lease.stop(list(lease.open))
            if news.cancelled:
                for lease in list(self.leases.values()):
                    lease.stop(news.cancelled)
                await asyncio.sleep(_PAUSE_SECONDS / 2)


def _add(verdict: Verdict, seq: int, value: bytes | None) -> int:
    verdict.seqs.append(seq)
    if value is None:
        return 0
    if verdict.values is None:
        verdict.values = []
    verdict.values.append(value)
    return len(value)
