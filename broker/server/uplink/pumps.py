"""Moves one stream's records across the uplink, for as long as one link lasts.

Each step is committed with its cursor where the records arrive, so a pump may be cancelled at any
moment. The next one asks where to go on.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count
from typing import Any

from msgspec.structs import replace

from broker.server.core.caller import KEEPER
from broker.server.store.base import Store
from broker.server.streams import slices
from broker.server.streams.log import matches
from broker.server.streams.service import Streams
from broker.server.streams.sql.catalog import Stream
from broker.server.uplink import copying
from broker.server.uplink.copying import Position
from broker.server.uplink.interest import common
from broker.server.uplink.leaf import Above
from station_protocol.errors import Conflict, StationError, TooLarge, TooMany
from station_protocol.limits import MIB, Limits
from station_protocol.operations.base import Operation
from station_protocol.operations.streams import (
    CALL_RECORDS,
    DescribeStream,
    ReadRecords,
    RecordPage,
    StoredRun,
)
from station_protocol.operations.uplinks import Cursor, FindHolders, Forward, Holder

log = logging.getLogger("broker.uplink")

RETRY_SECONDS = 2.0
_POLL_SECONDS = 20.0
_STEP_SECONDS = 2.0
"""What a step should take. Less wastes round trips, and more is sent again after a lost link."""
_STEP_BYTES = 2 * MIB
_RUN_BYTES, _PREFIX_BYTES = 64, 5


@dataclass(eq=False)
class Backlog:
    """A stream that is forwarded, or a mirror, as this station knows it now."""

    stream: Stream
    position: Position
    saved: Position
    errors: dict[str, str] = field(default_factory=dict)
    """What stops it, by the stream above."""
    note: str | None = None
    """What it has had to leave out or to give up."""
    met: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once a mirror has tried to get the settings of the stream above."""


