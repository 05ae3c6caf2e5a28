"""One consumer group's jobs within one transaction: what taking, settling and queues share."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Self

from broker.server.core.caller import Caller
from broker.server.store.base import Transaction
from broker.server.streams import rights
from broker.server.streams.context import FREED, TICKETS, Context, Moment
from broker.server.streams.groups import sql
from broker.server.streams.groups.sql import PARKED, DeadLetter, Group, Jobs, Ticket
from broker.server.streams.log import current
from broker.server.streams.reading import Budget, scan
from broker.server.streams.sql import runs
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import NotFound
from station_protocol.operations.streams import GroupInfo, StoredRun, WorkerInfo
from station_protocol.topics import overlap

_LISTED_WORKERS = 256


class GroupJobs:
    """Whoever changes it calls `save`, once."""

    def __init__(self, at: Moment, stream: Stream, group: Group) -> None:
        self.tx: Transaction = at.tx
        self.now, self.steady = at.now, at.steady
        self.stream, self.group = stream, group
        self.freed = False
        """Whether a job is due sooner than it was."""
        self.worker: str | None = None
        """The participant who is settling jobs."""
        self._saved = sql.progress(group)
        self._changed: list[int] = []
        self._finished: dict[int, Ticket] = {}
        self._free_keys: list[str] = []
        self._spent_copies: list[int] = []

    @classmethod
    def existing(cls, context: Context, stream_name: str, name: str) -> Self:
        stream = current(context.tx, stream_name)
        rights.check_see(context.caller, stream)
        group = sql.find_group(context.tx, stream.id, name)
        if group is None:
            raise NotFound(f"the stream {stream_name!r} has no group {name!r}")
        return cls(context, stream, group)

    def check_member(self, caller: Caller) -> None:
        """A worker of a queue may take just some of its topics."""
        held, granted = self.stream.patterns[0], caller.grants.serve
        if not (self.stream.queue and any(overlap(held, each) for each in granted)):
            rights.check_work(caller, self.stream, self.group.pattern)

    def put(self, seqs: Sequence[int], like: Jobs) -> None:
        """Keep these rising numbers as jobs, with the other fields of `like`."""
        for first, last in ranges(seqs):
            sql.add_jobs(self.tx, self.group, Jobs(first, last, *like[2:]))
        self.note_change(seqs)

    def remove(self, *rows: Jobs) -> None:
        sql.remove_jobs(self.tx, self.group, list(rows))

    def take_out(self, row: Jobs, seq: int) -> None:
        self.remove(row)
        self.put_all_but([seq], row)

    def put_all_but(self, seqs: Sequence[int], row: Jobs) -> None:
        start = row.first_seq
        for first, last in ranges(seqs):
            self.put(range(start, first), row)
            start = last + 1
        self.put(range(start, row.last_seq + 1), row)

    def note_change(self, seqs: Sequence[int]) -> None:
        if seqs and self.stream.queue:
            self._changed += (seqs[0], seqs[-1])

    def records(
        self, after_seq: int, last_seq: int, limit: int, budget: Budget
    ) -> tuple[list[StoredRun], int]:
        """Like `scan`, but before the start of the log it finds the group's copies."""
        stream, found = self.stream, list[StoredRun]()
        if after_seq >= stream.first_seq - 1:
            return scan(self.tx, stream, after_seq, last_seq, limit, self.group.pattern, budget)
        through = min(last_seq, stream.first_seq - 1)
        for record in sql.copies(self.tx, self.group.id, after_seq, through):
            if len(found) == limit or not budget.spend(runs.size_of(record)):
                return found, record.numbers()[0] - 1
            found.append(record)
        return found, through

    def record(self, seq: int) -> StoredRun | None:
        return next(iter(self.records(seq - 1, seq, 1, Budget())[0]), None)

    def finish(
        self,
        row: Jobs,
        seqs: Sequence[int],
        state: str | None,
        results: Mapping[int, bytes] | None = None,
        error: str = "",
    ) -> None:
        """These jobs of `row` are out of the table for good. A dead letter keeps its record."""
        self.group.moved_at = self.now
        if state is not None and not row.cancelled:
            self.conclude(row, seqs, state, results, error)
        if row.job_key is not None and row.due_at != PARKED:
            self._free_keys.append(row.job_key)
        if seqs and seqs[0] < self.stream.first_seq and (state != "failed" or row.cancelled):
            self._spent_copies += seqs

    def conclude(
        self,
        row: Jobs,
        seqs: Sequence[int],
        state: str,
        results: Mapping[int, bytes] | None = None,
        error: str = "",
    ) -> None:
        """Give the tickets of a queue's jobs their final state."""
        if row.topic is not None:
            facts = (state, row.topic, row.job_key, row.stored_at, self.now, row.deliveries, error)
            for seq in seqs:
                result = results.get(seq) if results else None
                self._finished[seq] = Ticket(seq, *facts, result, None, self.worker)
            setattr(self.group, state, getattr(self.group, state) + len(seqs))
            self.note_change(seqs)

    def give_up(self, row: Jobs, seqs: Sequence[int], reason: str) -> None:
        """Make dead letters of those whose records are still there."""
        stream = self.stream
        self.finish(row, seqs, "failed", error=reason)
        if not row.cancelled:
            whole = stream.queue or (stream.records == stream.last_seq - stream.first_seq + 1)
            kept = [seq for seq in seqs if (whole and seq >= stream.first_seq) or self.record(seq)]
            self.group.missed += sum(seq < stream.first_seq for seq in {*seqs} - {*kept})
            letters = (DeadLetter(seq, row.deliveries, reason) for seq in kept)
            sql.add_dead_letters(self.tx, self.group, letters)

    def end_lapsed(self, row: Jobs) -> bool:
        """If its lease has run out, end the jobs that will not come again. True if any did."""
        if row.lease is None or row.due_at > self.steady:
            return False
        last = row.last_seq if row.cancelled else min(row.begun_seq, row.last_seq)
        if last < row.first_seq or not (
            row.cancelled or row.deliveries >= self.group.max_deliveries
        ):
            return False
        self.remove(row)
        self.put(range(last + 1, row.last_seq + 1), row)
        self.give_up(row, range(row.first_seq, last + 1), row.reason)
        return True

    def end_all_lapsed(self) -> None:
        for row in sql.leased(self.tx, self.group.id):
            self.end_lapsed(row)

    def save(self) -> None:
        tx, group, name = self.tx, self.group, self.stream.name
        for ticket in self._finished.values():
            sql.save_ticket(tx, group.id, ticket)
        sql.remove_copies(tx, group, self._spent_copies)
        for row in [
            each for key in self._free_keys for each in sql.first_parked(tx, group.id, key)
        ]:
            self.take_out(row, row.first_seq)
            self.put([row.first_seq], row._replace(due_at=row.wake_at))
            self.freed = True
        if sql.progress(group) != self._saved:
            sql.save_group(tx, group)
        if self.freed:
            tx.announce(FREED, f"{name} {group.name}")
        if changed := self._changed:
            subject = f"{name} {min(changed)} {max(changed)} {len(self._finished)}"
            tx.announce(TICKETS, subject, self._finished)

    def describe(self) -> GroupInfo:
        tx, stream, group = self.tx, self.stream, self.group
        held = [each for each in sql.leased(tx, group.id) if each.due_at > self.steady]
        by_worker = Counter[str]()
        for row in held:
            by_worker[(row.lease or "")[:16]] += len(row.seqs)
        overtaken = max(0, stream.first_seq - 1 - group.taken_seq)
        oldest = min((each.held_at for each in held if each.held_at), default=self.steady)
        return GroupInfo(
            name=group.name,
            pattern=group.pattern,
            max_deliveries=group.max_deliveries,
            lag=min(stream.last_seq - group.taken_seq - overtaken - group.skipped, stream.records)
            + group.jobs,
            held=by_worker.total(),
            oldest_held=max(0, self.steady - oldest) / 1000,
            dead_letters=group.dead_letters,
            missed=group.missed + overtaken,
            moved_at=group.moved_at,
            workers=[
                WorkerInfo(each.name, each.label, each.since, by_worker[each.id])
                for each in sql.workers_of(tx, group.id, _LISTED_WORKERS)
            ],
        )


def ranges(seqs: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The first and last number of each stretch of rising numbers that has no gap."""
    if seqs and seqs[-1] - seqs[0] + 1 == len(seqs):
        yield seqs[0], seqs[-1]
        return
    for _, stretch in groupby(enumerate(seqs), lambda each: each[1] - each[0]):
        numbers = [seq for _, seq in stretch]
        yield numbers[0], numbers[-1]
