"""Streams: durable logs of topics. Times are unix milliseconds, and durations are seconds."""

import re
from collections.abc import Sized
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import UNSET, UnsetType

from station_protocol.arguments import (
    check_chars,
    check_id,
    check_seconds,
    check_whole,
    require_str,
)
from station_protocol.errors import InvalidRequest, StationError, TooMany, from_wire
from station_protocol.limits import MIB, Limits
from station_protocol.operations.base import Cost, Operation, R, Right, by, operation, whole
from station_protocol.participants import Origin
from station_protocol.runs import declared_count
from station_protocol.topics import check_pattern, check_topic, is_room
from station_protocol.uplinks import StreamUplink

STREAMS = 1024
PATTERNS = 64
CALL_BYTES = MIB
"""About the most that one call carries either way, unless a single record is larger."""
CALL_RECORDS = 65_536
CALL_BATCHES = 4096
LONGEST_SECONDS = 100 * 366 * 86_400
TOKEN_CHARS = 100

_NAME = re.compile(r"[\w-][\w.-]{0,63}", re.ASCII)


def check_name(name: str, what: str) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        require_str(name, f"a {what}'s name")
        raise InvalidRequest(
            f"{name!r:.80} cannot name a {what}; use up to 64 ASCII letters, digits, -, _ and dots"
        )


def check_above_zero(seconds: float | None, what: str) -> None:
    check_seconds(seconds, what, LONGEST_SECONDS)
    if seconds == 0:
        raise InvalidRequest(f"{what} must be above 0 seconds")


def check_count(items: Sized, most: int, what: str) -> None:
    if len(items) > most:
        raise TooMany(f"the limit is {most} {what} in one call")


class WorkerInfo(msgspec.Struct, frozen=True):
    """`label` is what it says of itself: its host and process. `since` is when it joined."""

    name: str
    label: str
    since: int
    held: int


Pattern = Annotated[str, by(check_pattern)]
Topic = Annotated[str, by(check_topic)]
Id = Annotated[str, check_id]
Token = Annotated[str, lambda text, what: check_chars(text, what, TOKEN_CHARS, blank=True)]
Period = Annotated[float, check_above_zero]
Positive = Annotated[int, whole(1)]


class GroupInfo(msgspec.Struct, frozen=True, kw_only=True):
    """`lag` counts the jobs that are not done yet, and `held` those of them that workers have.

    `oldest_held` is for how many seconds the longest has been held. `missed` counts what retention
    removed before it was done. `moved_at` is when a job was last finished, or the group was made.
    """

    name: str
    pattern: str | None
    max_deliveries: int
    lag: int
    held: int
    dead_letters: int
    missed: int
    oldest_held: float = 0
    moved_at: int = 0
    workers: list[WorkerInfo] = []


class StreamInfo(msgspec.Struct, frozen=True, kw_only=True):
    """`epoch` names this history of the stream. Records before `first_seq` are gone.

    With `partial`, your key has a right to only some of its topics, so `records` and `bytes` are 0.
    """

    name: str
    patterns: list[str]
    max_age: float | None
    max_bytes: int | None
    keep_last: bool
    maker: str
    created_at: int
    epoch: str
    first_seq: int
    last_seq: int
    records: int
    bytes: int
    groups: list[GroupInfo]
    uplink: StreamUplink | None = None
    queue: bool = False
    partial: bool = False


class StoredRun(msgspec.Struct, omit_defaults=True, gc=False):
    """Records of one sender. `payloads` is a msgpack array, as in a published run.

    `seqs` is the first of consecutive numbers, or else one for each record. `topics` likewise is
    one for all, or one for each. Groups get the records only from `due_at` on. A run that is
    `removed` has nil for a payload, and says that its topic's records were removed.
    """

    seqs: int | list[int]
    count: int
    topics: str | list[str]
    payloads: bytes
    sender: str
    stored_at: int
    headers: dict[str, str] | None = None
    due_at: int = 0
    deliveries: int = 0
    reason: str = ""
    origin: Origin | None = None
    removed: bool = False

    def numbers(self) -> range | list[int]:
        seqs = self.seqs
        return range(seqs, seqs + self.count) if isinstance(seqs, int) else seqs

    def each_topic(self) -> list[str]:
        return [self.topics] * self.count if isinstance(self.topics, str) else self.topics


class StreamsOperation(Operation[R], frozen=True):
    """Any call that the streams service answers."""

    right: ClassVar[Right] = "topics"


class OnStream(StreamsOperation[R], frozen=True):
    stream: Annotated[str, check_name]


@operation("streams.list", "GET /streams", "streams list")
class ListStreams(StreamsOperation[list[StreamInfo]], frozen=True):
    """The streams on whose topics your key has any right, in order of name."""


@operation("stream.open", "PUT /streams/{stream}", "streams open")
class OpenStream(OnStream[StreamInfo], frozen=True):
    """Make a stream, unless it exists. With no `patterns`, a new one holds `NAME.>`.

    It never changes a stream: what is left out stays, and what is given and differs is a conflict.
    """

    patterns: tuple[str, ...] = ()
    max_age: float | None = None
    max_bytes: int | None = None
    keep_last: bool | None = None
    forward: bool = False
    mirror: bool = False

    @property
    def uplink(self) -> Literal["forward", "mirror"] | None:
        return "forward" if self.forward else "mirror" if self.mirror else None

    def check(self, limits: Limits) -> None:
        super().check(limits)
        if self.mirror and (self.forward or self.patterns or self.keep_last):
            raise InvalidRequest("a mirror is like the stream above; give it at most its limits")
        _check_settings(self.patterns or (f"{self.stream}.>",), self.max_age, self.max_bytes)


