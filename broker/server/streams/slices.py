"""Cuts runs, and joins them. It reads a run's framing, and never decodes a payload."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from operator import attrgetter
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from station_protocol.limits import KIB, RUN_EVENTS
from station_protocol.operations.streams import StoredRun
from station_protocol.runs import array_head, join_payloads, shortest

T = TypeVar("T")

ROW_BYTES = 64 * KIB
"""A row is read whole to get one record from it, so a longer run is stored as several."""
_RECORD_BYTES = ROW_BYTES // RUN_EVENTS

_shared = attrgetter("sender", "stored_at", "headers", "due_at", "origin", "removed")
split_payloads = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def parts(
    run: StoredRun, selections: Iterable[Sequence[int]], payloads: list[msgspec.Raw] | None = None
) -> Iterator[StoredRun]:
    """For each rising sequence of positions that is not empty, a run of just those records."""
    numbers, topics = run.numbers(), run.topics
    for positions in selections:
        if len(positions) == run.count:
            yield run
        elif positions:
            payloads = payloads or split_payloads(run.payloads)
            first = numbers[positions[0]]
            consecutive = numbers[positions[-1]] - first + 1 == len(positions)
            yield replace(
                run,
                seqs=first if consecutive else [numbers[at] for at in positions],
                count=len(positions),
                topics=topics if isinstance(topics, str) else shortest(_at(topics, positions)),
                payloads=join_payloads(_at(payloads, positions)),
            )


def between(run: StoredRun, after_seq: int, last_seq: int) -> Iterator[StoredRun]:
    numbers = run.numbers()
    return parts(run, [range(bisect_right(numbers, after_seq), bisect_right(numbers, last_seq))])


def where(run: StoredRun, wanted: Callable[[str], object]) -> Iterator[StoredRun]:
    """The records whose topic is wanted."""
    if isinstance(run.topics, str):
        return iter([run] if wanted(run.topics) else [])
    chosen = set(filter(wanted, set(run.topics)))
    return parts(run, [[at for at, topic in enumerate(run.topics) if topic in chosen]])


def stretches(run: StoredRun) -> Iterator[StoredRun]:
    """As runs whose numbers are consecutive."""
    groups = groupby(enumerate(run.numbers()), lambda each: each[1] - each[0])
    return parts(run, [[at for at, _ in stretch] for _, stretch in groups])


def rows(run: StoredRun, payloads: list[msgspec.Raw] | None = None) -> list[StoredRun]:
    """The run as it is stored. `payloads` spares splitting it again."""
    if run.count == 1 or (len(run.payloads) <= ROW_BYTES and run.count <= RUN_EVENTS):
        return [run]
    payloads = payloads or split_payloads(run.payloads)
    ends = [0, *accumulate(map(len, payloads))]
    content, found, start = memoryview(run.payloads)[-ends[-1] :], [], 0
    while start < run.count:
        fitting = bisect_right(ends, ends[start] + ROW_BYTES) - 1
        stop = min(max(fitting, start + 1), start + RUN_EVENTS)
        topics = run.topics if isinstance(run.topics, str) else shortest(run.topics[start:stop])
        part = array_head(stop - start) + content[ends[start] : ends[stop]]
        seq = run.numbers()[start]
        found.append(replace(run, seqs=seq, count=stop - start, topics=topics, payloads=part))
        start = stop
    return found


def joined(runs: list[StoredRun]) -> list[StoredRun]:
    """Neighbours that differ only in their records share a row, as far as they fit."""
    if len(runs) == 1:
        return runs
    shares: list[list[StoredRun]] = []
    like, size = None, 0
    for run in runs:
        size += len(run.payloads) + _RECORD_BYTES * run.count
        assert isinstance(run.seqs, int)
        if size > ROW_BYTES or like != (run.seqs, _shared(run)):
            shares.append([])
            size = len(run.payloads) + _RECORD_BYTES * run.count
        shares[-1].append(run)
        like = (run.seqs + run.count, _shared(run))
    return [share[0] if len(share) == 1 else _join(share) for share in shares]


def _join(runs: list[StoredRun]) -> StoredRun:
    topics: list[str] = []
    payloads: list[msgspec.Raw] = []
    for run in runs:
        topics += [run.topics] * run.count if isinstance(run.topics, str) else run.topics
        payloads += split_payloads(run.payloads)
    return replace(
        runs[0], count=len(topics), topics=shortest(topics), payloads=join_payloads(payloads)
    )


def _at(items: list[T], positions: Sequence[int]) -> list[T]:
    if isinstance(positions, range):
        return items[positions.start : positions.stop]
    return [items[at] for at in positions]
