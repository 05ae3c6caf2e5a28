"""Reads a stream: by number, by time, and the newest record of each topic."""

from collections.abc import Iterable, Iterator
from functools import partial

from broker.server.store.base import Transaction
from broker.server.streams import cutting, rights
from broker.server.streams.context import Context, reads
from broker.server.streams.log import current, matches
from broker.server.streams.sql import runs, topics
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import Conflict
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

    def __init__(self) -> None:
        self._left = PAGE_BYTES

    def spend(self, size: int) -> bool:
        size += _RUN_COST
        if size > self._left and self._left != PAGE_BYTES:
            return False
        self._left -= size
        return True


def epoch_of(context: Context, stream: Stream) -> str:
    return f"{context.epoch}-{stream.id:x}"


def read(context: Context, op: ReadRecords) -> RecordPage:
    tx, stream = context.tx, current(context.tx, op.stream)
    rights.check_read(context.caller, stream, op.pattern)
    rights.check_holds(stream, op.pattern)
    epoch, after = epoch_of(context, stream), op.after_seq
    if op.epoch not in (None, epoch):
        raise Conflict(
            f"the stream {stream.name!r} was made anew, or restored from a backup, so the numbers "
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
    found, through = scan(tx, stream, after + missed, stream.last_seq, op.limit, op.pattern)
    return RecordPage(
        runs=found, next_after_seq=through, last_seq=stream.last_seq, missed=missed, epoch=epoch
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
    """Up to `limit` records between the two numbers, and the number up to which it has looked."""
    if after_seq >= last_seq:
        return [], after_seq
    budget = budget or Budget()
    end, through, seen = after_seq, last_seq, 0
    # With a pattern it is unknown how many of them count, so it looks further.
    enough = limit if pattern is None else 8 * limit + 64
    for last, records, size, _, _ in runs.extents(tx, stream.id, after_seq):
        if last - records >= last_seq:
            break
        if seen >= enough or not budget.spend(size):
            through = end
            break
        seen += records if seen else min(records, last - after_seq)
        end = last
    through = min(through, last_seq)
    found = runs.span(tx, stream.id, after_seq, end)
    if not found:
        return found, through
    if pattern is None and seen > limit:
        last_seq = through = min(last_seq, end - (seen - limit))
    found[-1:] = cutting.between(found[-1], after_seq, last_seq)
    found[:1] = [part for run in found[:1] for part in cutting.between(run, after_seq, last_seq)]
    if pattern is None:
        return found, through
    wanted, kept = partial(matches, (pattern,)), list[StoredRun]()
    for part in (part for run in found for part in cutting.where(run, wanted)):
        kept += cutting.parts(part, [range(min(limit, part.count))])
        if not (limit := limit - kept[-1].count):
            return kept, kept[-1].numbers()[-1]
    return kept, through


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
            assert run is not None, "what names a record is removed with it"
        (record,) = cutting.between(run, seq - 1, seq)
        if not budget.spend(runs.size_of(record)):
            return
        yield record


def _last_before(tx: Transaction, stream: Stream, time: int) -> int:
    """By bisection, which spares every append an index of times."""
    low, high = stream.first_seq - 1, stream.last_seq
    while low < high:
        middle = (low + high) // 2
        extent = next(runs.extents(tx, stream.id, middle))
        if extent.stored_at < time:
            low = extent.last_seq
        else:
            high = middle
    return low