@operation("stream.update", "PATCH /streams/{stream}", "streams update")
class UpdateStream(OnStream[StreamInfo], frozen=True):
    """Change the settings that are given. Null lifts a limit, and a lower one removes records."""

    patterns: tuple[str, ...] = ()
    max_age: float | UnsetType | None = UNSET
    max_bytes: int | UnsetType | None = UNSET
    forward: bool | None = None

    def check(self, limits: Limits) -> None:
        super().check(limits)
        _check_settings(self.patterns, unless_unset(self.max_age), unless_unset(self.max_bytes))


def unless_unset(given: R | UnsetType, otherwise: R | None = None) -> R | None:
    return otherwise if given is UNSET else given


def _check_settings(patterns: tuple[str, ...], max_age: float | None, size: int | None) -> None:
    if len(patterns) > PATTERNS:
        raise TooMany(f"a stream may have {PATTERNS} patterns, not {len(patterns)}")
    for pattern in patterns:
        check_pattern(pattern)
        if is_room(pattern):
            raise InvalidRequest(f"{pattern!r} belongs to rooms, which keep their own log")
    check_above_zero(max_age, "max_age")
    check_whole(size, "max_bytes", 1)


@operation("stream.describe", "GET /streams/{stream}", "streams info")
class DescribeStream(OnStream[StreamInfo], frozen=True):
    """A stream's settings and size, and how far each of its groups has come."""


@operation("stream.purge", "DELETE /streams/{stream}/records", "streams purge", repeatable=False)
class Purge(OnStream[int], frozen=True):
    """Remove the records before `before_seq`, or all, and say how many. Numbering goes on."""

    before_seq: int | None = None


@operation(
    "stream.remove", "DELETE /streams/{stream}/topics/{topic}", "streams remove", repeatable=False
)
class RemoveTopic(OnStream[int], frozen=True):
    """Remove a topic's records, and say how many. With `keep_last`, readers are told."""

    topic: Topic


@operation("stream.delete", "DELETE /streams/{stream}", "streams delete", repeatable=False)
class DeleteStream(OnStream[None], frozen=True):
    """Remove a stream with its records and groups, and free its name and its topics."""


class Batch(msgspec.Struct, omit_defaults=True, gc=False):
    """Records that are stored together or not at all. With a condition, they have one topic."""

    topics: str | list[str]
    payloads: bytes
    headers: dict[str, str] | None = None
    idempotency_key: str | None = None
    delay: float | None = None
    expect_seq: int | None = None

    def check(self, limits: Limits) -> None:
        conditional = self.idempotency_key is not None or self.expect_seq is not None
        if conditional and not isinstance(self.topics, str):
            raise InvalidRequest("a batch with idempotency_key or expect_seq has one topic")
        if self.idempotency_key is not None:
            check_chars(self.idempotency_key, "idempotency_key", limits.idempotency_key_chars)
        if self.delay is not None or conditional:
            check_seconds(self.delay, "delay", LONGEST_SECONDS)
            check_whole(self.expect_seq, "expect_seq")


class Refusal(msgspec.Struct, frozen=True):
    code: str
    message: str
    details: dict[str, Any]

    def error(self) -> StationError:
        return from_wire(self.code, self.message, self.details)


class Appended(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What became of a batch. With `duplicate`, the numbers are those of the earlier append."""

    seq: int = 0
    count: int = 0
    duplicate: bool = False
    refusal: Refusal | None = None
    stored_at: int = 0
    """Given only by a queue, whose tickets are made of this and a seq."""


@operation("stream.append", "POST /streams/{stream}/records", "streams append", load="none")
class Append(OnStream[list[Appended]], frozen=True):
    """Store batches in order, and answer for each once all are on disk.

    A client picks 32 hex digits as its `writer`, gives each call a higher `number`, and has one
    call in flight for each stream. A repeat of that call stores nothing, and gets the same answer.
    """

    batches: list[Batch]
    writer: Id | None = None
    number: int = 0

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_count(self.batches, CALL_BATCHES, "batches")

    def cost(self) -> Cost:
        payloads = [batch.payloads for batch in self.batches]
        count, size = sum(map(declared_count, payloads)), sum(map(len, payloads))
        # A refused call leaves its number unused, so the number alone does not tell a repeat.
        repeat = self.writer and (self.stream, self.writer, self.number, count, size)
        return Cost(repeat, "events", count, size)


class RecordPage(msgspec.Struct, frozen=True, kw_only=True):
    """`missed` records, just before these, were removed by retention, a purge or a repair."""

    runs: list[StoredRun]
    next_after_seq: int
    last_seq: int
    missed: int
    epoch: str


@operation("stream.read", "GET /streams/{stream}/records", "streams tail")
class ReadRecords(OnStream[RecordPage], frozen=True):
    """The next records after `after_seq` that were stored at `since` or later.

    If there are none, it waits for up to `wait` seconds. With `epoch`, it refuses another history.
    `exact` says that this is the epoch of the very page that gave `after_seq`.
    """

    wait_field = "wait"
    after_seq: int = 0
    since: int | None = None
    pattern: Pattern | None = None
    limit: Annotated[int, whole(1, CALL_RECORDS)] = CALL_RECORDS
    epoch: Token | None = None
    wait: float = 0
    exact: bool = False


class LatestPage(msgspec.Struct, frozen=True):
    """While `next_after_topic` is set, there may be more."""

    runs: list[StoredRun]
    next_after_topic: str | None


@operation("stream.latest", "GET /streams/{stream}/latest", "streams latest")
class ReadLatest(OnStream[LatestPage], frozen=True):
    """The newest record of each topic that matches, in order of topic."""

    pattern: Pattern | None = None
    after_topic: Topic | None = None
