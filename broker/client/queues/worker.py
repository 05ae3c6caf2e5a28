"""A worker: a function, and what runs it for each job of a queue."""

import asyncio
import ctypes
import logging
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from queue import SimpleQueue
from time import monotonic
from typing import Any, Self, cast

from msgspec.structs import replace

from broker.client import tasks
from broker.client.connection.connection import Connection
from broker.client.streams.consumer import Consumer, settle
from broker.client.streams.keeper import Lease, Member
from broker.client.streams.records import Record
from station_protocol.errors import Closed, StationError, Unavailable
from station_protocol.operations.groups import KEY_HEADER, REASON_CHARS, Take
from station_protocol.operations.queues import pack_value, ticket_id

log = logging.getLogger(__name__)

Handler = Callable[[Any], Any]

_AHEAD_SECONDS = 0.05
"""Beside a job for each free slot, a worker takes as many as it finishes in this time."""
_MESSAGE_CHARS = 1000

_running: ContextVar["asyncio.Task[Any] | None"] = ContextVar("job", default=None)


class _Said:
    def __await__(self) -> Generator[None, None, None]:
        yield


class QueueJob(Record, frozen=True):
    """What a handler is given. Its methods act at once: `await` them, or on a thread do not."""

    deliveries: int
    _lease: Lease

    @property
    def id(self) -> str:
        """That of its ticket."""
        return ticket_id(self.seq, self.stored_at)

    @property
    def key(self) -> str | None:
        return self.headers.get(KEY_HEADER)

    @property
    def cancelled(self) -> bool:
        """Whether to stop: it was cancelled, it ran out of time, or this worker has lost it."""
        return self.seq in self._lease.stopped

    def report(self, progress: object) -> Awaitable[None]:
        """Set the `progress` of its ticket to any value."""
        lease = self._lease
        if self.seq in lease.open:
            lease.reports[self.seq] = _pack(lease, progress)
            lease.touch()
        return _Said()

    def retry(self, delay: float | None = None, reason: str = "") -> Awaitable[None]:
        """Have it come again after `delay` seconds, whatever the handler goes on to return."""
        settle(self._lease, self.seq, "retry", delay, reason)
        return _Said()

    def reject(self, reason: str = "") -> Awaitable[None]:
        """Make it fail for good, with no further delivery."""
        settle(self._lease, self.seq, "reject", None, reason)
        return _Said()

    def __repr__(self) -> str:
        return f"Job(id={self.id!r}, topic={self.topic!r}, payload={self.payload!r})"


def _pack(lease: Lease, value: object) -> bytes:
    return pack_value(value, lease.member.keeper.connection.welcome.limits.payload_bytes)


class _Jobs(Consumer):
    _job_class = QueueJob
    free, finished = 1, 0

    def _next_take(self) -> Take:
        finished, self.finished = self.finished, 0
        ahead = finished * min(_AHEAD_SECONDS / max(monotonic() - self._last_at, 1e-6), 8)
        free = min(self.free, self._take.limit)
        return replace(self._take, limit=min(free + int(ahead), self._take.limit), free=free)


