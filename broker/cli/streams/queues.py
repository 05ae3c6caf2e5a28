"""`station queues`: making queues, and submitting, following and scheduling their jobs."""

from typing import Annotated

from broker.cli import jsonlines, tables, terminal
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.plain import confirms, lists, shows
from broker.cli.quantities import clock, show_duration, show_size
from broker.cli.streams.streams import discarded, redriven
from broker.cli.topics import payloads
from broker.cli.topics.payloads import Form
from broker.client.queues.ticket import Ticket
from broker.client.streams.polling import call_until_answered, poll_seconds
from station_protocol.errors import NotFound
from station_protocol.json_payloads import to_json
from station_protocol.operations import queues as ops

JobId = Annotated[str, "As `queues submit` printed it."]
Key = Annotated[str | None, "Jobs of one key run in order."]
Timeout = Annotated[float | None, "Stop waiting after this long."]

_IDS = "[ID…]  Default: all."
_SETTINGS = {
    "max_bytes": "SIZE  Past it, refuse jobs. `none` lifts it.",
    "max_deliveries": "N  Tries for a job. At first 5.",
    "rate": "RATE  The most jobs to start each second. `none` lifts it.",
    "keep_results": "At first 1d.",
}
_SCHEDULES = "NAME|TOPIC|WHEN|NEXT|LAST JOB"


@lists(
    ops.ListQueues,
    "NAME|>WAITING|>RUNNING|>DONE|>DEAD|>WORKERS",
    "no queues; `station queues open` makes one",
)
def _row(info: ops.QueueInfo) -> list[object]:
    """List the queues on whose topics your key has a right."""
    counts = [info.waiting, info.running, info.done, info.dead_letters, len(info.workers)]
    return [info.name, *(["-"] * len(counts) if info.partial else counts)]


@shows(ops.DescribeQueue)
@shows(ops.UpdateQueue, **_SETTINGS)
@shows(ops.OpenQueue, **_SETTINGS)
def _info(info: ops.QueueInfo) -> None:
    if info.partial:
        tables.facts(queue=info.name, counts="not shown, as this key has only some of its topics")
        return
    longest = f", one for {show_duration(round(info.oldest_held, 1))}" * bool(info.running)
    tables.facts(
        queue=info.name,
        waiting=f"{info.waiting:,}",
        running=f"{info.running:,}{longest}",
        finished=f"{info.done:,} done, {info.failed:,} failed, {info.cancelled:,} cancelled",
        dead_letters=f"{info.dead_letters:,}",
        size=show_size(info.bytes) + (f" of {show_size(info.max_bytes)}" if info.max_bytes else ""),
        max_deliveries=info.max_deliveries,
        rate=info.rate and f"{info.rate:g} a second",
        keep_results=show_duration(info.keep_results),
        workers=", ".join(f"{each.name} ({each.label})" for each in info.workers) or "none",
    )


@command("queues submit")
async def submit(
    client: Client,
    queue: str,
    topic: str,
    payload: str | None = None,
    form: Form = "auto",
    key: Key = None,
    delay: Annotated[float | None, "Start it this late."] = None,
    idempotency_key: Annotated[str | None, "KEY  A repeat with this key adds nothing."] = None,
    wait: Annotated[bool, "Print its result instead."] = False,
    timeout: Timeout = None,
) -> None:
    """Add a job, and print its id once it is on disk."""
    async with client.connect() as node:
        value = await payloads.given(payload, form)
        ticket = await node.queue(queue).submit(
            topic, value, key=key, delay=delay, idempotency_key=idempotency_key
        )
        if wait:
            await _print_result(ticket, timeout, client.json)
        else:
            jsonlines.result(client.json, {"queue": queue, "id": ticket.id}, ticket.id)


@command("queues result")
async def result(client: Client, queue: str, id: JobId, timeout: Timeout = None) -> None:
    """Wait for a job, and print its result. It exits with 13 if it failed, 14 if cancelled."""
    async with client.connect() as node:
        await _print_result(node.queue(queue).ticket(id), timeout, client.json)


@command("queues status")
async def status(
    client: Client,
    queue: str,
    id: JobId,
    follow: Annotated[bool, "-f  Until it is finished."] = False,
) -> None:
    """Show a job's state, progress, and result or error."""
    async with client.connect() as node:
        job, version = await node.call(ops.DescribeJob(queue, id)), -1
        while follow and job.state not in ops.FINISHED:
            if job.version != version:
                _show_job(job.as_json(), client.json, brief=True)
            op = ops.DescribeJob(queue, id, version := job.version, poll_seconds(node.connection))
            job = await call_until_answered(node.connection, op)
    _show_job(job.as_json(), client.json, brief=False)


