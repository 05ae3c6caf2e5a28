"""The consumer groups of streams: taking jobs, verdicts on them, and dead letters."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from station_protocol.arguments import check_chars, check_id, check_seconds, check_whole
from station_protocol.errors import Conflict, InvalidRequest, TooLarge, TooMany
from station_protocol.limits import Limits
from station_protocol.operations.base import Cost, R, operation, whole
from station_protocol.operations.streams import (
    LONGEST_SECONDS,
    TOKEN_CHARS,
    Id,
    OnStream,
    Pattern,
    Period,
    Positive,
    StoredRun,
    Token,
    check_above_zero,
    check_count,
    check_name,
)

GROUPS = 256
CALL_VERDICTS = 256
TAKE_JOBS = 4096
REASON_CHARS = 8000
ACK_WAIT = 30
"""Seconds for which a job is held by one that names no `worker` and no `ack_wait`."""
MAX_DELIVERIES = 5
KEY_HEADER = "station-key"
"""In a queue, the jobs that have the same value in it run one at a time."""

_WORKER = re.compile(r"[0-9a-f]{16}")


class OnGroup(OnStream[R], frozen=True):
    group: Annotated[str, check_name]


def _check_worker(worker: str, label: str) -> None:
    if not _WORKER.fullmatch(worker):
        raise InvalidRequest("worker must be 16 hex digits")
    check_chars(label, "label", TOKEN_CHARS, blank=True)


class Taken(msgspec.Struct, frozen=True, kw_only=True):
    """`missed` counts what retention took from the group since one of its members was last told.

    With `confirm`, the job may start only once a `stream.begin` has been answered.
    """

    runs: list[StoredRun]
    lease: str
    group_id: str
    missed: int
    confirm: bool = False


@operation("stream.take", "POST /streams/{stream}/groups/{group}/take", "streams consume")
class Take(OnGroup[Taken], frozen=True):
    """Hold up to `limit` of a group's jobs. The first call makes the group.

    If there are none, it waits for up to `wait` seconds. `lease` is 32 fresh hex digits that name
    this hold; a repeat gets the same jobs. They are held for `ack_wait` seconds, by default 30.
    With `group_id`, it refuses a group that was deleted. `max_deliveries` sets the group's.

    A `worker` holds them for as long as it calls `stream.keep_alive`. Its leases begin with its 16
    digits, and rise. One that has other jobs to do first says `ahead`, and gets only new records.
    Under a queue's `rate` it gets no more than `free`, which it can start at once.
    """

    wait_field = "wait"
    limit: Annotated[int, whole(1, TAKE_JOBS)] = 1
    ack_wait: Period | None = None
    max_deliveries: Positive | None = None
    pattern: Pattern | None = None
    lease: Id | None = None
    group_id: Token | None = None
    ahead: bool = False
    wait: float = 0
    worker: str | None = None
    label: str = ""
    free: Positive = TAKE_JOBS

    def check(self, limits: Limits) -> None:
        super().check(limits)
        if self.worker is not None:
            _check_worker(self.worker, self.label)
            if not (self.lease or "").startswith(self.worker):
                raise InvalidRequest("a worker's lease must begin with its own 16 digits")


@operation("stream.begin", load="send")
class Begin(OnGroup[bool], frozen=True):
    """Say that a lease's jobs up to `seq` have begun, and so lose a delivery if their worker dies.

    With `confirm` it is stored before the answer, which is false if the lease has lost them.
    """

    lease: Id
    seq: int
    confirm: bool = False


class WorkerNews(msgspec.Struct, frozen=True):
    lost: list[str]
    cancelled: list[int]


@operation("stream.keep_alive")
class KeepAlive(OnGroup[WorkerNews], frozen=True):
    """Keep a worker's jobs, and hear which leases it has lost, and which jobs were cancelled.

    It waits for up to `wait` seconds for a cancelled job that is not among `stopping`. Any lease up
    to `last_lease` that is not among `leases` never reached the worker, and its jobs go back.
    With `standby`, another process speaks for the worker, and the end of a session ends no lease.
    """

    wait_field = "wait"
    worker: str
    label: str = ""
    leases: tuple[str, ...] = ()
    last_lease: str = ""
    stopping: tuple[int, ...] = ()
    wait: float = 0
    standby: bool = False

    def check(self, limits: Limits) -> None:
        super().check(limits)
        _check_worker(self.worker, self.label)
        check_count(self.leases, TAKE_JOBS, "leases")
        check_count(self.stopping, TAKE_JOBS, "jobs")


Action = Literal["ack", "retry", "reject", "extend", "release", "report"]


class Verdict(msgspec.Struct, omit_defaults=True):
    """What a worker says of some jobs that it holds.

    `seconds` is the delay of a `retry`, by default longer with each delivery, or how long from now
    an `extend` holds them. `release` hands jobs back so that this delivery does not count; with no
    `seqs`, all of the lease's. In a queue, `values` has each job's result or, in a `report`, its
    progress, in msgpack. `begun` is as the `seq` of a `stream.begin`. With `more`, `seqs` has one
    job, and the verdict is also on that many which follow it.
    """

    lease: str
    action: Action
    seqs: list[int]
    seconds: float | None = None
    reason: str = ""
    values: list[bytes] | None = None
    begun: int = 0
    more: int = 0

    def jobs(self) -> Sequence[int]:
        """Each once, and in order."""
        if self.more:
            return range(self.seqs[0], self.seqs[0] + 1 + self.more)
        return sorted(set(self.seqs))

    def shortest(self) -> "Verdict":
        """The same, if no job is named twice."""
        first, more = min(self.seqs, default=0), len(self.seqs) - 1
        if more <= 0 or self.values or max(self.seqs) != first + more:
            return self
        return msgspec.structs.replace(self, seqs=[first], more=more)

    def check(self) -> None:
        check_id(self.lease, "lease")
        check_whole(self.more, "more")
        if self.more and (len(self.seqs) != 1 or self.values):
            raise InvalidRequest("a verdict with `more` names one job, and has no values")
        if len(self.seqs) + self.more > TAKE_JOBS:
            raise TooMany(f"a lease holds at most {TAKE_JOBS} jobs")
        if self.action == "extend":
            check_above_zero(self.seconds or 0, "seconds")
        else:
            check_seconds(self.seconds, "delay", LONGEST_SECONDS)
        if (self.values or self.action == "report") and len(self.values or ()) != len(self.seqs):
            raise InvalidRequest("a verdict needs one value for each of its jobs")
        check_whole(self.begun, "begun")
        check_chars(self.reason, "reason", REASON_CHARS, blank=True)


@operation(
    "stream.settle", "POST /streams/{stream}/groups/{group}/settle", "streams consume", load="none"
)
class Settle(OnGroup[list[int]], frozen=True):
    """Apply verdicts, and name the jobs for which they came too late, as the lease had lost them.

    `writer` and `number` are as in an append, with one call in flight for each group.
    """

    verdicts: list[Verdict]
    writer: Id | None = None
    number: int = 0

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_count(self.verdicts, CALL_VERDICTS, "verdicts")
        for verdict in self.verdicts:
            verdict.check()
            if max(map(len, verdict.values or ()), default=0) > limits.payload_bytes + 5:
                raise TooLarge(f"a result is past the limit of {limits.payload_bytes} bytes")

    def cost(self) -> Cost | None:
        """Results and progress, but for the single byte of a nil."""
        size = sum(len(each) - 1 for verdict in self.verdicts for each in verdict.values or ())
        repeat = self.writer and (self.stream, self.group, self.writer, self.number)
        return Cost(repeat, "events", 0, size) if size > 0 else None

    def without_values(self, refusal: TooLarge) -> "Settle":
        """A refused ack would have its job done again, so the job fails for its result instead."""

        def without(verdict: Verdict) -> Verdict:
            if max(map(len, verdict.values or ()), default=0) <= 1:
                return verdict
            if verdict.action == "report":
                return replace(verdict, seqs=[], values=[])
            reason = f"TooLarge: its result was not kept, as {refusal.message}"
            return replace(verdict, action="reject", values=None, reason=reason)

        return replace(self, verdicts=[without(each) for each in self.verdicts])


def too_late(seqs: list[int], count: int) -> Conflict:
    """`seqs` are the first of `count` jobs that a `Settle` named in its answer."""
    listed = ", ".join(map(str, seqs)) + ", …" * (count > len(seqs))
    return Conflict(
        f"this worker had lost {count} of its jobs (seq {listed}) before it answered for them, so "
        "another may do them again; it was cut off, or needs a longer ack_wait",
        reason="late",
        seqs=seqs,
        count=count,
    )


@operation(
    "stream.dead_letters",
    "GET /streams/{stream}/groups/{group}/dead-letters",
    "streams dead-letters",
)
class ListDeadLetters(OnGroup[list[StoredRun]], frozen=True):
    """The next of a group's dead letters after `after_seq`. An empty list is the end."""

    after_seq: int = 0


class OnDeadLetters(OnGroup[int], frozen=True):
    repeatable = False
    seqs: tuple[int, ...] | None = None

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_count(self.seqs or (), TAKE_JOBS, "seqs")
        for seq in self.seqs or ():
            check_whole(seq or 0, "seq", 1)


@operation(
    "stream.redrive",
    "POST /streams/{stream}/groups/{group}/dead-letters/redrive",
    "streams redrive",
)
class Redrive(OnDeadLetters, frozen=True):
    """Make these dead letters, or all, into jobs with no deliveries yet, and say how many."""


@operation(
    "stream.discard_dead_letters",
    "POST /streams/{stream}/groups/{group}/dead-letters/discard",
    "streams discard",
)
class DiscardDeadLetters(OnDeadLetters, frozen=True):
    """Take these dead letters, or all, off the list, and say how many. Their records stay."""


@operation(
    "stream.delete_group",
    "DELETE /streams/{stream}/groups/{group}",
    "streams delete",
    repeatable=False,
)
class DeleteGroup(OnGroup[None], frozen=True):
    """Forget a group's progress and its dead letters. Its workers are stopped."""
