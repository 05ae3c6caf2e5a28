"""One consumer group's jobs within one transaction: what taking and settling share."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Self

from broker.server.streams import rights
from broker.server.streams.context import FREED, Context
from broker.server.streams.log import current
from broker.server.streams.sql import dead_letters, groups, jobs, runs
from broker.server.streams.sql.catalog import Stream
from broker.server.streams.sql.groups import Group
from broker.server.streams.sql.jobs import Jobs
from station_protocol.errors import NotFound
from station_protocol.operations.groups import OnGroup


class Queue:
    def __init__(self, context: Context, stream: Stream, group: Group) -> None:
        self.tx, self.now = context.tx, context.now
        self.stream, self.group = stream, group

    @classmethod
    def existing(cls, context: Context, op: OnGroup[Any]) -> Self:
        stream = current(context.tx, op.stream)
        rights.check_see(context.caller, stream)
        group = groups.find(context.tx, stream.id, op.group)
        if group is None:
            raise NotFound(f"the stream {op.stream!r} has no group {op.group!r}")
        return cls(context, stream, group)

    def put(self, seqs: Sequence[int], like: Jobs) -> None:
        """Keep these rising numbers as jobs, with the other fields of `like`."""
        for first, last in ranges(seqs):
            jobs.add(self.tx, self.group.id, Jobs(first, last, *like[2:]))

    def remove(self, old: Jobs) -> None:
        jobs.remove(self.tx, self.group.id, old)

    def give_up(self, seqs: Sequence[int], deliveries: int, reason: str) -> None:
        """Make dead letters of those whose records are still there."""
        tx, stream = self.tx, self.stream
        kept = [seq for seq in seqs if seq >= stream.first_seq]
        self.miss(len(seqs) - len(kept))
        if stream.keep_last:
            kept = [seq for seq in kept if runs.holding(tx, stream.id, seq)]
        dead_letters.add(tx, self.group.id, kept, deliveries, reason)

    def give_up_lapsed(self) -> None:
        """Give up on the jobs whose last delivery has run out unanswered."""
        for lapsed in jobs.lapsed(self.tx, self.group.id, self.now, self.group.max_deliveries):
            self.remove(lapsed)
            self.give_up(lapsed.seqs, lapsed.deliveries, lapsed.reason)

    def miss(self, count: int) -> None:
        if count:
            self.group.missed += count
            groups.save(self.tx, self.group)

    def wake_members(self) -> None:
        self.tx.announce(FREED, f"{self.stream.name} {self.group.name}")


def ranges(seqs: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The first and last number of each stretch of rising numbers that has no gap."""
    if seqs and seqs[-1] - seqs[0] + 1 == len(seqs):
        yield seqs[0], seqs[-1]
        return
    for _, stretch in groupby(enumerate(seqs), lambda each: each[1] - each[0]):
        numbers = [seq for _, seq in stretch]
        yield numbers[0], numbers[-1]
