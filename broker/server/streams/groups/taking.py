"""Hands a group's jobs to a member: first those that have come due again, then new records.

When a worker crashes, all its jobs count a delivery, whichever of them caused the crash. So a job
whose lease ran out, or that is on its last delivery, goes out alone: then only the one that causes
crashes becomes a dead letter.
"""

from itertools import islice
from typing import NamedTuple

from broker.server.streams import rights
from broker.server.streams.context import Context, fresh_number
from broker.server.streams.groups.queue import Queue
from broker.server.streams.log import current
from broker.server.streams.reading import Budget, scan
from broker.server.streams.sql import groups, jobs, runs
from broker.server.streams.sql.catalog import Stream
from broker.server.streams.sql.groups import Group
from broker.server.streams.sql.jobs import Jobs
from station_protocol.errors import Conflict, NotFound, TooMany
from station_protocol.operations.groups import GROUPS, Take, Taken
from station_protocol.operations.streams import StoredRun

_RANGES_AT_ONCE = 64
_RUNS_AT_ONCE = 1024


class Attempt(NamedTuple):
    taken: Taken
    again_at: int | None
    """If nothing was taken: when to try again, if neither the stream nor the group changes."""


def take(context: Context, op: Take, lease: str, session: str | None) -> Attempt:
    tx, stream = context.tx, current(context.tx, op.stream)
    queue = Queue(context, stream, _join(context, stream, op))
    group = queue.group
    before = (group.max_deliveries, group.taken_seq, group.missed_told)
    group.max_deliveries = op.max_deliveries
    new = _Lease(queue, op, lease, session)
    if not new.take_again():
        queue.give_up_lapsed()
        if new.may_go_ahead() if op.ahead else new.take_due():
            new.take_new()
    missed, again_at = 0, None
    if new.runs:
        missed, group.missed_told = group.missed - group.missed_told, group.missed
    else:
        again_at = context.now if group.taken_seq < stream.last_seq else jobs.next_due(tx, group.id)
    if before != (group.max_deliveries, group.taken_seq, group.missed_told):
        groups.save(tx, group)
    taken = Taken(runs=new.runs, lease=lease, group_id=f"{group.id:x}", missed=missed)
    return Attempt(taken, again_at)


def _join(context: Context, stream: Stream, op: Take) -> Group:
    tx = context.tx
    rights.check_work(context.caller, stream, op.pattern)
    rights.check_holds(context.caller, stream, op.pattern)
    group = groups.find(tx, stream.id, op.group)
    if op.group_id is not None and (group is None or op.group_id != f"{group.id:x}"):
        raise NotFound(f"the group {op.group!r} of the stream {op.stream!r} was deleted")
    if group is None:
        if len(groups.of_stream(tx, stream.id)) >= GROUPS:
            raise TooMany(f"the limit is {GROUPS} groups on one stream; delete one")
        maker, start = context.caller.author.id, stream.first_seq - 1
        group = Group(
            fresh_number(), stream.id, op.group, maker, op.pattern, op.max_deliveries, start
        )
        groups.add(tx, group)
    elif group.pattern != op.pattern:
        raise Conflict(
            f"the group {op.group!r} was made with pattern={group.pattern!r}; "
            "join it with that, or choose another name"
        )
    return group


class _Lease:
    """Collects the jobs of one call."""

    def __init__(self, queue: Queue, op: Take, lease: str, session: str | None) -> None:
        self.runs: list[StoredRun] = []
        self._queue, self._lease = queue, lease
        self._wanted = op.limit
        self._budget = Budget()
        due_at = queue.now + max(1, round(op.ack_wait * 1000))
        lapse = f"no ack within {op.ack_wait:g} s"
        self._held = Jobs(0, 0, 0, due_at, lease, session, lapse)

    def take_again(self) -> bool:
        """If this call is a repeat, take what it took before, and count no further delivery."""
        queue = self._queue
        earlier = jobs.of_lease(queue.tx, queue.group.id, self._lease)
        for old in earlier:
            self._budget = Budget()  # It all fitted the first time, when it was read in one go.
            if self._wanted:
                self._take_from(old, old.deliveries, self._wanted)
        return bool(self.runs)

    def may_go_ahead(self) -> bool:
        """Not while a job is due again, as that comes first and may have to go out alone."""
        queue = self._queue
        due = jobs.due(queue.tx, queue.group.id, queue.now, 1)
        return not due and queue.group.max_deliveries > 1

    def take_due(self) -> bool:
        """Whether new records may be added."""
        queue = self._queue
        due = jobs.due(queue.tx, queue.group.id, queue.now, _RANGES_AT_ONCE)
        for old in due:
            deliveries = old.deliveries + 1
            if old.lease is not None or deliveries >= queue.group.max_deliveries:
                if not self.runs:
                    self._take_from(old, deliveries, 1)
                return False
            if not (self._take_from(old, deliveries, self._wanted) and self._wanted):
                return False
        return len(due) < _RANGES_AT_ONCE

    def take_new(self) -> None:
        queue = self._queue
        stream, group = queue.stream, queue.group
        if group.max_deliveries == 1:
            self._wanted = 1
        overtaken = max(0, stream.first_seq - 1 - group.taken_seq)
        after = self._put_off_delayed(group.taken_seq + overtaken)
        found, group.taken_seq = self._scan(after, stream.last_seq, self._wanted)
        queue.miss(overtaken)
        for run in found:
            if run.due_at > queue.now:
                queue.put(run.numbers(), Jobs(0, 0, 0, run.due_at))
        self._hold([run for run in found if run.due_at <= queue.now], 1)

    def _put_off_delayed(self, after_seq: int) -> int:
        """Make jobs of the delayed records that come next, unread. Returns where they end."""
        queue = self._queue
        if after_seq < queue.stream.last_seq:
            for run in islice(runs.extents(queue.tx, queue.stream.id, after_seq), _RUNS_AT_ONCE):
                if run.due_at <= queue.now:
                    break
                first = max(after_seq, run.last_seq - run.records) + 1
                queue.put(range(first, run.last_seq + 1), Jobs(0, 0, 0, run.due_at))
                after_seq = run.last_seq
        return after_seq

    def _take_from(self, old: Jobs, deliveries: int, limit: int) -> bool:
        """Whether it took them all. The rest stay as they were."""
        queue = self._queue
        after = min(max(old.first_seq, queue.stream.first_seq) - 1, old.last_seq)
        queue.miss(after + 1 - old.first_seq)
        found, through = self._scan(after, old.last_seq, limit)
        queue.remove(old)
        queue.put(range(through + 1, old.last_seq + 1), old)
        self._hold(found, deliveries)
        return through == old.last_seq

    def _scan(self, after_seq: int, last_seq: int, limit: int) -> tuple[list[StoredRun], int]:
        tx, stream, group = self._queue.tx, self._queue.stream, self._queue.group
        return scan(tx, stream, after_seq, last_seq, limit, group.pattern, self._budget)

    def _hold(self, found: list[StoredRun], deliveries: int) -> None:
        seqs: list[int] = []
        for run in found:
            run.deliveries = deliveries
            seqs += run.numbers()
        self._queue.put(seqs, self._held._replace(deliveries=deliveries))
        self._wanted -= len(seqs)
        self.runs += found
