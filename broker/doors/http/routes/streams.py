"""Streams and queues over HTTP, where payloads, progress and results are JSON."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from broker.doors.http.context import RequestContext
from broker.doors.http.route import API, route
from broker.doors.http.routes.events import Events, event, greeting, poll_seconds, resume_point
from station_protocol.errors import InvalidRequest
from station_protocol.json_payloads import Encoding, from_json, to_json
from station_protocol.operations import groups, queues
from station_protocol.operations import streams as ops
from station_protocol.participants import Origin
from station_protocol.runs import join_payloads, unpack_payloads


class StreamRecord(msgspec.Struct, omit_defaults=True):
    """A job also has `deliveries`, and a dead letter `reason` too."""

    seq: int
    topic: str
    payload: Any
    encoding: Encoding
    sender: str
    headers: dict[str, str]
    stored_at: int
    deliveries: int = 0
    reason: str = ""
    removed: bool = False
    origin: Origin | None = None


class StreamPage(msgspec.Struct):
    records: list[StreamRecord]
    next_after_seq: int
    last_seq: int
    missed: int
    epoch: str


class LatestRecords(msgspec.Struct):
    records: list[StreamRecord]
    next_after_topic: str | None


class TakenJobs(msgspec.Struct):
    jobs: list[StreamRecord]
    lease: str
    group_id: str
    missed: int


class StoredRecords(msgspec.Struct):
    seq: int
    count: int
    duplicate: bool


class Submitted(msgspec.Struct):
    id: str
    ids: list[str]
    duplicate: bool


class JobList(msgspec.Struct):
    jobs: list[queues.JobJson]
    next_after: str | None


@route(ops.Append)
async def append(
    ctx: RequestContext,
    stream: str,
    topic: str,
    payload: Any = None,
    payloads: list[Any] | None = None,
    encoding: Encoding = "json",
    headers: dict[str, str] | None = None,
    idempotency_key: str | None = None,
    delay: float | None = None,
    expect_seq: int | None = None,
) -> StoredRecords:
    """Store `payload`, or all of `payloads`, and answer once that is on disk.

    `seq` is that of the first. For bytes, give `encoding` as `utf-8` or `base64`.
    """
    run = _run_of(ctx, payload, payloads, encoding)
    batch = ops.Batch(topic, run, headers, idempotency_key, delay, expect_seq)
    answer = await _stored(ctx, ops.Append(stream, [batch]))
    return StoredRecords(answer.seq, answer.count, answer.duplicate)


@route(ops.ReadRecords, defaults={"limit": 1000})
async def read(ctx: RequestContext, op: ops.ReadRecords) -> StreamPage:
    page = await ctx.call(op)
    records = _records(page.runs)
    return StreamPage(records, page.next_after_seq, page.last_seq, page.missed, page.epoch)


@route(ops.ReadLatest)
async def latest(ctx: RequestContext, op: ops.ReadLatest) -> LatestRecords:
    page = await ctx.call(op)
    return LatestRecords(_records(page.runs), page.next_after_topic)


@route(f"GET {API}/streams/{{stream}}/events", "stream.events")
async def follow(
    ctx: RequestContext,
    stream: str,
    after_seq: int = 0,
    since: int | None = None,
    pattern: str | None = None,
    epoch: str | None = None,
) -> Events:
    """History and then live records, as Server-Sent Events.

    It starts after `Last-Event-ID`, else `after_seq`. The event `missed` says how many records
    were removed before it came to them, and `error` that the stream was refused.
    """
    start, epoch = resume_point(ctx, after_seq, epoch)
    op = ops.ReadRecords(stream, start or 0, since, pattern, epoch=epoch)
    page = await ctx.call(op)
    stamp, wait = page.epoch, poll_seconds(ctx)
    yield greeting(f"{op.after_seq}:{stamp}")
    while True:
        if page.missed:
            yield event({"missed": page.missed}, name="missed")
        for record in _records(page.runs):
            yield event(record, f"{record.seq}:{stamp}")
        page = await ctx.call(
            replace(op, after_seq=page.next_after_seq, epoch=page.epoch, wait=wait)
        )


@route(groups.Take)
async def take(ctx: RequestContext, op: groups.Take) -> TakenJobs:
    taken = await ctx.call(op)
    return TakenJobs(_records(taken.runs), taken.lease, taken.group_id, taken.missed)


@route(groups.Settle)
async def settle(
    ctx: RequestContext,
    stream: str,
    group: str,
    lease: str,
    action: groups.Action,
    seqs: list[int],
    seconds: float | None = None,
    reason: str = "",
    values: list[Any] | None = None,
) -> None:
    """Say what became of jobs that you took: `ack`, `retry`, `reject`, `extend` or `release`.

    `seconds` is the delay of a `retry`, or how long an `extend` holds them. It is a 409 if the
    lease had lost some of them, which `seqs` then lists; for the others it counts. In a queue,
    `values` are the results of an `ack`, or the progress of a `report`.
    """
    packed = [_packed(ctx, each) for each in values or ()]
    verdict = groups.Verdict(lease, action, seqs, seconds, reason, packed)
    if late := await ctx.call(groups.Settle(stream, group, [verdict])):
        raise groups.too_late(late, len(late))


@route(groups.ListDeadLetters)
async def dead_letters(ctx: RequestContext, op: groups.ListDeadLetters) -> list[StreamRecord]:
    return _records(await ctx.call(op))


@route(queues.Submit)
async def submit(
    ctx: RequestContext,
    queue: str,
    topic: str,
    payload: Any = None,
    payloads: list[Any] | None = None,
    encoding: Encoding = "json",
    key: str | None = None,
    delay: float | None = None,
    idempotency_key: str | None = None,
    headers: dict[str, str] | None = None,
) -> Submitted:
    """Add a job for `payload`, or for each of `payloads`, and answer once that is on disk.

    `id` is that of the first. Jobs with one `key` run one at a time, in order.
    """
    run = _run_of(ctx, payload, payloads, encoding)
    batch = ops.Batch(topic, run, queues.with_key(headers, key), idempotency_key, delay)
    answer = await _stored(ctx, queues.Submit(queue, [batch]))
    ids = [queues.ticket_id(answer.seq + at, answer.stored_at) for at in range(answer.count)]
    return Submitted(ids[0], ids, answer.duplicate)


@route(queues.Schedule)
async def schedule(
    ctx: RequestContext,
    queue: str,
    name: str,
    topic: str,
    payload: Any = None,
    encoding: Encoding = "json",
    cron: str | None = None,
    timezone: str | None = None,
    every: float | None = None,
    key: str | None = None,
    headers: dict[str, str] | None = None,
) -> queues.ScheduleInfo:
    """Submit a job at each tick of `cron`, in UTC or `timezone`, or `every` so many seconds."""
    value, headers = _packed(ctx, payload, encoding), queues.with_key(headers, key)
    op = queues.Schedule(queue, name, topic, value, cron, timezone, every, headers)
    return await ctx.call(op)


@route(queues.DescribeJob)
async def job(ctx: RequestContext, op: queues.DescribeJob) -> queues.JobJson:
    return (await ctx.call(op)).as_json()


@route(queues.ListJobs)
async def jobs(ctx: RequestContext, op: queues.ListJobs) -> JobList:
    page = await ctx.call(op)
    return JobList([each.as_json() for each in page.jobs], page.next_after)


@route(f"GET {API}/queues/{{queue}}/jobs/{{id}}/events", "queue.job_events")
async def follow_job(ctx: RequestContext, queue: str, id: str) -> Events:
    """A job's status, and again at each change, as Server-Sent Events. It ends as the job does.

    A browser that then connects again gets a 204, which tells it to stop.
    """
    status, version = await ctx.call(queues.DescribeJob(queue, id)), -1
    is_known = ctx.request.headers.get("last-event-id") == str(status.version)
    if is_known and status.state in queues.FINISHED:
        return
    while True:
        if status.version != version:
            yield event(status.as_json(), str(version := status.version))
        if status.state in queues.FINISHED:
            return
        status = await ctx.call(queues.DescribeJob(queue, id, version, poll_seconds(ctx)))


def _packed(ctx: RequestContext, value: Any, encoding: Encoding = "json") -> bytes:
    return queues.pack_value(from_json(value, encoding), ctx.backend.limits.payload_bytes)


def _run_of(ctx: RequestContext, one: Any, many: list[Any] | None, encoding: Encoding) -> bytes:
    if many is not None and one is not None:
        raise InvalidRequest("give payload or payloads, not both")
    values = [one] if many is None else many
    return join_payloads([msgspec.Raw(_packed(ctx, each, encoding)) for each in values])


async def _stored(ctx: RequestContext, op: ops.Append) -> ops.Appended:
    (answer,) = await ctx.call(op)
    if answer.refusal is not None:
        raise answer.refusal.error()
    return answer


def _records(runs: Iterable[ops.StoredRun]) -> list[StreamRecord]:
    return [
        StreamRecord(
            *(seq, topic, *to_json(payload), run.sender, run.headers or {}, run.stored_at),
            deliveries=run.deliveries,
            reason=run.reason,
            removed=run.removed,
            origin=run.origin,
        )
        for run in runs
        for seq, topic, payload in zip(
            run.numbers(), run.each_topic(), unpack_payloads(run.payloads), strict=True
        )
    ]
