"""Removes a stream's oldest records, or a topic's, in steps that other writes hardly wait for."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate, chain

from broker.server.store.base import Transaction
from broker.server.streams import slices
from broker.server.streams.groups import retention
from broker.server.streams.sql import catalog, gaps, repeats, runs, topics
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import Damaged
from station_protocol.limits import MIB
from station_protocol.operations.streams import StoredRun

STEP_BYTES = 4 * MIB
STEP_ROWS = 4096


def prune(tx: Transaction, stream: Stream, *, through_seq: int = 0, through_time: int = -1) -> bool:
    """Remove records up to that number or time, and those past `max_bytes` but for the newest.

    True if the step ended before it was done.
    """
    excess = 0 if stream.max_bytes is None else stream.bytes - stream.max_bytes
    removed = freed = records = 0
    cut, more = None, False
    for rows, extent in enumerate(runs.extents(tx, stream.id, stream.first_seq - 1)):
        stream.first_at = extent.stored_at
        if rows >= STEP_ROWS or freed >= STEP_BYTES:
            more = True
            break
        if not (
            extent.last_seq <= through_seq
            or extent.stored_at <= through_time
            or (excess - freed >= extent.size and extent.last_seq < stream.last_seq)
        ):
            if excess > freed or extent.last_seq - extent.records < through_seq:
                cut = _cut(tx, stream, extent, through_seq, excess - freed)
            break
        removed, freed, records = extent.last_seq, freed + extent.size, records + extent.records
    if not more and through_seq >= stream.first_seq:  # Past a gap, too.
        removed = max(removed, through_seq)
    if last_gone := cut[1] if cut else removed:
        retention.before_pruning(tx, stream, stream.first_seq - 1, last_gone)
        forget_through(tx, stream.id, last_gone, keys=not stream.queue)
        runs.remove_through(tx, stream.id, removed)
        if cut:
            rewrite(tx, stream, cut[0], slices.between(cut[0], last_gone, stream.last_seq))
        stream.first_seq = last_gone + 1
        stream.bytes -= freed
        stream.records -= records
    catalog.save_extent(tx, stream)
    return more


def remove_topic(tx: Transaction, stream: Stream, topic: str, after_seq: int, last_seq: int) -> int:
    """One step of removing a topic's records between two numbers. Returns how far it has come."""
    end = end_of_step(tx, stream.id, after_seq, last_seq) or last_seq
    for run in runs.span(tx, stream.id, after_seq, end):
        if topic in run.each_topic() and run.numbers()[0] <= last_seq:
            gone = [seq for part in slices.where(run, topic.__eq__) for seq in part.numbers()]
            retention.drop_dead_letters(tx, stream, gone)
            rewrite(tx, stream, run, slices.where(run, topic.__ne__))
    if end >= last_seq:
        topics.remove(tx, stream.id, topic, last_seq)
        repeats.remove_keys_of(tx, stream.id, topic, last_seq)
    catalog.save_extent(tx, stream)
    return end


def end_of_step(tx: Transaction, stream: int, after_seq: int, last_seq: int) -> int:
    """The last number of the rows that one step can work through, or 0 if there are none."""
    end = size = 0
    for rows, extent in enumerate(runs.extents(tx, stream, after_seq), 1):
        end, size = extent.last_seq, size + extent.size
        if end >= last_seq or rows >= STEP_ROWS or size >= STEP_BYTES:
            break
    return end


def write_off(tx: Transaction, stream: Stream, lost: list[range]) -> None:
    """Make a counted gap of each number among these that has no record, and count the rest anew."""
    for seqs in lost:
        after, last = seqs.start - 1, seqs.stop - 1
        ends = (each[:2] for each in runs.extents(tx, stream.id, after))
        for end, records in chain(ends, [(last + 1, 1)]):
            if (before := min(end - records, last)) > after:
                gaps.add(tx, stream.id, after + 1, before)
            if (after := end) >= last:
                break
    first, last, stream.records, stream.bytes = runs.totals(tx, stream.id)
    stream.first_seq, stream.last_seq = min(first, stream.first_seq), max(last, stream.last_seq)
    catalog.save_extent(tx, stream)


def rewrite(tx: Transaction, stream: Stream, run: StoredRun, kept: Iterable[StoredRun]) -> None:
    """Put these parts of a stored run in its place."""
    stream.bytes -= runs.remove(tx, stream.id, [run.numbers()[-1]])
    stream.records -= run.count
    for row in (row for part in kept for row in slices.stretches(part)):
        stream.bytes += runs.add(tx, stream.id, row)
        stream.records += row.count


def forget_through(tx: Transaction, stream: int, seq: int, *, keys: bool = True) -> None:
    """Remove what hangs on records that are about to go. A queue's keys go with its tickets."""
    gaps.remove_through(tx, stream, seq)
    topics.remove_through(tx, stream, seq)
    if keys:
        repeats.remove_keys_through(tx, stream, seq)


def _cut(
    tx: Transaction, stream: Stream, extent: runs.Extent, through_seq: int, excess: int
) -> tuple[StoredRun, int] | None:
    """The oldest run that stays, and the last of its records that must go, if any must."""
    try:
        (run,) = runs.span(tx, stream.id, extent.last_seq - 1, extent.last_seq)
    except Damaged:
        return None  # It cannot be cut, and goes whole when its turn comes.
    if excess > 0:
        ends = list(accumulate(map(len, slices.split_payloads(run.payloads))))
        enough = run.numbers()[0] + bisect_left(ends, excess)
        through_seq = max(through_seq, min(enough, extent.last_seq, stream.last_seq - 1))
    return (run, through_seq) if through_seq >= run.numbers()[0] else None
