"""Reads a stream: by number, by time, and the newest record of each topic."""

from collections.abc import Iterable, Iterator
from functools import partial

from broker.server.store import terms
from broker.server.store.base import Transaction
from broker.server.store.damage import damaged, last_damaged
from broker.server.streams import rights, slices
from broker.server.streams.context import Context, reads
from broker.server.streams.log import current, matches
from broker.server.streams.sql import gaps, runs, topics
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import Conflict, Damaged
from station_protocol.limits import KIB
from station_protocol.operations.streams import (
    LatestPage,
    ReadLatest,
    ReadRecords,
    RecordPage,
    StoredRun,
)
from station_protocol.topics import covers

PAGE_BYTES = 512 * KIB
_RUN_COST = 256
"""Counted for each run beside its bytes: its other fields, and the work of reading a row."""
_TOPICS_AT_ONCE = 1024
_PAST_ALL_TOPICS = "\U0010ffff" * 64


class Budget:
    """The bytes that one answer may still take. Its first run may be of any size."""

    def __init__(self, size: int = PAGE_BYTES) -> None:
        self._left = self._whole = size
        self.is_spent = False

    def spend(self, size: int) -> bool:
        size += _RUN_COST
        if size > self._left and self._left != self._whole:
            self.is_spent = True
            return False
        self._left -= size
        return True


def epoch_of(context: Context, stream: Stream) -> str:
    return f"{context.epoch}-{stream.id:x}"


def read(context: Context, op: ReadRecords) -> RecordPage:
    tx, stream = context.tx, current(context.tx, op.stream)
    rights.check_read(context.caller, stream, op.pattern)
    rights.check_holds(context.caller, stream, op.pattern)
    epoch, after = epoch_of(context, stream), op.after_seq
    if op.epoch not in (None, epoch) and not _holds(context, stream, op):
        raise Conflict(
            f"the stream {stream.name!r} was made anew, or restored from a copy, so the numbers "
            "that you hold may name other records now; read it again from the start",
            reason="restored",
            epoch=epoch,
        )
    if after > stream.last_seq:
        raise Conflict(
            f"the stream {stream.name!r} ends at seq {stream.last_seq}, before {after}; "
            "that number is from another stream, or from before a restore",
            reason="ahead",
            last_seq=stream.last_seq,
        )
    if op.since is not None:
        after = max(after, _last_before(tx, stream, op.since))
    missed = max(0, stream.first_seq - 1 - after)
    after, end = after + missed, stream.last_seq
    for gap in gaps.between(tx, stream.id, after, end) if stream.absent else ():
        if gap[0] > after + 1:
            end = gap[0] - 1
            break
        after, missed = gap[-1], missed + len(gap)
    found, through = _scan(tx, stream, after, end, op.limit, op.pattern, Budget())
    return RecordPage(
        runs=found, next_after_seq=through, last_seq=stream.last_seq, missed=missed, epoch=epoch
    )


def _holds(context: Context, stream: Stream, op: ReadRecords) -> bool:
    then, _, its_id = (op.epoch or "").partition("-")
    return its_id == f"{stream.id:x}" and terms.holds(
        context.tx, terms.STREAMS, stream.id, context.epoch, then, op.after_seq, exact=op.exact
    )


def scan(
    tx: Transaction,
    stream: Stream,
    after_seq: int,
    last_seq: int,
    limit: int,
    pattern: str | None = None,
    budget: Budget | None = None,
) -> tuple[list[StoredRun], int]:
    """For a group, which makes no job of the mark that a topic was removed."""
    found, through = _scan(tx, stream, after_seq, last_seq, limit, pattern, budget or Budget())
    return [run for run in found if not run.removed], through


def _scan(
    tx: Transaction,
    stream: Stream,
    after_seq: int,
    last_seq: int,
    limit: int,
    pattern: str | None,
    budget: Budget,
) -> tuple[list[StoredRun], int]:
    """Up to `limit` records between the two numbers, and the number up to which it has looked.

    It ends before a damaged or missing record, and raises if that is the first.
    """
    if after_seq >= last_seq:
        return [], after_seq
    # With a pattern it is unknown how many of them count, so it looks further.
    enough = limit if pattern is None else 8 * limit + 64
    try:
        found, through = _whole_runs(tx, stream, after_seq, last_seq, enough, budget)
    except Damaged:
        found, through = _one_run(tx, stream, after_seq, last_seq)
    if not found:
        return found, through
    seen = sum([run.count for run in found]) - max(0, after_seq + 1 - found[0].numbers()[0])
    if pattern is None and seen > limit:
        last_seq = through = min(last_seq, found[-1].numbers()[-1] - (seen - limit))
    found[-1:] = slices.between(found[-1], after_seq, last_seq)
    found[:1] = [part for run in found[:1] for part in slices.between(run, after_seq, last_seq)]
    if pattern is None:
        return found, through
    wanted, kept = partial(matches, (pattern,)), list[StoredRun]()
    for part in (part for run in found for part in slices.where(run, wanted)):
        kept += slices.parts(part, [range(min(limit, part.count))])
        if not (limit := limit - kept[-1].count):
            return kept, kept[-1].numbers()[-1]
    return kept, through


