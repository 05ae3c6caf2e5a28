"""Gathers a node's verdicts on the jobs of one group into few calls, with one in flight."""

import asyncio
from collections import deque
from typing import NamedTuple

from broker.client.streams.stream_writer import Writer
from station_protocol.errors import StationError
from station_protocol.operations.groups import CALL_VERDICTS, Action, Settle, Verdict, too_late

_CALL_JOBS = 16_384

Ruling = tuple[str, Action, float, str]
"""A verdict without its jobs: the lease, the action, the seconds and the reason."""


class _Call(NamedTuple):
    seqs: dict[Ruling, list[int]]
    answered: asyncio.Future[None]


class Settler:
    def __init__(self, writer: Writer, stream: str, group: str) -> None:
        self._writer, self._stream, self._group = writer, stream, group
        self._calls: deque[_Call] = deque()
        """The first is in flight, or about to be."""
        self._gathering: dict[Ruling, list[int]] = {}
        self._room = 0

    def add(self, ruling: Ruling, seq: int) -> None:
        if not self._room or len(self._gathering) >= CALL_VERDICTS:
            self._begin_call()
        self._room -= 1
        self._gathering.setdefault(ruling, []).append(seq)

    def release_all(self, lease: str) -> None:
        """Hand back whatever a call took whose answer will never be read."""
        self._begin_call()
        self._gathering[lease, "release", 0, ""] = []

    async def settled(self) -> None:
        """Wait until what has been added so far is answered, in whichever way."""
        if self._calls:
            await asyncio.wait([self._calls[-1].answered])

    async def extend(self, lease: str, seq: int, seconds: float) -> None:
        verdict = Verdict(lease, "extend", [seq], seconds)
        verdict.check()
        if await self._writer.call(Settle(self._stream, self._group, [verdict])):
            raise too_late([seq], 1)

    def _begin_call(self) -> None:
        writer = self._writer
        if writer.connection.error is not None:
            raise writer.connection.error.with_traceback(None)
        self._gathering, self._room = {}, _CALL_JOBS
        answered = asyncio.get_running_loop().create_future()
        writer.unanswered.add(answered)
        self._calls.append(_Call(self._gathering, answered))
        if len(self._calls) == 1:
            writer.connection.spawn(self._send_all()).add_done_callback(self._abandon)

    async def _send_all(self) -> None:
        while self._calls:
            if len(self._calls) == 1:
                self._room = 0
            await self._send(self._calls[0].seqs)
            self._finish_call()

    def _abandon(self, sending: asyncio.Task[None]) -> None:
        """Closing the node cancels the task, perhaps before it has begun."""
        while sending.cancelled() and self._calls:
            self._room = 0
            self._writer.note_failure(self._writer.closed())
            self._finish_call()

    async def _send(self, gathered: dict[Ruling, list[int]]) -> None:
        writer = self._writer
        verdicts = [
            Verdict(lease, action, seqs, seconds, reason)
            for (lease, action, seconds, reason), seqs in gathered.items()
        ]
        op = Settle(self._stream, self._group, verdicts, writer.id, next(writer.numbers))
        # A job that was handed back unstarted is no loss to its worker, whatever became of it.
        started = [verdict for verdict in verdicts if verdict.action != "release"]
        try:
            late = set(await writer.call(op))
        except StationError as error:
            if started:
                writer.note_failure(error)
        else:
            if late:
                writer.note_late([seq for each in started for seq in each.seqs if seq in late])

    def _finish_call(self) -> None:
        answered = self._calls.popleft().answered
        self._writer.unanswered.remove(answered)
        answered.set_result(None)
