"""Queues over HTTP, where payloads, progress and results are JSON."""

from typing import Any

import msgspec

from broker.doors.http.context import EVENT_STREAM, RequestContext
from broker.doors.http.route import translated
from broker.doors.http.routes.events import event_stream
from broker.doors.http.routes.streams import POLL_SECONDS, packed, with_json
from station_protocol.errors import InvalidRequest
from station_protocol.json_payloads import Encoding
from station_protocol.operations import queues as ops
from station_protocol.operations.streams import Batch
from station_protocol.runs import join_payloads


class NewJobs(msgspec.Struct):
    queue: str
    topic: str
    payload: Any = None
    payloads: list[Any] | None = None
    encoding: Encoding = "json"
    key: str | None = None
    delay: float | None = None
    idempotency_key: str | None = None
    headers: dict[str, str] | None = None


class Submitted(msgspec.Struct):
    id: str
    ids: list[str]
    duplicate: bool


class NewSchedule(msgspec.Struct):
    queue: str
    name: str
    topic: str
    payload: Any = None
    encoding: Encoding = "json"
    cron: str | None = None
    timezone: str | None = None
    every: float | None = None
    key: str | None = None
    headers: dict[str, str] | None = None


class FollowJob(msgspec.Struct):
    queue: str
    id: str


class JobList(msgspec.Struct):
    jobs: list[ops.JobJson]
    next_after: str | None


async def submit(ctx: RequestContext, new: NewJobs) -> None:
    """Add a job for `payload`, or for each of `payloads`, and answer once that is on disk.

    `id` is that of the first. Jobs with one `key` run one at a time, in order.
    """
    if new.payloads is not None and new.payload is not None:
        raise InvalidRequest("give payload or payloads, not both")
    values = packed(ctx, [new.payload] if new.payloads is None else new.payloads, new.encoding)
    options = (ops.with_key(new.headers, new.key), new.idempotency_key, new.delay)
    (answer,) = await ctx.call(
        ops.Submit(new.queue, [Batch(new.topic, join_payloads(values), *options)])
    )
    if answer.refusal is not None:
        raise answer.refusal.error()
    ids = [ops.ticket_id(answer.seq + at, answer.stored_at) for at in range(answer.count)]
    await ctx.reply(Submitted(ids[0], ids, answer.duplicate))


async def schedule(ctx: RequestContext, new: NewSchedule) -> None:
    """Submit a job at each tick of `cron`, in UTC or `timezone`, or `every` so many seconds."""
    (payload,), headers = (
        packed(ctx, [new.payload], new.encoding),
        ops.with_key(new.headers, new.key),
    )
    times = (new.cron, new.timezone, new.every)
    await ctx.reply(
        await ctx.call(
            ops.Schedule(new.queue, new.name, new.topic, bytes(payload), *times, headers)
        )
    )


async def follow(ctx: RequestContext, job: FollowJob) -> None:
    """A job's status, and again at each change, as Server-Sent Events. It ends as the job does.

    A browser that then connects again gets a 204, which tells it to stop.
    """
    status = await ctx.call(ops.DescribeJob(job.queue, job.id))
    wait = min(POLL_SECONDS, ctx.backend.limits.wait_seconds)

    async def relay(status: ops.JobStatus, version: int) -> None:
        while True:
            if status.version != version:
                data, version = msgspec.json.encode(status.as_json()), status.version
                await ctx.write(b"id: %d\ndata: %b\n\n" % (version, data))
            if status.state in ops.FINISHED:
                return
            status = await ctx.call(ops.DescribeJob(job.queue, job.id, version, wait))

    if status.state in ops.FINISHED and ctx.request.headers.get("last-event-id") == str(
        status.version
    ):
        await ctx.reply(None)
    else:
        await ctx.begin(EVENT_STREAM)
        await ctx.kept_alive(relay(status, -1))
        await ctx.write(b"", last=True)


def _listed(page: ops.JobPage) -> JobList:
    return JobList([each.as_json() for each in page.jobs], page.next_after)


ROUTES = [
    translated(ops.Submit, submit, NewJobs, result=Submitted),
    translated(ops.Schedule, schedule, NewSchedule, result=ops.ScheduleInfo),
    with_json(ops.DescribeJob, ops.JobStatus.as_json),
    with_json(ops.ListJobs, _listed),
    event_stream("/queues/{queue}/jobs/{id}/events", follow, FollowJob, "queue.job_events"),
]