def _whole_runs(
    tx: Transaction, stream: Stream, after_seq: int, last_seq: int, enough: int, budget: Budget
) -> tuple[list[StoredRun], int]:
    end, through, seen = after_seq, last_seq, 0
    for last, records, size, _, _ in runs.extents(tx, stream.id, after_seq):
        if last - records >= last_seq:
            break
        if seen >= enough or not budget.spend(size):
            through = min(end, last_seq)
            break
        seen += records if seen else min(records, last - after_seq)
        end = max(end + 1, last)
    found, reached = runs.span(tx, stream.id, after_seq, end), after_seq
    present = 0
    for run in found:
        first = run.seqs
        assert isinstance(first, int)
        if (last := first + run.count - 1) <= reached or first > last_seq:
            raise damaged("stream", stream.name, reached + 1, through)
        present += min(last, through) - max(first - 1, reached)
        reached = last
    if present < through - after_seq:
        _check_present(tx, stream, after_seq, through, present)
    return found, through


def _one_run(
    tx: Transaction, stream: Stream, after_seq: int, last_seq: int
) -> tuple[list[StoredRun], int]:
    """The careful way, near damage."""

    def reaching(seq: int) -> StoredRun | None:
        run = runs.following(tx, stream.id, seq - 1)
        if run is not None and run.numbers()[-1] < seq:
            raise damaged("stream", stream.name, seq, seq)
        if (start := run.numbers()[0] if run else stream.last_seq + 1) > seq:
            _check_present(tx, stream, seq - 1, start - 1, 0)
        return run

    try:
        run = reaching(after_seq + 1)
    except Damaged:
        last = last_damaged(after_seq + 1, stream.last_seq, reaching)
        raise damaged("stream", stream.name, after_seq + 1, last) from None
    if run is None or run.numbers()[0] > last_seq:
        return [], last_seq
    return [run], min(run.numbers()[-1], last_seq)


def _check_present(tx: Transaction, stream: Stream, after: int, last: int, present: int) -> None:
    """Raise if more records should be between the two numbers, where the stream can tell."""
    after = max(after, stream.first_seq - 1)
    if stream.keep_last:
        due = topics.count(tx, stream.id, after, last)
    elif stream.absent <= gaps.count(tx, stream.id, stream.first_seq - 1, stream.last_seq):
        due = last - after - gaps.count(tx, stream.id, after, last)
    else:
        return
    if present < due:
        raise damaged("stream", stream.name, after + 1, last)


@reads
def latest(context: Context, op: ReadLatest) -> LatestPage:
    tx, stream = context.tx, current(context.tx, op.stream)
    rights.check_read(context.caller, stream, op.pattern)
    pattern, next_after = op.pattern or ">", None
    prefix = pattern.partition("*")[0].partition(">")[0]
    if prefix == pattern:
        seqs = topics.newest(tx, stream.id, [pattern])
    else:
        after = max(prefix, op.after_topic or "")
        seqs = topics.between(tx, stream.id, after, prefix + _PAST_ALL_TOPICS, _TOPICS_AT_ONCE)
        if len(seqs) == _TOPICS_AT_ONCE:
            next_after = next(reversed(seqs))
    wanted = [seq for topic, seq in seqs.items() if covers(pattern, topic)]
    found = list(at(tx, stream, wanted))
    if len(found) < len(wanted):
        next_after = found[-1].each_topic()[0]
    return LatestPage(found, next_after)


def at(tx: Transaction, stream: Stream, seqs: Iterable[int]) -> Iterator[StoredRun]:
    """A run of one for each of these records, which must exist, until a page is full."""
    budget, run = Budget(), None
    for seq in seqs:
        if run is None or seq not in run.numbers():
            run = runs.holding(tx, stream.id, seq)
            if run is None:  # What names a record is removed with it.
                raise damaged("stream", stream.name, seq, seq)
        (record,) = slices.between(run, seq - 1, seq)
        if not budget.spend(runs.size_of(record)):
            return
        yield record


def _last_before(tx: Transaction, stream: Stream, time: int) -> int:
    """By bisection, which spares every append an index of times."""
    low, high = stream.first_seq - 1, stream.last_seq
    while low < high:
        middle = (low + high) // 2
        run = runs.following(tx, stream.id, middle)
        if run is not None and run.stored_at < time:
            low = max(middle + 1, run.numbers()[-1])
        else:
            high = middle
    return low
