"""Queues: streams with one group, whose jobs have tickets. Values are in msgpack.

Workers use the calls of consumer groups, with the group `workers`.
"""

import re
from itertools import chain
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from station_protocol.arguments import check_chars, check_whole, require_str
from station_protocol.errors import InvalidRequest, NotFound, StationError
from station_protocol.framing import MALFORMED
from station_protocol.headers import check_headers
from station_protocol.json_payloads import Encoding, to_json
from station_protocol.limits import Limits
from station_protocol.operations.base import Cost, R, by, operation, whole
from station_protocol.operations.groups import KEY_HEADER, TAKE_JOBS
from station_protocol.operations.streams import (
    TOKEN_CHARS,
    Append,
    Period,
    Positive,
    StreamsOperation,
    Topic,
    WorkerInfo,
    check_count,
    check_name,
    unless_unset,
)
from station_protocol.runs import join_payloads, pack_payload, unpack_payloads

GROUP = "workers"
KEEP_RESULTS = 86_400
SCHEDULES = 4096
LISTED_JOBS = 200
SHORTEST_INTERVAL = 0.01

State = Literal["waiting", "running", "done", "failed", "cancelled"]
FINISHED = ("done", "failed", "cancelled")

_ID = re.compile(r"(\d{1,18})-[0-9a-f]{1,15}", re.ASCII)


def ticket_id(seq: int, stored_at: int) -> str:
    """With the time in it, no restored or remade queue gives an id a second meaning."""
    return f"{seq}-{stored_at:x}"


def seq_of(id: str) -> int:
    require_str(id, "a job's id")
    if not (found := _ID.fullmatch(id)):
        raise InvalidRequest(f"{id!r:.80} is no job's id; one looks like '17-1a2b3c4d5e6'")
    return int(found[1])


class QueueInfo(msgspec.Struct, frozen=True, kw_only=True):
    """`done`, `failed` and `cancelled` count since it was made. The rest is as of a group.

    With `partial`, your key has a right to only some of its topics, and is told no counts.
    """

    name: str
    max_bytes: int | None
    max_deliveries: int
    rate: float | None
    keep_results: float
    maker: str
    waiting: int = 0
    running: int = 0
    oldest_held: float = 0
    dead_letters: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0
    bytes: int = 0
    moved_at: int = 0
    workers: list[WorkerInfo] = []
    partial: bool = False


JobId = Annotated[str, by(seq_of)]
_FEW = by(lambda ids: check_count(ids, TAKE_JOBS, "jobs"))


class OnQueue(StreamsOperation[R], frozen=True):
    queue: Annotated[str, check_name]

    @property
    def stream(self) -> str:
        return self.queue


@operation("queues.list", "GET /queues", "queues list")
class ListQueues(StreamsOperation[list[QueueInfo]], frozen=True):
    """The queues on whose topics your key has any right, in order of name."""


class _Settings(OnQueue[QueueInfo], frozen=True):
    max_bytes: int | UnsetType | None = UNSET
    max_deliveries: Positive | None = None
    rate: float | UnsetType | None = UNSET
    keep_results: Period | None = None

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_whole(unless_unset(self.max_bytes), "max_bytes", 1)
        rate = unless_unset(self.rate)
        if rate is not None and not (isinstance(rate, int | float) and 1e-6 <= rate <= 1e6):
            raise InvalidRequest(
                f"rate must be from 0.000001 to 1,000,000 jobs a second, not {rate!r:.40}"
            )


@operation("queue.open", "PUT /queues/{queue}", "queues open")
class OpenQueue(_Settings, frozen=True):
    """Make a queue of the topics `NAME.>`, unless it exists with these settings."""


@operation("queue.update", "PATCH /queues/{queue}", "queues update")
class UpdateQueue(_Settings, frozen=True):
    """Change the settings that are given. Null lifts `max_bytes` or `rate`."""


@operation("queue.describe", "GET /queues/{queue}", "queues info")
class DescribeQueue(OnQueue[QueueInfo], frozen=True):
    """A queue's settings, how many jobs it has in each state, and its workers."""


@operation("queue.delete", "DELETE /queues/{queue}", "queues delete", repeatable=False)
class DeleteQueue(OnQueue[None], frozen=True):
    """Remove a queue with its jobs, results and schedules."""


@operation("queue.submit", "POST /queues/{queue}/jobs", "queues submit")
class Submit(Append, frozen=True):
    """Like `stream.append`, to a queue. Each answer has the `stored_at` for its jobs' ids."""


class JobFacts(msgspec.Struct, frozen=True):
    """What each form of a job's status holds, before its values."""

    id: str
    state: State
    topic: str
    key: str | None
    deliveries: int
    submitted_at: int
    finished_at: int | None
    error: str
    traceback: str


class JobJson(JobFacts, frozen=True):
    """A job's status within JSON. Each `encoding` says how to get the very value back."""

    payload: Any
    encoding: Encoding
    progress: Any
    progress_encoding: Encoding
    result: Any
    result_encoding: Encoding
    version: int


class JobStatus(JobFacts, frozen=True):
    """`error` and `traceback` are of its last failure. `version` changes when the rest does.

    It has its `payload` while the queue does, for a key that may read it.
    """

    payload: bytes | None
    progress: bytes | None
    result: bytes | None
    version: int = 0

    def values(self) -> list[Any]:
        """The payload, the progress and the result."""
        return [unpack_value(each) for each in (self.payload, self.progress, self.result)]

    def as_json(self) -> JobJson:
        values = chain.from_iterable(map(to_json, self.values()))
        fields: list[Any] = [*msgspec.structs.astuple(self)[:-4], *values, self.version]
        return JobJson(*fields)