class Worker:
    """It works until it, or its node, is closed."""

    def __init__(
        self,
        connection: Connection,
        take: Take,
        member: Member,
        handler: Handler,
        concurrency: int,
        timeout: float | None,
        kind: Any,
    ) -> None:
        self.concurrency = concurrency
        self._connection, self._handler, self._timeout = connection, handler, timeout
        self._threads = None if iscoroutinefunction(handler) else _Threads()
        self._jobs = _Jobs(connection, take, member, kind, take.limit)
        self._running: dict[asyncio.Task[None], QueueJob] = {}
        self._interrupted: set[asyncio.Task[None]] = set()
        self._slot = asyncio.Event()
        self._taking: asyncio.Task[None] | None = None

    @property
    def active(self) -> int:
        """How many jobs it is running."""
        return len(self._running)

    def __repr__(self) -> str:
        return f"<Worker of {self._jobs._take.stream!r}>"

    async def _start(self) -> None:
        loop, jobs = asyncio.get_running_loop(), self._jobs
        jobs.on_stop = partial(loop.call_soon_threadsafe, self._interrupt_cancelled)
        try:
            await jobs._join()
        except BaseException:
            await jobs.close()
            raise
        self._taking = self._connection.spawn(self._take_jobs())

    async def wait(self) -> None:
        """Until it is closed. Raises the error that ends it, such as its queue being deleted."""
        if self._taking is not None:
            await asyncio.wait([self._taking])
            if not self._taking.cancelled():
                self._taking.result()
        if self._running:
            await asyncio.wait(self._running)

    async def close(self, timeout: float | None = None) -> None:
        """Take no more jobs, and finish those that it has begun.

        After `timeout` seconds, or if this is cancelled, they are stopped and go to another worker,
        and lose no delivery.
        """
        await self._jobs.close()
        self._slot.set()
        try:
            if others := self._running.keys() - {_running.get()}:
                await asyncio.wait(others, timeout=timeout)
        finally:
            for task in (others := self._running.keys() - {_running.get()}):
                task.cancel()
            if self._threads is not None:
                self._threads.close()
        if others:
            await asyncio.wait(others)
        if (member := self._jobs._member).touched or member.busy:
            with suppress(StationError):
                await member.keeper.run(member.settled)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _take_jobs(self) -> None:
        jobs = self._jobs
        while not jobs._closed:
            if (free := self.concurrency - len(self._running)) <= 0:
                self._slot.clear()
                await self._slot.wait()
                continue
            jobs.free = free
            try:
                self._begin(await jobs.get_many(free))
            except Closed:
                return
            except Unavailable as error:
                log.warning("%r is waiting for the store: %s", self, error)
            except StationError as error:
                log.error("%r has stopped: %s", self, error)
                raise

    def _begin(self, jobs: list[Any]) -> None:
        loop = asyncio.get_running_loop()
        for job in jobs:
            self._running[task := loop.create_task(self._do(job))] = job
            task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        job = self._running.pop(task)
        self._interrupted.discard(task)
        if job.seq in job._lease.open:  # It was stopped, and did not fail.
            job._lease.settle(job.seq, "release")
        self._jobs.finished += 1
        self._slot.set()

    def _interrupt_cancelled(self) -> None:
        for task, job in self._running.items() if self._threads is None else ():
            if job.cancelled and task not in self._interrupted:
                self._interrupted.add(task)
                task.cancel()

    async def _do(self, job: QueueJob) -> None:
        lease, task = job._lease, asyncio.current_task()
        if job.cancelled:
            return
        _running.set(task)
        if job.headers and "opentelemetry.trace" in sys.modules:
            from opentelemetry import context, propagate

            context.attach(propagate.extract(job.headers))
        try:
            result = await (self._call(job) if self._timeout is None else self._call_in_time(job))
        except (Exception, asyncio.CancelledError) as error:
            if not (task and task.cancelling()):
                log.warning("job %s failed on delivery %d", job.id, job.deliveries, exc_info=error)
                lease.settle(job.seq, "retry", None, _reason(error))
            return
        try:
            lease.settle(job.seq, "ack", result=None if result is None else _pack(lease, result))
        except StationError as error:  # Doing the work again would give the same.
            log.error("the result of job %s cannot be stored: %s", job.id, error)
            why = f"{type(error).__name__}: the job's result cannot be stored: {error.message}"
            lease.settle(job.seq, "reject", None, why)

    def _call(self, job: QueueJob) -> Awaitable[Any]:
        if self._threads is None:
            return cast("Awaitable[Any]", self._handler(job))
        return self._threads.run(self._handler, job)

    async def _call_in_time(self, job: QueueJob) -> Any:
        try:
            async with asyncio.timeout(self._timeout) as limit:
                return await self._call(job)
        except TimeoutError as error:
            if not limit.expired():
                raise
            raise TimeoutError(
                f"the handler ran for more than {self._timeout:g} s"
            ) from error.__cause__


def _reason(error: BaseException) -> str:
    title = "Traceback (most recent call last):\n"
    head = f"{type(error).__name__}: {str(error)[:_MESSAGE_CHARS]}\n\n{title}"
    told = traceback.TracebackException.from_exception(error)
    ours = (__file__, tasks.__file__)
    told.stack[:] = [frame for frame in told.stack if frame.filename not in ours] or told.stack
    lines = "".join(told.format()).removeprefix(title)
    return head + lines[len(head) - REASON_CHARS :]


class _Stop(BaseException):
    """Raised in a handler's thread, when that has run out of time."""


class _Threads:
    """Unlike an executor's, these can be given up, and one that hangs does not delay the exit."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Callable[[], None] | None]] = []
        self._closed = False

    async def run(self, handler: Handler, job: QueueJob) -> Any:
        """If cancelled, the handler is ended as soon as its thread runs Python code again."""
        outcome: Future[Any] = Future()
        context, threads = copy_context(), list[int]()

        def call() -> None:
            threads.append(threading.get_ident())
            tasks.fulfil(outcome, context.run, handler, job)

        if not self._idle:
            self._idle.append(SimpleQueue())
            threading.Thread(
                target=self._serve, args=self._idle[:], name="station-job", daemon=True
            ).start()
        (work := self._idle.pop()).put(call)
        try:
            result = await asyncio.wrap_future(outcome)
        finally:
            if outcome.running():
                job._lease.stopped.add(job.seq)
                stop = ctypes.pythonapi.PyThreadState_SetAsyncExc
                stop(ctypes.c_ulong(threads[0]), ctypes.py_object(_Stop))
                work.put(None)
            else:
                work.put(None) if self._closed else self._idle.append(work)
        return await result if isawaitable(result) else result

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().put(None)

    @staticmethod
    def _serve(work: "SimpleQueue[Callable[[], None] | None]") -> None:
        with suppress(_Stop):
            for call in iter(work.get, None):
                call()