@command("queues cancel")
async def cancel(client: Client, queue: str, id: JobId) -> None:
    """Stop a job, waiting or running."""
    stopped = await client.call(ops.CancelJob(queue, id))
    words = f"cancelled {id}" if stopped else f"{id} was finished already"
    jsonlines.done(client.json, words, id=id, cancelled=stopped)


@command(
    "queues jobs",
    state="waiting, running, done, failed or cancelled.",
    limit="--count -c N  At most this many, up to 200.",
)
async def jobs(client: Client, op: ops.ListJobs) -> None:
    """List the jobs in one state. The failed ones are the dead letters."""

    def row(job: ops.JobJson) -> list[object]:
        value = {"done": job.result, "running": job.progress}.get(job.state, job.payload)
        detail = job.error or (None if value is None else payloads.words(value)[:80])
        return [job.id, clock(job.submitted_at), job.topic, job.key, job.deliveries, detail]

    found = [each.as_json() for each in (await client.call(op)).jobs]
    tables.show(
        found, client.json, "ID|SUBMITTED|TOPIC|KEY|>DELIVERIES|", row, f"no {op.state} jobs"
    )


@command("queues dead-letters")
async def dead_letters(client: Client, queue: str) -> None:
    """List the jobs that failed for good. `queues status` shows one's traceback."""
    await jobs(client, ops.ListJobs(queue, "failed", limit=ops.LISTED_JOBS))


confirms(ops.RedriveJobs, redriven, "Run dead letters again, under their old ids.", ids=_IDS)
confirms(ops.DiscardJobs, discarded, "Remove dead letters.", ids=_IDS)


@command("queues schedule")
async def schedule(
    client: Client,
    queue: str,
    name_: Annotated[str, "It replaces one of this name."],
    topic: str,
    payload: Annotated[str | None, "[PAYLOAD]  Default: none."] = None,
    form: Form = "auto",
    cron: Annotated[str | None, "LINE  Such as '0 3 * * *'."] = None,
    timezone: Annotated[str | None, "ZONE  Default: UTC."] = None,
    every: Annotated[float | None, "In place of --cron."] = None,
    key: Key = None,
) -> None:
    """Have the station submit a job at each tick."""
    value = None if payload is None else await payloads.given(payload, form)
    async with client.connect() as node:
        made = await node.queue(queue).schedule(
            name_, topic, value, cron=cron, timezone=timezone, every=every, key=key
        )
    tables.show([made], client.json, _SCHEDULES, _schedule, "")


@lists(ops.ListSchedules, _SCHEDULES, "no schedules")
def _schedule(each: ops.ScheduleInfo) -> list[object]:
    """List a queue's schedules, each with its next tick."""
    when = f"every {show_duration(each.every)}" if each.every else f"{each.cron} ({each.timezone})"
    return [each.name, each.topic, when, clock(each.next_at), each.error or each.last_job]


@command("queues unschedule")
async def unschedule(client: Client, op: ops.Unschedule) -> None:
    """Remove a schedule. The jobs that it made stay."""
    if not await client.call(op):
        raise NotFound(f"the queue {op.queue!r} has no schedule {op.name!r}")
    jsonlines.done(client.json, f"unscheduled {op.name}", unscheduled=op.name)


async def _print_result(ticket: Ticket, timeout: float | None, json: bool) -> None:
    value = await ticket.result(timeout)
    if json:
        result, encoding = to_json(value)
        jsonlines.emit({"id": ticket.id, "result": result, "encoding": encoding})
    elif value is not None:
        terminal.write(payloads.raw_line(value))


def _show_job(job: ops.JobJson, json: bool, *, brief: bool) -> None:
    values = {name: getattr(job, name) for name in ("payload", "progress", "result")}
    shown = {name: payloads.words(value) for name, value in values.items() if value is not None}
    if json:
        jsonlines.emit(job)
    elif brief:
        terminal.out(terminal.clean(f"{job.state} {job.error or shown.get('progress', '')}"))
    else:
        facts = {"id": job.id, "state": job.state, "topic": job.topic, "key": job.key}
        times = {
            "submitted": clock(job.submitted_at),
            "finished": job.finished_at and clock(job.finished_at),
        }
        tables.facts(**facts, **times, deliveries=job.deliveries, **shown, error=job.error or None)
        for line in job.traceback.splitlines():
            terminal.out(terminal.clean(line))