@dataclass
class Pump(ABC):
    backlog: Backlog
    above: Above
    store: Store
    streams: Streams
    limits: Limits
    call: Callable[[Operation[Any]], Awaitable[Any]]
    """Of this station."""
    moved: Callable[[], None]

    async def run(self) -> None:
        await self.retrying("", self.move)

    @abstractmethod
    async def move(self) -> None: ...

    async def write(self, size: int, rule: Any, *args: Any) -> Any:
        stream = self.backlog.stream
        return await self.streams.write(KEEPER, stream.name, size, rule, stream, *args)

    def reach(self, position: Position, holder: str | None = "") -> None:
        """Whatever stopped the pump to that `holder` is over."""
        self.backlog.position = position
        if holder is not None:
            self.backlog.errors.pop(holder, None)
        self.moved()

    def leave_out_large(self, run: StoredRun, limit: int) -> Iterator[StoredRun]:
        if len(run.payloads) <= limit + _PREFIX_BYTES:
            return iter([run])
        sizes = [len(each) - _PREFIX_BYTES for each in slices.split_payloads(run.payloads)]
        if (largest := max(sizes)) > limit:
            self.backlog.note = (
                f"the record {run.numbers()[sizes.index(largest)]} has {largest} bytes, and only "
                f"{limit} can cross, so it was left out; raise --max-payload at both stations"
            )
        return slices.parts(run, [[at for at, size in enumerate(sizes) if size <= limit]])

    async def retrying(self, holder: str, attempt: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                return await attempt()
            except StationError as error:
                self.backlog.errors[holder] = error.message
                self.backlog.met.set()
                self.moved()
            except Exception:
                log.exception("a stream's pump failed, and starts again")
            await asyncio.sleep(RETRY_SECONDS)


class Forwarder(Pump):
    """Each stream above has a cursor and a task of its own, so that none holds up another."""

    async def move(self) -> None:
        self._stream = self.backlog.stream
        self._source = f"{self._stream.id:x}"
        self._patterns = (*self._stream.patterns, *self._stream.former_patterns)
        holders = await self._find()
        self._held = tuple(pattern for holder in holders for pattern in holder.patterns)
        self._terms = await self.store.read(partial(copying.recent_terms, stream=self._stream))
        self.backlog.errors.clear()
        if not holders:
            self.backlog.errors[""] = f"{self._why_unheld(self._patterns[0])}; its records wait"
            self.moved()
        position = self.backlog.position
        self._cursors = {holder.stream: (position.seq, position.missed) for holder in holders}
        """For each holder: the seq through which it has all, and how many it has missed."""
        async with asyncio.TaskGroup() as tasks:
            for holder in holders:
                attempt = partial(self._send_all, holder.stream, [holder])
                tasks.create_task(self.retrying(holder.stream, attempt))

    async def _find(self) -> list[Holder]:
        return await self.above.call(FindHolders(self._source, self._patterns))

    async def _send_all(self, name: str, known: list[Holder]) -> None:
        found = [known.pop()] if known else await self._find()
        holder = next((each for each in found if each.stream == name), None)
        if holder is None:  # The streams above have changed, and a new pump is on its way.
            return
        cursor, terms = await self._resume(holder), self._terms
        clock, limit, ahead = asyncio.get_running_loop().time, 256, None
        try:
            while True:
                after = min(cursor.seqs[pattern] for pattern in holder.patterns)
                self._cursors[name] = (after, cursor.missed + cursor.unheld)
                seqs, missed = zip(*self._cursors.values(), strict=True)
                sound = not terms or after >= self.backlog.stream.last_seq
                self.reach(Position(min(seqs), max(missed)), name if sound else None)
                pages, ahead = await (ahead or self._read(after, limit)), None
                if pages[-1].next_after_seq == after:
                    continue
                if pages[-1].next_after_seq < pages[-1].last_seq:
                    ahead = asyncio.create_task(self._read(pages[-1].next_after_seq, limit))
                runs, moved = self._choose(holder, cursor, pages)
                op = Forward(name, self._source, replace(moved, terms=terms), runs)
                began, sent = clock(), sum(run.count for run in runs)
                try:
                    await self.above.call(op, bulk=sent > 1 or op.cost().stored_bytes > 1000)
                except (TooMany, TooLarge):
                    if sent <= 1:
                        raise
                    _drop(ahead)
                    limit, ahead = sent // 2, None  # The key has a bound on its rate.
                    continue
                cursor, terms = moved, []
                if (took := clock() - began) > 2 * _STEP_SECONDS:
                    limit = max(1, sent // 2)
                elif took < _STEP_SECONDS / 2:
                    limit = min(max(limit, 8 * sent), CALL_RECORDS)
        finally:
            _drop(ahead)

    async def _resume(self, holder: Holder) -> Cursor:
        """A key of a new name goes on where the old one was, as does a copy of a whole station."""
        best = Cursor(dict.fromkeys(holder.patterns, 0))
        for cursor in [holder.cursor] if holder.cursor.number else holder.others:
            furthest = max(cursor.seqs.values(), default=0)
            shared = await self._shared_through(cursor)
            if shared < furthest and cursor is holder.cursor:
                self.backlog.note = (
                    f"this station went back in time, to seq {shared}; the {furthest - shared} "
                    f"records that followed are only in the stream {holder.stream!r} above"
                )
            seqs = {pattern: min(seq, shared) for pattern, seq in cursor.seqs.items()}
            if min(furthest, shared) >= max(best.seqs.values()):
                best = replace(cursor, seqs=dict.fromkeys(holder.patterns, 0) | seqs)
        if all(matches(self._held, pattern) for pattern in self._patterns):
            best = replace(best, unheld=0)  # Each has a stream now, which gets it or misses it.
        return replace(best, number=holder.cursor.number)

    async def _shared_through(self, cursor: Cursor) -> int:
        """The seq up to which this stream still has the history that the cursor was made in."""
        ends = dict(self._terms)
        for term, end in cursor.terms:
            if term in ends:
                return min(end, ends[term])
        # A store that lost commits has forgotten its terms. What it lost was its newest.
        later = ReadRecords(self._stream.name, since=cursor.stored_at + 1, limit=1)
        page: RecordPage = await self.call(later)
        return page.runs[0].numbers()[0] - 1 if page.runs else page.next_after_seq

    async def _read(self, after: int, limit: int) -> list[RecordPage]:
        pages: list[RecordPage] = []
        size, wait = 0, _POLL_SECONDS
        while limit and size < _STEP_BYTES:
            op = ReadRecords(self._stream.name, after, limit=limit, wait=wait)
            page: RecordPage = await self.call(op)
            if not page.epoch.endswith(f"-{self._source}"):
                raise Conflict(f"the stream {self._stream.name!r} was made anew")
            pages.append(page)
            after, wait = page.next_after_seq, 0
            if after == page.last_seq or page.missed:
                break
            limit -= min(limit, sum(run.count for run in page.runs))
            size += sum(len(run.payloads) + _RUN_BYTES for run in page.runs)
        return pages

    def _choose(
        self, holder: Holder, cursor: Cursor, pages: list[RecordPage]
    ) -> tuple[list[StoredRun], Cursor]:
        """The records that the holder lacks, and its cursor after them.

        A pattern that is new above starts from 0, so the others have seen some of them already.
        """

        @cache
        def sent_through(topic: str) -> int | None:
            if not matches(holder.patterns, topic):
                return None
            return max(seq for each, seq in cursor.seqs.items() if matches((each,), topic))

        after = min(cursor.seqs[pattern] for pattern in holder.patterns)
        furthest = max(cursor.seqs.values())
        chosen: list[StoredRun] = []
        missed, unheld, stored_at = cursor.missed, cursor.unheld, cursor.stored_at
        limit = self.above.welcome.limits.payload_bytes
        for page in pages:
            missed += max(0, min(page.missed, after + page.missed - furthest))
            after = page.next_after_seq
            for run in page.runs:
                topics = {run.topics} if isinstance(run.topics, str) else set(run.topics)
                wanted, first, stored_at = [run], run.numbers()[0], max(stored_at, run.stored_at)
                if not all((seq := sent_through(t)) is not None and seq < first for t in topics):
                    places = []
                    for at, number, topic in zip(count(), run.numbers(), run.each_topic()):
                        if (seq := sent_through(topic)) is not None:
                            places += [at] * (number > seq)
                        elif number > furthest and not matches(self._held, topic):
                            unheld += 1
                            self.backlog.note = f"{self._why_unheld(topic)}, so it was left out"
                    wanted = list(slices.parts(run, [places]))
                fitting = [p for each in wanted for p in self.leave_out_large(each, limit)]
                missed += sum(each.count for each in wanted) - sum(each.count for each in fitting)
                chosen += fitting
        seqs = cursor.seqs | {each: max(after, cursor.seqs[each]) for each in holder.patterns}
        return chosen, Cursor(seqs, missed, unheld, stored_at, [], cursor.number + 1)

    def _why_unheld(self, topic: str) -> str:
        if common((topic,), self.above.welcome.grants.publish):
            return f"no stream above holds {topic!r}"
        return f"the uplink's key may not publish to {topic!r}"


class Mirror(Pump):
    async def move(self) -> None:
        clock = asyncio.get_running_loop().time
        # A write of the last pump may still be on its way, so this waits in the same line.
        after, position = await self.write(0, copying.mirrored)
        due, ahead, patterns = 0.0, None, tuple[str, ...]()
        try:
            while True:
                behind = after < position.seq or position.epoch is None or not due
                try:
                    page, ahead = await (ahead or self._read(after, position.epoch, behind)), None
                except Conflict:
                    self.backlog.note = (
                        "the stream above was made anew, or restored from a copy, so this mirror "
                        f"of it began again; it had reached seq {after}"
                    )
                    await self.write(0, copying.start_over)
                    return
                through = page.next_after_seq
                if through < page.last_seq:
                    ahead = asyncio.create_task(self._read(through, page.epoch, True))
                topics = {topic for run in page.runs for topic in set(run.each_topic())}
                if clock() >= due or page.missed or not all(matches(patterns, t) for t in topics):
                    patterns, due = await self._resemble(), clock() + _POLL_SECONDS
                runs, lost = self._fitting(page)
                # What was gone before there was a mirror is no loss of its own.
                missed = position.missed + lost + page.missed * bool(position.epoch)
                reached = Position(page.last_seq, missed, page.epoch)
                if through > after or reached != position:
                    size = sum(len(run.payloads) for run in runs)
                    await self.write(size, copying.copy, runs, through, reached)
                after, position = through, reached
                self.reach(position)
                self.backlog.met.set()
        finally:
            _drop(ahead)

    async def _read(self, after: int, epoch: str | None, behind: bool) -> RecordPage:
        """Only a lone record comes with the calls and their answers; a backlog comes in bulk."""
        op = ReadRecords(self.backlog.stream.name, after, epoch=epoch, exact=True)
        wait = min(_POLL_SECONDS, self.above.welcome.limits.wait_seconds)
        return await self.above.call(op if behind else replace(op, limit=1, wait=wait), bulk=behind)

    async def _resemble(self) -> tuple[str, ...]:
        above = await self.above.call(DescribeStream(self.backlog.stream.name))
        while await self.write(0, copying.resemble, above):
            pass
        return tuple(above.patterns)

    def _fitting(self, page: RecordPage) -> tuple[list[StoredRun], int]:
        limit = self.limits.payload_bytes
        runs = [part for run in page.runs for part in self.leave_out_large(run, limit)]
        for run in runs:
            run.origin = copying.origin_of(run, self.above.name)
        return runs, sum(run.count for run in page.runs) - sum(run.count for run in runs)


def _drop(task: asyncio.Task[Any] | None) -> None:
    if task is not None and not task.cancel() and not task.cancelled():
        task.exception()
