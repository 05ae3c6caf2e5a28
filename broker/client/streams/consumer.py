"""A member of a consumer group, and the jobs that it is given."""

import asyncio
import logging
from contextlib import suppress
from itertools import chain
from secrets import token_hex
from time import monotonic
from typing import Any

from msgspec.structs import replace

from broker.client.connection.connection import Connection
from broker.client.connection.yielding import ProgramTurn
from broker.client.streams.polling import call_until_answered, let_tasks_send, take_turn
from broker.client.streams.records import Record, Source, unpack_run
from broker.client.streams.settler import Ruling, Settler
from station_protocol.arguments import require_str
from station_protocol.errors import InvalidPayload, StationError
from station_protocol.operations.groups import REASON_CHARS, Action, Take, Taken, Verdict

log = logging.getLogger(__name__)

STALE_SECONDS = 1.0
"""A job that has waited this long for its turn, or a quarter of `ack_wait`, is handed back."""
_GROWTH = 8
_AHEAD_FROM = 512
"""A worker that can use twice so many asks for the next batch while it works on this one."""


class Lease:
    """The jobs that one call took, and that have no verdict yet."""

    __slots__ = ("ack", "ack_wait", "id", "open", "settler", "share")

    def __init__(self, taken: Taken, settler: Settler, share: ProgramTurn, ack_wait: float) -> None:
        self.id, self.settler, self.ack_wait = taken.lease, settler, ack_wait
        self.share = share
        self.open = set(chain.from_iterable(run.numbers() for run in taken.runs))
        self.ack: Ruling = (self.id, "ack", 0, "")

    def settle(self, seq: int, action: Action, seconds: float = 0, reason: str = "") -> None:
        require_str(reason, "reason")
        reason = reason[:REASON_CHARS].encode(errors="replace").decode()
        Verdict(self.id, action, [seq], seconds).check()
        if seq in self.open:
            self.settler.add((self.id, action, seconds, reason), seq)
            self.open.remove(seq)


class Job(Record, frozen=True):
    """A record that this worker holds. `deliveries` counts from 1.

    The first of `ack`, `retry` and `reject` counts. None of them waits: `node.flush()` does, and
    raises `Conflict` if one came after the job had gone to another worker.
    """

    deliveries: int
    _lease: Lease

    async def ack(self) -> None:
        """It is done."""
        lease, seq = self._lease, self.seq
        if seq in lease.open:
            lease.settler.add(lease.ack, seq)
            lease.open.remove(seq)
        share = lease.share
        if share.now() >= share.due and share.overdue():
            await take_turn(share)

    async def retry(self, delay: float = 0, reason: str = "") -> None:
        """Have it come again after `delay` seconds. On its last delivery it is a dead letter."""
        await self._settle("retry", delay or 0, reason)

    async def reject(self, reason: str = "") -> None:
        """Make it a dead letter now. A reason is cut at 1,000 characters."""
        await self._settle("reject", 0, reason)

    async def extend(self, seconds: float | None = None) -> None:
        """Hold it for `seconds` from now, by default `ack_wait`, or raise `Conflict` if it is lost.

        Cancelling may or may not stop it.
        """
        lease = self._lease
        if self.seq in lease.open:
            seconds = lease.ack_wait if seconds is None else seconds
            await lease.settler.extend(lease.id, self.seq, seconds)

    async def _settle(self, action: Action, seconds: float, reason: str) -> None:
        self._lease.settle(self.seq, action, seconds, reason)
        if self._lease.share.overdue():
            await take_turn(self._lease.share)

    def __repr__(self) -> str:
        return (
            f"Job(seq={self.seq}, topic={self.topic!r}, payload={self.payload!r}, "
            f"deliveries={self.deliveries})"
        )


class Consumer(Source[Job]):
    """It takes jobs only when asked for one, and no more than its pace will soon use up."""

    def __init__(self, connection: Connection, take: Take, settler: Settler, kind: Any) -> None:
        super().__init__(
            connection, f"the group {take.group!r} of the stream {take.stream!r}", kind
        )
        self._take, self._settler = take, settler
        self._stale_seconds = min(STALE_SECONDS, take.ack_wait / 4)
        self._stale: asyncio.TimerHandle | None = None
        self._last_count, self._last_at = 0, 0.0
        self._unread: set[str] = set()
        """The leases of calls whose answer has not been read yet."""
        self._ahead: asyncio.Task[Taken] | None = None

    async def close(self) -> None:
        """End every loop over it, and hand back the jobs that it has not started."""
        await super().close()
        self._give_up_calls()

    async def _fetch(self, wait: float) -> None:
        limit = self._batch_size()
        ahead, self._ahead = self._ahead, None
        if not self._last_count:
            await self._settler.settled()  # What was handed back comes first.
        elif limit > 1:  # After a pause, its old pace says nothing of the jobs that come next.
            wait = min(wait, self._stale_seconds)
        taken = await (ahead or self._ask(limit=limit, wait=wait))
        self._take = replace(self._take, group_id=taken.group_id)
        count = sum(run.count for run in taken.runs)
        if _AHEAD_FROM <= count <= limit // 2 and self._waiting:
            self._ahead = self._spawn(self._ask(limit=limit - count, ahead=True))
            await let_tasks_send()
        if taken.missed:
            log.warning("%d jobs of %s were removed undone", taken.missed, self._name)
        self._miss(taken.missed)
        self._unread.discard(taken.lease)
        lease = Lease(taken, self._settler, self._connection.turn, self._take.ack_wait)
        self._receive(unpack_run(Job, run, run.deliveries, lease) for run in taken.runs)
        if count or not ahead:
            self._last_count, self._last_at = count, monotonic()
        if self._stale is not None:
            self._stale.cancel()
        if not self._waiting:
            self._hand_back()
        elif count:
            loop = asyncio.get_running_loop()
            self._stale = loop.call_later(self._stale_seconds, self._hand_back)

    async def _ask(self, **fields: Any) -> Taken:
        self._unread.add(lease := token_hex(16))
        try:
            take = replace(self._take, lease=lease, **fields)
            return await call_until_answered(self._connection, take)
        except StationError:
            self._unread.discard(lease)
            raise

    def _give_up_calls(self) -> None:
        if self._ahead is not None:
            self._ahead.cancel()
            self._ahead = None
        while self._unread and self._connection.session is not None:
            self._settler.release_all(self._unread.pop())

    def _batch_size(self) -> int:
        """As many as it would have done, at the pace of the last batch, before they are stale."""
        elapsed = max(monotonic() - self._last_at, 1e-6)
        soon = self._last_count * min(self._stale_seconds / 4 / elapsed, _GROWTH)
        return max(1, min(int(soon), self._take.limit))

    def _on_invalid(self, record: Job, error: InvalidPayload) -> None:
        record._lease.settle(record.seq, "reject", reason=error.message)

    def _hand_back(self) -> None:
        """Hand back the jobs that have not been started."""
        if self._ahead is not None and self._fetching is None:
            self._give_up_calls()
        if self._ready and self._connection.error is None:
            self._last_count = 0
            with suppress(IndexError):  # A thread of the blocking client may take the last one.
                while job := self._ready.pop():
                    job._lease.settle(job.seq, "release")
