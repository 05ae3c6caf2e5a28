"""A job as its submitter sees it."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import msgspec

from broker.client.connection.connection import Connection
from broker.client.streams.polling import ANSWER_SECONDS, call_until_answered, poll_seconds, spawn
from station_protocol.arguments import check_timeout
from station_protocol.errors import Cancelled, Closed, RemoteError, StationError
from station_protocol.operations import queues as ops
from station_protocol.operations.groups import TAKE_JOBS
from station_protocol.values import converter

_IDS_PER_CALL = 512
_CALLS = 128
_ERROR = re.compile(r"(?:([\w.]+): )?(.*)", re.DOTALL)


class Status(ops.JobFacts, frozen=True):
    """`error` and `traceback` are of its last failure. Times are unix milliseconds.

    It has its `payload` until it is done or cancelled, if your key may read that.
    """

    payload: Any
    progress: Any
    result: Any

    @classmethod
    def of(cls, status: ops.JobStatus) -> "Status":
        return cls(*msgspec.structs.astuple(status)[:-4], *status.values())


class Results:
    """Waits for any number of one queue's jobs, with few calls."""

    def __init__(self, connection: Connection, queue: str) -> None:
        self.connection, self.queue = connection, queue
        self._waiting: dict[str, list[asyncio.Future[ops.Outcome]]] = {}
        self._unasked: list[str] = []
        self._calls: dict[asyncio.Task[list[ops.Outcome]], list[str]] = {}

    async def wait(self, id: str) -> ops.Outcome:
        outcome: asyncio.Future[ops.Outcome] = asyncio.Future()
        if id not in self._waiting:
            self._ask_soon([id])
        self._waiting.setdefault(id, []).append(outcome)
        try:
            return await outcome
        except asyncio.CancelledError:
            with suppress(KeyError, ValueError):
                self._waiting[id].remove(outcome)
                if not self._waiting[id]:
                    del self._waiting[id]
            raise

    def _ask_soon(self, ids: list[str]) -> None:
        if ids and not self._unasked:
            asyncio.get_running_loop().call_soon(self._ask)
        self._unasked += ids

    def _ask(self) -> None:
        ids, self._unasked, size = self._unasked, [], _IDS_PER_CALL
        if len(self._calls) + len(ids) // size >= _CALLS:  # Start afresh, with fuller calls.
            while self._calls:
                self._calls.popitem()[0].cancel()
            ids, size = list(self._waiting), min(TAKE_JOBS, size + 2 * len(self._waiting) // _CALLS)
        for start in range(0, len(ids), size):
            op = ops.AwaitJobs(self.queue, ids[start : start + size], poll_seconds(self.connection))
            call = spawn(self.connection, call_until_answered(self.connection, op))
            self._calls[call] = op.ids
            call.add_done_callback(self._answered)

    def _answered(self, call: asyncio.Task[list[ops.Outcome]]) -> None:
        ids = self._calls.pop(call, [])
        closed = self.connection.error or Closed("the node is closed")
        if error := closed if call.cancelled() else call.exception():
            for waiter in (each for id in ids for each in self._waiting.pop(id, ())):
                if not waiter.done():
                    waiter.set_exception(error)
            return
        for outcome in call.result() if ids else ():
            for waiter in self._waiting.pop(outcome.id, ()):
                if not waiter.done():
                    waiter.set_result(outcome)
        self._ask_soon([id for id in ids if id in self._waiting])


class Ticket:
    """It works in any process, by its `id`, until `keep_results` after its job has finished."""

    def __init__(self, results: Results, id: str) -> None:
        self._results, self.id = results, id

    def __repr__(self) -> str:
        return f"<Ticket {self.id} of {self._results.queue!r}>"

    async def result(self, timeout: float | None = None, type: Any = None) -> Any:
        """What the handler returned. `RemoteError` if it failed for good, or `Cancelled`.

        It waits for a station that is away. `TimeoutError` and cancelling leave the job alone.
        """
        convert = None if type is None else converter(type)
        outcome = await (self._results.wait(self.id) if timeout is None else self._within(timeout))
        if outcome.state == "done":
            value = ops.unpack_value(outcome.result)
            return convert(value) if convert else value
        raise self._error(outcome)

    async def status(self) -> Status:
        return Status.of(
            await self._results.connection.call(ops.DescribeJob(self._results.queue, self.id))
        )

    async def updates(self) -> AsyncIterator[Status]:
        """Its status now, and then the latest whenever that has changed, until it is finished."""
        connection = self._results.connection
        version = -1
        while True:
            op = ops.DescribeJob(self._results.queue, self.id, version, poll_seconds(connection))
            status = await call_until_answered(connection, op)
            if status.version != version:
                yield Status.of(status)
            if status.state in ops.FINISHED:
                return
            version = status.version

    async def cancel(self) -> bool:
        """Stop the job, waiting or running. False if it was done, or had failed, already."""
        return await self._results.connection.call(ops.CancelJob(self._results.queue, self.id))

    async def _within(self, timeout: float) -> ops.Outcome:
        check_timeout(timeout)
        results = self._results
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await results.wait(self.id)
        if timeout < ANSWER_SECONDS and results.connection.session:  # It may be below a round trip.
            with suppress(TimeoutError):
                async with asyncio.timeout(ANSWER_SECONDS):
                    for outcome in await results.connection.call(
                        ops.AwaitJobs(results.queue, [self.id])
                    ):
                        return outcome
        raise TimeoutError(f"the job {self.id} was not finished within {timeout:g} s")

    def _error(self, outcome: ops.Outcome) -> StationError:
        if outcome.state == "cancelled":
            return Cancelled(f"the job {self.id} was cancelled")
        if outcome.state is None:
            return ops.no_job(self._results.queue, self.id)
        error, traceback = ops.split_reason(outcome.reason)
        kind, message = _ERROR.findall(error)[0]
        failure = RemoteError(message, type=kind or "Rejected", traceback=traceback)
        if traceback:
            failure.add_note(f"In the worker:\n{traceback}")
        return failure
