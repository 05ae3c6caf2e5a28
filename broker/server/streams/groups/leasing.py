"""Hands a group's jobs to a member: first those that have come due again, then new records.

A delivery counts once its worker has said that the job has begun, and a crash may come before that
word. So a job whose lease ran out, or that is on its last delivery, goes out alone, and begins only
when that is stored. Then the one job that causes crashes becomes a dead letter, and no other.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from broker.server.streams import rights, slices
from broker.server.streams.context import Context, fresh_number
from broker.server.streams.groups import sql
from broker.server.streams.groups.group import GroupJobs, ranges
from broker.server.streams.groups.sql import FOREVER, PARKED, Group, Jobs, Worker
from broker.server.streams.log import current
from broker.server.streams.reading import Budget
from broker.server.streams.sql import gaps
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import Conflict, NotFound, TooMany
from station_protocol.limits import KIB
from station_protocol.operations.groups import (
    ACK_WAIT,
    GROUPS,
    KEY_HEADER,
    MAX_DELIVERIES,
    Take,
    Taken,
)
from station_protocol.operations.streams import StoredRun
from station_protocol.topics import covers

_TAKE_BYTES = 1280 * KIB
"""More than a page, as each take costs a commit. It stays well within a frame."""
_RANGES_AT_ONCE = 64
_RECORDS_AT_ONCE = 1024
_PLAIN = Jobs()
_DAMAGED = "Damaged: its record was set aside by a repair"
_BURST_MICROSECONDS = 50_000
"""Under a rate, a take that comes this late may make up for it."""


class Attempt(NamedTuple):
    taken: Taken
    again_at: int | None
    """If nothing was taken: when to try again, if neither the stream nor the group changes."""


def take(context: Context, op: Take, lease: str, worker: Worker | None, alive: bool) -> Attempt:
    """The call is a sign that its worker is `alive` only as it arrives, and not while it waits."""
    stream = current(context.tx, op.stream)
    jobs = GroupJobs(context, stream, _join(context, stream, op))
    group = jobs.group
    group.max_deliveries = op.max_deliveries or group.max_deliveries
    new = _Lease(jobs, op, lease)
    again_at = None if new.take_again() else new.take()
    if worker is not None and (new.runs or op.group_id is None):
        sql.add_worker(context.tx, group.id, worker, alive=alive)
    missed, group.missed_told = group.missed - group.missed_told, group.missed
    jobs.save()
    runs = sorted(new.runs, key=lambda run: run.numbers()[0])
    taken = Taken(
        runs=runs, lease=lease, group_id=f"{group.id:x}", missed=missed, confirm=new.alone
    )
    return Attempt(taken, again_at)


def key_of(run: StoredRun) -> str | None:
    return run.headers.get(KEY_HEADER) if run.headers else None


def _join(context: Context, stream: Stream, op: Take) -> Group:
    tx = context.tx
    rights.check_work(context.caller, stream, op.pattern)
    rights.check_holds(context.caller, stream, op.pattern)
    group = sql.find_group(tx, stream.id, op.group)
    if op.group_id is not None and (group is None or op.group_id != f"{group.id:x}"):
        raise NotFound(f"the group {op.group!r} of the stream {op.stream!r} was deleted")
    if group is None or op.max_deliveries not in (None, group.max_deliveries):
        rights.check_no_queue(stream, "have another group, or another max_deliveries")
    if group is None:
        if len(sql.groups_of(tx, stream.id)) >= GROUPS:
            raise TooMany(f"the limit is {GROUPS} groups on one stream; delete one")
        maker, start = context.caller.author.id, stream.first_seq - 1
        group = Group(fresh_number(), stream.id, op.group, maker, op.pattern, MAX_DELIVERIES, start)
        group.moved_at = context.now
        sql.add_group(tx, group)
    elif group.pattern != op.pattern and not stream.queue:
        raise Conflict(
            f"the group {op.group!r} was made with pattern={group.pattern!r}; "
            "join it with that, or choose another name"
        )
    return group


class _Lease:
    """Collects the jobs of one call."""

    def __init__(self, jobs: GroupJobs, op: Take, lease: str) -> None:
        self.runs: list[StoredRun] = []
        self.alone = False
        self._jobs, self._op, self._lease = jobs, op, lease
        self._pattern = op.pattern if jobs.stream.queue else None
        self._wanted = op.limit
        self._budget = Budget(_TAKE_BYTES)
        self._rows: list[Jobs] = []
        ack_wait = op.ack_wait or (None if op.worker else ACK_WAIT)
        due_at = FOREVER if ack_wait is None else jobs.steady + max(1, round(ack_wait * 1000))
        lapse = "" if ack_wait is None else f"no ack within {ack_wait:g} s"
        self._held = (due_at, lease, lapse, 0 if op.worker else FOREVER, jobs.steady)

    def take_again(self) -> bool:
        """If this call is a repeat, take what it took before, and count no further delivery."""
        jobs = self._jobs
        for old in sql.of_lease(jobs.tx, jobs.group.id, self._lease):
            jobs.remove(old)
            self._budget = Budget()  # It all fitted the first time, when it was read in one go.
            while old.first_seq <= old.last_seq:
                old, self._budget = self._take_from(old, old.deliveries, len(old.seqs)), Budget()
            self.alone = old.deliveries >= jobs.group.max_deliveries or old.due_at <= jobs.steady
        self._store()
        return bool(self.runs)

    def take(self) -> int | None:
        """Returns when to try again, if it took nothing."""
        jobs, group, op = self._jobs, self._jobs.group, self._op
        if group.rate:
            start = max(group.rate_at, jobs.steady * 1000 - _BURST_MICROSECONDS)
            allowed = int((jobs.steady * 1000 - start) * group.rate // 1e6) + 1
            self._wanted = min(self._wanted, op.free, allowed)
            if self._wanted <= 0:
                return start // 1000 + 1
        due = self._due(jobs.steady, 1 if op.ahead else min(self._wanted, _RANGES_AT_ONCE))
        if (not due and group.max_deliveries > 1) if op.ahead else self._take_due(due):
            self._store()
            after, known = group.taken_seq, group.jobs
            self._take_new()
            self._store()
            if jobs.stream.absent:
                group.missed += gaps.count(jobs.tx, jobs.stream.id, after, group.taken_seq)
                absent = group.taken_seq - after - (group.jobs - known)
                group.skipped -= min(group.skipped, absent)
        self._store()
        if self.runs:
            if group.rate:
                count = sum(run.count for run in self.runs)
                group.rate_at = start + round(count * 1e6 / group.rate)
            return None
        if due or group.taken_seq < jobs.stream.last_seq:
            return jobs.steady
        return next((each.due_at for each in self._due(FOREVER - 1, 1)), None)

    def _due(self, by: int, limit: int) -> list[Jobs]:
        tx, group, pattern = self._jobs.tx, self._jobs.group, self._pattern
        if not group.jobs:
            return []
        if pattern is None:
            return sql.due(tx, group.id, by, limit)
        prefix, found = pattern.partition("*")[0].partition(">")[0], list[Jobs]()
        for topic in [pattern] if prefix == pattern else sql.waiting_topics(tx, group.id, prefix):
            found += sql.due(tx, group.id, by, limit, topic) if covers(pattern, topic) else ()
            if len(found) >= _RECORDS_AT_ONCE:
                break
        return sorted(found, key=lambda each: (each.due_at, each.first_seq))[:limit]

    def _take_due(self, due: list[Jobs]) -> bool:
        """Whether new records may be added."""
        jobs = self._jobs
        for old in due:
            if jobs.end_lapsed(old):
                return False
            never_begun = old.lease is not None and old.first_seq > old.begun_seq
            deliveries = old.deliveries + (not never_begun)
            alone = old.lease is not None or deliveries >= jobs.group.max_deliveries
            if alone and self.runs:
                return False
            jobs.remove(old)
            rest = self._take_from(old, deliveries, 1 if alone else self._wanted)
            jobs.put(rest.seqs, old)
            self.alone = alone
            if alone or rest.seqs or not self._wanted:
                return False
        return len(due) < _RANGES_AT_ONCE

    def _take_from(self, old: Jobs, deliveries: int, limit: int) -> Jobs:
        """Returns the rest."""
        jobs = self._jobs
        found, through = jobs.records(old.first_seq - 1, old.last_seq, limit, self._budget)
        for run in found:
            self._hold(run, deliveries, old)
        if gone := through + 1 - old.first_seq - sum(run.count for run in found):
            jobs.group.missed += gone * (
                through < jobs.stream.first_seq or not jobs.stream.keep_last
            )
            if not found:
                jobs.finish(old, range(old.first_seq, through + 1), "failed", error=_DAMAGED)
        return old._replace(first_seq=through + 1)

    def _take_new(self) -> None:
        """If its first look finds records that must wait, it looks much further."""
        jobs, stream, group = self._jobs, self._jobs.stream, self._jobs.group
        if group.max_deliveries == 1:
            self._wanted, self.alone = 1, True
        group.missed += max(0, stream.first_seq - 1 - group.taken_seq)
        group.taken_seq = max(group.taken_seq, stream.first_seq - 1)
        busy: set[str] = set()
        for limit in (self._wanted, _RECORDS_AT_ONCE):
            if self._wanted <= 0 or group.taken_seq == stream.last_seq or self._budget.is_spent:
                return
            found, through = jobs.records(group.taken_seq, stream.last_seq, limit, self._budget)
            if stream.queue:
                busy |= sql.busy_keys(
                    jobs.tx, group.id, set(filter(None, map(key_of, found))) - busy
                )
            for run, like in pieces(stream, found):
                numbers, key = run.numbers(), like.job_key
                if key not in busy:
                    count = run.count if key is None else 1
                    if run.due_at > jobs.steady or not self._is_wanted(like):
                        self._add(numbers[:count], like._replace(due_at=run.due_at))
                        jobs.freed |= run.due_at <= jobs.steady
                    else:
                        for part in slices.parts(run, [range(min(count, self._wanted))]):
                            self._hold(part, 1, like)
                            group.taken_seq = part.numbers()[-1]
                        if group.taken_seq < numbers[count - 1]:
                            return
                    numbers = numbers[count:]
                    busy.update([key] if key else ())
                self._add(numbers, like._replace(due_at=PARKED, wake_at=run.due_at))
                group.taken_seq = run.numbers()[-1]
            group.taken_seq = through

    def _is_wanted(self, like: Jobs) -> bool:
        return self._pattern is None or covers(self._pattern, like.topic or "")

    def _hold(self, run: StoredRun, deliveries: int, like: Jobs) -> None:
        run.deliveries = deliveries
        self._add(run.numbers(), Jobs(0, 0, deliveries, *self._held, *like[8:]))
        self._wanted -= run.count
        self.runs.append(run)

    def _add(self, seqs: range | list[int], like: Jobs) -> None:
        """Jobs that are alike and follow each other share a row."""
        rows = self._rows
        for first, last in ranges(seqs):
            if rows and rows[-1].last_seq == first - 1 and rows[-1][2:] == like[2:]:
                first = rows.pop().first_seq
            rows.append(Jobs(first, last, *like[2:]))

    def _store(self) -> None:
        rows, self._rows = self._rows, []
        for row in rows:
            self._jobs.put(row.seqs, row)


def pieces(stream: Stream, found: list[StoredRun]) -> Iterator[tuple[StoredRun, Jobs]]:
    """The runs, each with what its jobs are like. A queue's are cut where the topic changes."""
    for run in found:
        if not stream.queue:
            yield run, _PLAIN
            continue
        topics, parts = run.topics, [run]
        if not isinstance(topics, str):
            stretches = [list(each) for _, each in groupby(range(run.count), topics.__getitem__)]
            parts = list(slices.parts(run, stretches))
        for part in parts:
            topic = part.topics if isinstance(part.topics, str) else part.topics[0]
            yield part, Jobs(topic=topic, job_key=key_of(run) or None, stored_at=run.stored_at)
