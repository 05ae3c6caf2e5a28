"""The consumer groups of streams: taking jobs, verdicts on them, and dead letters."""

from typing import Literal

import msgspec

from station_protocol.arguments import check_chars, check_id, check_seconds, check_whole
from station_protocol.errors import Conflict, TooMany
from station_protocol.limits import Limits
from station_protocol.operations.base import R
from station_protocol.operations.streams import (
    LONGEST_SECONDS,
    TOKEN_CHARS,
    OnStream,
    StoredRun,
    check_above_zero,
    check_count,
    check_name,
    check_writer,
)
from station_protocol.topics import check_pattern

GROUPS = 256
CALL_VERDICTS = 256
TAKE_JOBS = 4096
REASON_CHARS = 1000


class OnGroup(OnStream[R], frozen=True):
    group: str

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_name(self.group, "group")


class Taken(msgspec.Struct, frozen=True, kw_only=True):
    """`missed` counts what retention took from the group since one of its members was last told."""

    runs: list[StoredRun]
    lease: str
    group_id: str
    missed: int


class Take(OnGroup[Taken], frozen=True):
    """Hold up to `limit` of a group's jobs for `ack_wait` seconds. The first call makes the group.

    If there are none, it waits for up to `wait` seconds. `lease` is 32 fresh hex digits that name
    this hold; a repeat gets the same jobs. With `group_id`, it refuses a group that was deleted.
    A worker that has other jobs to do first says `ahead`, and gets only new records.
    """

    op = "stream.take"
    route = "POST /streams/{stream}/groups/{group}/take"
    command = "streams consume"
    wait_field = "wait"
    limit: int = 1
    ack_wait: float = 30
    max_deliveries: int = 5
    pattern: str | None = None
    lease: str | None = None
    group_id: str | None = None
    ahead: bool = False
    wait: float = 0

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_whole(self.limit, "limit", 1, TAKE_JOBS)
        check_above_zero(self.ack_wait or 0, "ack_wait")
        check_whole(self.max_deliveries or 0, "max_deliveries", 1)
        if self.pattern is not None:
            check_pattern(self.pattern)
        check_id(self.lease, "lease")
        check_chars(self.group_id or "", "group_id", TOKEN_CHARS, blank=True)
        check_seconds(self.wait, "wait", limits.wait_seconds)


Action = Literal["ack", "retry", "reject", "extend", "release"]


class Verdict(msgspec.Struct, omit_defaults=True):
    """What a worker says of some jobs that it holds.

    `seconds` is the delay of a `retry`, or how long from now an `extend` holds them. `release`
    hands back jobs that were never started, so that this delivery does not count; with no `seqs`,
    all of the lease's.
    """

    lease: str
    action: Action
    seqs: list[int]
    seconds: float = 0
    reason: str = ""

    def check(self) -> None:
        check_id(self.lease, "lease")
        if len(self.seqs) > TAKE_JOBS:
            raise TooMany(f"a lease holds at most {TAKE_JOBS} jobs")
        if self.action == "extend":
            check_above_zero(self.seconds, "seconds")
        else:
            check_seconds(self.seconds, "delay", LONGEST_SECONDS)
        check_chars(self.reason, "reason", REASON_CHARS, blank=True)


class Settle(OnGroup[list[int]], frozen=True):
    """Apply verdicts, and name the jobs for which they came too late, as the lease had lost them.

    `writer` and `number` are as in an append, with one call in flight for each group.
    """

    op = "stream.settle"
    load = "none"
    route = "POST /streams/{stream}/groups/{group}/settle"
    command = "streams consume"
    verdicts: list[Verdict]
    writer: str | None = None
    number: int = 0

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_writer(self.writer, self.number)
        check_count(self.verdicts, CALL_VERDICTS, "verdicts")
        for verdict in self.verdicts:
            verdict.check()


def too_late(seqs: list[int], count: int) -> Conflict:
    """`seqs` are the first of `count` jobs that a `Settle` named in its answer."""
    listed = ", ".join(map(str, seqs)) + ", …" * (count > len(seqs))
    return Conflict(
        f"this worker had lost {count} of its jobs (seq {listed}) before it answered for them, so "
        "another may do them again; give a longer ack_wait, or extend the job while it runs",
        reason="late",
        seqs=seqs,
        count=count,
    )


class ListDeadLetters(OnGroup[list[StoredRun]], frozen=True):
    """The next of a group's dead letters after `after_seq`. An empty list is the end."""

    op = "stream.dead_letters"
    route = "GET /streams/{stream}/groups/{group}/dead-letters"
    command = "streams dead-letters"
    after_seq: int = 0

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_whole(self.after_seq, "after_seq")


class OnDeadLetters(OnGroup[int], frozen=True):
    repeatable = False
    seqs: tuple[int, ...] | None = None

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_count(self.seqs or (), TAKE_JOBS, "seqs")
        for seq in self.seqs or ():
            check_whole(seq or 0, "seq", 1)


class Redrive(OnDeadLetters, frozen=True):
    """Make these dead letters, or all, into jobs with no deliveries yet, and say how many."""

    op = "stream.redrive"
    route = "POST /streams/{stream}/groups/{group}/dead-letters/redrive"
    command = "streams redrive"


class DiscardDeadLetters(OnDeadLetters, frozen=True):
    """Take these dead letters, or all, off the list, and say how many. Their records stay."""

    op = "stream.discard_dead_letters"
    route = "POST /streams/{stream}/groups/{group}/dead-letters/discard"
    command = "streams discard"


class DeleteGroup(OnGroup[None], frozen=True):
    """Forget a group's progress and its dead letters. Its workers are stopped."""

    op = "stream.delete_group"
    route = "DELETE /streams/{stream}/groups/{group}"
    command = "streams delete"
    repeatable = False
