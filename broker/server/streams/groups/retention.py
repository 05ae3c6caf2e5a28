"""What becomes of a group's jobs and dead letters when their records leave the log."""

from collections.abc import Collection

from broker.server.store.base import Transaction
from broker.server.streams import slices
from broker.server.streams.context import FREED
from broker.server.streams.groups import sql
from broker.server.streams.groups.sql import FOREVER, Group
from broker.server.streams.sql import runs
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import Damaged

DEAD_LETTERS = 100_000
"""While a group has more, retention takes its dead letters with their records."""


def before_pruning(tx: Transaction, stream: Stream, after_seq: int, last_seq: int) -> None:
    """A queue keeps copies of its jobs' records, and any group those of its dead letters.

    Any other job is missed, but for one that a worker holds, which may still be done.
    """
    for group in sql.groups_of(tx, stream.id) if last_seq > after_seq else ():
        before, missed = sql.progress(group), group.missed
        letters = sql.dead_letters(tx, group.id, after_seq, FOREVER, last_seq)
        kept = [each.seq for each in letters]
        if group.dead_letters > DEAD_LETTERS and not stream.queue:
            group.missed += len(sql.remove_dead_letters(tx, group, kept))
            kept = []
        rows = sql.from_seq(tx, group.id, after_seq + 1, last_seq, FOREVER) if group.jobs else []
        for row in rows:
            gone = range(max(row.first_seq, after_seq + 1), min(row.last_seq, last_seq) + 1)
            if stream.queue:
                kept += gone
            elif row.lease is None and row.first_seq > after_seq:
                sql.remove_jobs(tx, group, [row])
                group.missed += len(gone)
                if row.last_seq > last_seq:
                    sql.add_jobs(tx, group, row._replace(first_seq=last_seq + 1))
        _copy(tx, stream, group, sorted(kept))
        group.missed += max(0, last_seq - max(group.taken_seq, after_seq))
        group.taken_seq = max(group.taken_seq, last_seq)
        if sql.progress(group) != before:
            sql.save_group(tx, group)
        if group.missed > missed:
            tx.announce(FREED, f"{stream.name} {group.name}")


def erase(tx: Transaction, stream: Stream, last_seq: int, topic: str | None = None) -> None:
    """Remove the copies of what somebody has purged or removed, and their dead letters."""
    for group in sql.groups_of(tx, stream.id):
        if group.copied_bytes and (seqs := sql.copied(tx, group.id, last_seq, topic)):
            sql.remove_copies(tx, group, seqs)
            group.missed += len(sql.remove_dead_letters(tx, group, seqs))
            sql.save_group(tx, group)


def drop_dead_letters(tx: Transaction, stream: Stream, seqs: Collection[int]) -> None:
    """For records that were replaced or removed in the middle of the log."""
    for group in sql.groups_of(tx, stream.id) if seqs else ():
        if group.dead_letters and sql.remove_dead_letters(tx, group, seqs):
            sql.save_group(tx, group)


def _copy(tx: Transaction, stream: Stream, group: Group, seqs: list[int]) -> None:
    run, payloads = None, None
    for seq in seqs:
        if run is None or seq not in run.numbers():
            try:
                run = runs.holding(tx, stream.id, seq)
            except Damaged:
                run = None
            if run is None:
                group.missed += len(sql.remove_dead_letters(tx, group, [seq]))
                continue
            payloads = slices.split_payloads(run.payloads)
        (record,) = slices.parts(run, [[seq - run.numbers()[0]]], payloads)
        sql.add_copy(tx, group, record, runs.size_of(record))