class OnJob(OnQueue[R], frozen=True):
    id: JobId


@operation("queue.job", "GET /queues/{queue}/jobs/{id}", "queues status")
class DescribeJob(OnJob[JobStatus], frozen=True):
    """A job's status. It waits for up to `wait` seconds while that is `version`, and unfinished."""

    wait_field = "wait"
    version: Annotated[int, whole(-1)] | None = None
    wait: float = 0


@operation("queue.cancel", "POST /queues/{queue}/jobs/{id}/cancel", "queues cancel")
class CancelJob(OnJob[bool], frozen=True):
    """Stop a job, waiting or running. False if it was done, or had failed, already."""


class Outcome(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """With no `state`, the queue has no such job."""

    id: str
    state: State | None = None
    result: bytes | None = None
    reason: str = ""


@operation("queue.results", command="queues result")
class AwaitJobs(OnQueue[list[Outcome]], frozen=True):
    """Some of these jobs that are finished. If none is, it waits for up to `wait` seconds."""

    wait_field = "wait"
    ids: Annotated[list[str], _FEW]
    wait: float = 0


class JobPage(msgspec.Struct, frozen=True):
    """While `next_after` is set, there may be more."""

    jobs: list[JobStatus]
    next_after: str | None


@operation("queue.jobs", "GET /queues/{queue}/jobs", "queues jobs")
class ListJobs(OnQueue[JobPage], frozen=True):
    """The jobs in one state, oldest first; but done and cancelled ones by their end, latest first.

    Of the failed, it lists the dead letters.
    """

    state: State = "waiting"
    after: JobId | None = None
    limit: Annotated[int, whole(1, LISTED_JOBS)] = 50


class _OnFailed(OnQueue[int], frozen=True):
    repeatable = False
    ids: Annotated[tuple[str, ...], _FEW] | None = None

    @property
    def seqs(self) -> tuple[int, ...] | None:
        return None if self.ids is None else tuple(map(seq_of, self.ids))


@operation("queue.redrive", "POST /queues/{queue}/redrive", "queues redrive")
class RedriveJobs(_OnFailed, frozen=True):
    """Run these dead letters again, or all, under the tickets that they had. Says how many."""


@operation("queue.discard", "POST /queues/{queue}/discard", "queues discard")
class DiscardJobs(_OnFailed, frozen=True):
    """Remove these dead letters, or all, and say how many."""


class ScheduleInfo(msgspec.Struct, frozen=True, kw_only=True):
    """`last_job` is the id of its latest job. `error` says why its last tick made none."""

    name: str
    topic: str
    cron: str | None
    timezone: str | None
    every: float | None
    key: str | None
    maker: str
    next_at: int
    last_job: str | None
    error: str


class OnSchedule(OnQueue[R], frozen=True):
    name: Annotated[str, by(lambda name: check_name(name, "schedule"))]


@operation("queue.schedule", "PUT /queues/{queue}/schedules/{name}", "queues schedule")
class Schedule(OnSchedule[ScheduleInfo], frozen=True):
    """Submit a job at each tick of `cron`, in UTC or `timezone`, or `every` so many seconds.

    It replaces the schedule of that name, and keeps its next tick unless its times change.
    """

    topic: Topic
    payload: bytes
    cron: str | None = None
    timezone: str | None = None
    every: Period | None = None
    headers: dict[str, str] | None = None

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_headers(self.headers)
        for what in ("cron", "timezone"):
            check_chars(getattr(self, what) or "", what, 2 * TOKEN_CHARS, blank=True)
        if (self.cron is None) == (self.every is None) or (self.timezone and self.every):
            raise InvalidRequest("give either cron, with any timezone, or every")
        if (self.every or 1) < SHORTEST_INTERVAL:
            raise InvalidRequest(f"every must be at least {SHORTEST_INTERVAL} seconds")

    def cost(self) -> Cost:
        return Cost(None, "events", 1, len(self.payload))


@operation("queue.unschedule", "DELETE /queues/{queue}/schedules/{name}", "queues unschedule")
class Unschedule(OnSchedule[bool], frozen=True):
    """Remove a schedule, and say whether it was there. The jobs that it made stay."""


@operation("queue.schedules", "GET /queues/{queue}/schedules", "queues schedules")
class ListSchedules(OnQueue[list[ScheduleInfo]], frozen=True):
    """A queue's schedules on the topics to which your key has a right, in order of name."""


def pack_value(value: object, limit: int) -> bytes:
    return join_payloads([pack_payload(value, limit)])[1:]


def as_run(value: bytes) -> bytes:
    return join_payloads([msgspec.Raw(value)])


def unpack_value(value: bytes | None) -> Any:
    """A worker that is not this library may have sent anything, which then stays bytes."""
    try:
        return value and unpack_payloads(as_run(value))[0]
    except (StationError, *MALFORMED):
        return value


def with_key(headers: dict[str, str] | None, key: str | None) -> dict[str, str] | None:
    if key is None:
        return headers
    check_chars(key, "key", 2 * TOKEN_CHARS)
    return {**(headers or {}), KEY_HEADER: key}


def split_reason(reason: str) -> tuple[str, str]:
    """A worker's reason for a failure is the error, an empty line, and the traceback."""
    error, found, rest = reason.partition("\n\nTraceback ")
    return error, found.lstrip() + rest


def no_job(queue: str, id: str) -> NotFound:
    return NotFound(f"the queue {queue!r} has no job {id}; a finished one goes after keep_results")
