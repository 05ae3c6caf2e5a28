"""Streams over HTTP, where a record's payload is JSON."""

from collections.abc import Callable, Iterable
from dataclasses import replace as replace_route
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from broker.doors.http.context import EVENT_STREAM, RequestContext
from broker.doors.http.route import Route, operation, translated
from broker.doors.http.routes.events import event_stream, resume_point
from station_protocol.errors import InvalidRequest
from station_protocol.json_payloads import Encoding, from_json, to_json
from station_protocol.operations import groups
from station_protocol.operations import streams as ops
from station_protocol.operations.queues import pack_value
from station_protocol.participants import Origin
from station_protocol.runs import join_payloads, unpack_payloads

POLL_SECONDS = 60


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


class NewRecords(msgspec.Struct):
    stream: str
    topic: str
    payload: Any = None
    payloads: list[Any] | None = None
    encoding: Encoding = "json"
    headers: dict[str, str] | None = None
    idempotency_key: str | None = None
    delay: float | None = None
    expect_seq: int | None = None


class StoredRecords(msgspec.Struct):
    seq: int
    count: int
    duplicate: bool


class JobVerdict(msgspec.Struct):
    stream: str
    group: str
    lease: str
    action: groups.Action
    seqs: list[int]
    seconds: float | None = None
    reason: str = ""
    values: list[Any] | None = None


class FollowStream(msgspec.Struct):
    stream: str
    after_seq: int = 0
    since: int | None = None
    pattern: str | None = None
    epoch: str | None = None


def packed(
    ctx: RequestContext, values: list[Any], encoding: Encoding = "json"
) -> list[msgspec.Raw]:
    most = ctx.backend.limits.payload_bytes
    return [msgspec.Raw(pack_value(from_json(each, encoding), most)) for each in values]


async def append(ctx: RequestContext, new: NewRecords) -> None:
    """Store `payload`, or all of `payloads`, and answer once that is on disk.

    `seq` is that of the first. For bytes, give `encoding` as `utf-8` or `base64`.
    """
    if new.payloads is not None and new.payload is not None:
        raise InvalidRequest("give payload or payloads, not both")
    values = [new.payload] if new.payloads is None else new.payloads
    payloads = join_payloads(packed(ctx, values, new.encoding))
    options = (new.headers, new.idempotency_key, new.delay, new.expect_seq)
    (answer,) = await ctx.call(ops.Append(new.stream, [ops.Batch(new.topic, payloads, *options)]))
    if answer.refusal is not None:
        raise answer.refusal.error()
    await ctx.reply(StoredRecords(answer.seq, answer.count, answer.duplicate))


async def settle(ctx: RequestContext, given: JobVerdict) -> None:
    """Say what became of jobs that you took: `ack`, `retry`, `reject`, `extend` or `release`.

    `seconds` is the delay of a `retry`, or how long an `extend` holds them. It is a 409 if the
    lease had lost some of them, which `seqs` then lists; for the others it counts. In a queue,
    `values` are the results of an `ack`, or the progress of a `report`.
    """
    verdict = groups.Verdict(given.lease, given.action, given.seqs, given.seconds, given.reason)
    verdict.values = [bytes(each) for each in packed(ctx, given.values or [])]
    if late := await ctx.call(groups.Settle(given.stream, given.group, [verdict])):
        raise groups.too_late(late, len(late))
    await ctx.reply(None)


async def follow(ctx: RequestContext, start: FollowStream) -> None:
    """History and then live records, as Server-Sent Events.

    It starts after `Last-Event-ID`, else `after_seq`. The event `missed` says how many records
    were removed before it came to them, and `error` that the stream was refused.
    """
    after_seq, epoch = resume_point(ctx, start.after_seq, start.epoch)
    op = ops.ReadRecords(start.stream, after_seq or 0, start.since, start.pattern, epoch=epoch)
    page = await ctx.call(op)  # Reading first lets a refusal have its own status.
    stamp, wait = page.epoch.encode(), min(POLL_SECONDS, ctx.backend.limits.wait_seconds)

    async def relay(page: ops.RecordPage) -> NoReturn:
        while True:
            if page.missed:
                await ctx.write(b'event: missed\ndata: {"missed":%d}\n\n' % page.missed)
            for record in _records(page.runs):
                data = msgspec.json.encode(record)
                await ctx.write(b"id: %d:%b\ndata: %b\n\n" % (record.seq, stamp, data))
            after = page.next_after_seq
            page = await ctx.call(replace(op, after_seq=after, epoch=page.epoch, wait=wait))

    await ctx.begin(EVENT_STREAM)
    await ctx.write(b"retry: 1000\nid: %d:%b\n\n" % (op.after_seq, stamp))
    await ctx.kept_alive(relay(page))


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


def _page(page: ops.RecordPage) -> StreamPage:
    records = _records(page.runs)
    return StreamPage(records, page.next_after_seq, page.last_seq, page.missed, page.epoch)


def _latest(page: ops.LatestPage) -> LatestRecords:
    return LatestRecords(_records(page.runs), page.next_after_topic)


def _taken(taken: groups.Taken) -> TakenJobs:
    return TakenJobs(_records(taken.runs), taken.lease, taken.group_id, taken.missed)


def with_json(declared: Any, as_json: Callable[[Any], object], **options: Any) -> Route:
    """The route of an operation whose result holds msgpack, which `as_json` opens."""

    async def perform(ctx: RequestContext, op: Any) -> object:
        return as_json(await ctx.call(op))

    route = operation(declared, perform=perform, **options)
    return replace_route(route, result=as_json.__annotations__["return"])


ROUTES = [
    translated(ops.Append, append, NewRecords, result=StoredRecords),
    translated(groups.Settle, settle, JobVerdict),
    with_json(ops.ReadRecords, _page, defaults={"limit": 1000}),
    with_json(ops.ReadLatest, _latest),
    with_json(groups.Take, _taken),
    with_json(groups.ListDeadLetters, _records),
    event_stream("/streams/{stream}/events", follow, FollowStream, "stream.events"),
]
