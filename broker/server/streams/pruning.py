"""Removes a stream's oldest records, in steps short enough that other writes hardly wait."""

from bisect import bisect_left
from itertools import accumulate

from broker.server.store.base import Transaction
from broker.server.streams import cutting
from broker.server.streams.sql import catalog, dead_letters, gaps, repeats, runs, topics
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import Damaged
from station_protocol.limits import MIB

STEP_BYTES = 4 * MIB
STEP_ROWS = 4096


def prune(tx: Transaction, stream: Stream, *, through_seq: int = 0, through_time: int = -1) -> bool:
    """Remove records up to that number or time, and those past `max_bytes` but for the newest.

    True if the step ended before it was done.
    """
    excess = 0 if stream.max_bytes is None else stream.bytes - stream.max_bytes
    removed = freed = 0
    partial, more = None, False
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
                partial = extent
            break
        removed, freed = extent.last_seq, freed + extent.size
        stream.records -= extent.records
    stream.bytes -= freed
    runs.remove_through(tx, stream.id, removed)
    if partial is not None:
        removed = max(removed, _shorten(tx, stream, partial, through_seq, excess - freed))
    if removed:
        stream.first_seq = removed + 1
        forget_through(tx, stream.id, removed)
    catalog.save_extent(tx, stream)
    return more


def forget_through(tx: Transaction, stream: int, seq: int) -> None:
    """Remove what hangs on records that are gone."""
    gaps.remove_through(tx, stream, seq)
    topics.remove_through(tx, stream, seq)
    repeats.remove_keys_through(tx, stream, seq)
    dead_letters.remove_through(tx, stream, seq)


def _shorten(
    tx: Transaction, stream: Stream, extent: runs.Extent, through_seq: int, excess: int
) -> int:
    """Cut records off the front of the oldest run, and return the last one's number, or 0."""
    try:
        (run,) = runs.span(tx, stream.id, extent.last_seq - 1, extent.last_seq)
    except Damaged:
        return 0  # It cannot be cut, and goes whole when its turn comes.
    if excess > 0:
        ends = list(accumulate(map(len, cutting.split_payloads(run.payloads))))
        enough = run.numbers()[0] + bisect_left(ends, excess)
        through_seq = max(through_seq, min(enough, extent.last_seq, stream.last_seq - 1))
    if through_seq < run.numbers()[0]:
        return 0
    runs.remove_through(tx, stream.id, extent.last_seq)
    stream.bytes -= extent.size
    stream.records -= extent.records
    for rest in cutting.between(run, through_seq, extent.last_seq):
        stream.bytes += runs.add(tx, stream.id, rest)
        stream.records += rest.count
    return through_seq
