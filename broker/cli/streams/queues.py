"""`station queues`: making queues, and submitting, following and scheduling their jobs."""

from typing import Annotated

import typer

from broker.cli import jsonlines, options, quantities, tables, terminal
from broker.cli.client import Client
from broker.cli.command import Group
from broker.cli.quantities import clock, counted, show_duration, show_size
from broker.cli.streams.log import limit
from broker.cli.topics import payloads
from broker.cli.topics.payloads import Form
from broker.client.queues.ticket import Ticket
from broker.client.streams.polling import call_until_answered, poll_seconds
from station_protocol.errors import InvalidRequest, NotFound
from station_protocol.json_payloads import to_json
from station_protocol.operations import queues as ops

QueueName = Annotated[str, typer.Argument(metavar="QUEUE", help="A queue's name.")]
JobId = Annotated[str, typer.Argument(metavar="ID", help="As `queues submit` printed it.")]
JobIds = Annotated[list[str] | None, typer.Argument(metavar="ID…", help="Default: all.")]
Topic = Annotated[str, typer.Argument(metavar="TOPIC", help="Such as images.resize.")]
Key = Annotated[str | None, typer.Option(metavar="KEY", help="Jobs of one key run in order.")]
Timeout = Annotated[float | None, options.seconds("--timeout", "Stop waiting after this long.")]
MaxBytes = Annotated[str | None, typer.Option(metavar="SIZE", help="Past it, refuse jobs.")]
Deliveries = Annotated[int | None, typer.Option(metavar="N", help="Tries for a job. At first 5.")]
Rate = Annotated[str | None, typer.Option(metavar="N", help="The most jobs to start each second.")]
KeepResults = Annotated[float | None, options.seconds("--keep-results", "At first 1d.")]


async def list_(client: Client) -> None:
    """List the queues on whose topics your key has a right."""

    def row(info: ops.QueueInfo) -> list[object]:
        counts = [info.waiting, info.running, info.done, info.dead_letters, len(info.workers)]
        return [info.name, *(["-"] * len(counts) if info.partial else counts)]

    headings, none = (
        "NAME|>WAITING|>RUNNING|>DONE|>DEAD|>WORKERS",
        "no queues; `station queues open` makes one",
    )
    tables.show(await client.call(ops.ListQueues()), client.json, headings, row, none)


async def open_(
    client: Client,
    queue: QueueName,
    max_bytes: MaxBytes = None,
    max_deliveries: Deliveries = None,
    rate: Rate = None,
    keep_results: KeepResults = None,
) -> None:
    """Make a queue of the topics `QUEUE.>`, unless it exists with these settings."""
    settings = (
        limit(max_bytes, quantities.size),
        max_deliveries,
        limit(rate, _number),
        keep_results,
    )
    _show(await client.call(ops.OpenQueue(queue, *settings)), client.json)


async def update(
    client: Client,
    queue: QueueName,
    max_bytes: MaxBytes = None,
    max_deliveries: Deliveries = None,
    rate: Rate = None,
    keep_results: KeepResults = None,
) -> None:
    """Change the settings that are named. `none` lifts --max-bytes or --rate."""
    settings = (
        limit(max_bytes, quantities.size),
        max_deliveries,
        limit(rate, _number),
        keep_results,
    )
    _show(await client.call(ops.UpdateQueue(queue, *settings)), client.json)


async def info(client: Client, queue: QueueName) -> None:
    """Show a queue's settings, its jobs by state, and its workers."""
    _show(await client.call(ops.DescribeQueue(queue)), client.json)


async def submit(
    client: Client,
    queue: QueueName,
    topic: Topic,
    payload: Annotated[
        str | None, typer.Argument(metavar="PAYLOAD", help="Default: stdin.")
    ] = None,
    form: payloads.As = Form.auto,
    key: Key = None,
    delay: Annotated[float | None, options.seconds("--delay", "Start it this late.")] = None,
    idempotency_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="A repeat with this key adds nothing.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Print its result instead.")] = False,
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
        elif client.json:
            jsonlines.emit({"queue": queue, "id": ticket.id})
        else:
            terminal.out(ticket.id)


async def result(client: Client, queue: QueueName, id: JobId, timeout: Timeout = None) -> None:
    """Wait for a job, and print its result. It exits with 13 if it failed, 14 if cancelled."""
    async with client.connect() as node:
        await _print_result(node.queue(queue).ticket(id), timeout, client.json)


async def status(
    client: Client,
    queue: QueueName,
    id: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until it is finished.")] = False,
) -> None:
    """Show a job's state, progress, and result or error."""
    async with client.connect() as node:
        job, version = await node.call(ops.DescribeJob(queue, id)), -1
        while True:
            if job.version != version:
                _show_job(
                    job.as_json(), client.json, brief=follow and job.state not in ops.FINISHED
                )
            if not follow or job.state in ops.FINISHED:
                return
            op = ops.DescribeJob(queue, id, version := job.version, poll_seconds(node.connection))
            job = await call_until_answered(node.connection, op)


async def cancel(client: Client, queue: QueueName, id: JobId) -> None:
    """Stop a job, waiting or running."""
    stopped = await client.call(ops.CancelJob(queue, id))
    words = f"cancelled {id}" if stopped else f"{id} was finished already"
    jsonlines.done(client.json, words, id=id, cancelled=stopped)


async def jobs(
    client: Client,
    queue: QueueName,
    state: Annotated[
        str, typer.Option(metavar="STATE", help="waiting, running, done, failed or cancelled.")
    ] = "waiting",
    limit: Annotated[int, options.count("At most this many, up to 200.")] = 50,
) -> None:
    """List the jobs in one state. The failed ones are the dead letters."""

    def row(job: ops.JobJson) -> list[object]:
        value = {"done": job.result, "running": job.progress}.get(job.state, job.payload)
        detail = job.error or (None if value is None else payloads.words(value)[:80])
        return [job.id, clock(job.submitted_at), job.topic, job.key, job.deliveries, detail]

    page = await client.call(ops.ListJobs(queue, state, None, limit))  # type: ignore[arg-type]
    found, headings = [each.as_json() for each in page.jobs], "ID|SUBMITTED|TOPIC|KEY|>DELIVERIES|"
    tables.show(found, client.json, headings, row, f"no {state} jobs")


async def dead_letters(client: Client, queue: QueueName) -> None:
    """List the jobs that failed for good. `queues status` shows one's traceback."""
    await jobs(client, queue, "failed", ops.LISTED_JOBS)


async def redrive(client: Client, queue: QueueName, ids: JobIds = None) -> None:
    """Run dead letters again, under the ids that they had."""
    done = await client.call(ops.RedriveJobs(queue, tuple(ids) if ids else None))
    jsonlines.done(client.json, f"redrove {counted(done, 'dead letter')}", redriven=done)


async def discard(client: Client, queue: QueueName, ids: JobIds = None) -> None:
    """Remove dead letters."""
    done = await client.call(ops.DiscardJobs(queue, tuple(ids) if ids else None))
    jsonlines.done(client.json, f"discarded {counted(done, 'dead letter')}", discarded=done)


async def schedule(
    client: Client,
    queue: QueueName,
    name_: Annotated[str, typer.Argument(metavar="NAME", help="It replaces one of this name.")],
    topic: Topic,
    payload: Annotated[str | None, typer.Argument(metavar="PAYLOAD", help="Default: none.")] = None,
    form: payloads.As = Form.auto,
    cron: Annotated[str | None, typer.Option(metavar="LINE", help="Such as '0 3 * * *'.")] = None,
    timezone: Annotated[str | None, typer.Option(metavar="ZONE", help="Default: UTC.")] = None,
    every: Annotated[float | None, options.seconds("--every", "In place of --cron.")] = None,
    key: Key = None,
) -> None:
    """Have the station submit a job at each tick."""
    value = None if payload is None else await payloads.given(payload, form)
    async with client.connect() as node:
        made = await node.queue(queue).schedule(
            name_, topic, value, cron=cron, timezone=timezone, every=every, key=key
        )
    _show_schedules([made], client.json)


async def schedules(client: Client, queue: QueueName) -> None:
    """List a queue's schedules, each with its next tick."""
    _show_schedules(await client.call(ops.ListSchedules(queue)), client.json)


async def unschedule(
    client: Client, queue: QueueName, name_: Annotated[str, typer.Argument(metavar="NAME")]
) -> None:
    """Remove a schedule. The jobs that it made stay."""
    if not await client.call(ops.Unschedule(queue, name_)):
        raise NotFound(f"the queue {queue!r} has no schedule {name_!r}")
    jsonlines.done(client.json, f"unscheduled {name_}", unscheduled=name_)


_COMMANDS = (
    *(list_, open_, update, info, submit, result, status, cancel, jobs, dead_letters, redrive),
    *(discard, schedule, schedules, unschedule),
)
queues = Group(
    "Background jobs, with results and schedules.",
    {each.__name__.strip("_").replace("_", "-"): each for each in _COMMANDS},
)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InvalidRequest(f"--rate takes a number of jobs a second, not {text!r}") from None


async def _print_result(ticket: Ticket, timeout: float | None, json: bool) -> None:
    value = await ticket.result(timeout)
    if json:
        jsonlines.emit(
            {"id": ticket.id} | dict(zip(("result", "encoding"), to_json(value), strict=True))
        )
    elif value is not None:
        terminal.write(payloads.raw_line(value))


def _show(info: ops.QueueInfo, json: bool) -> None:
    if json:
        jsonlines.emit(info)
        return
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


def _show_schedules(found: list[ops.ScheduleInfo], json: bool) -> None:
    def row(each: ops.ScheduleInfo) -> list[object]:
        when = (
            f"every {show_duration(each.every)}" if each.every else f"{each.cron} ({each.timezone})"
        )
        return [each.name, each.topic, when, clock(each.next_at), each.error or each.last_job]

    tables.show(found, json, "NAME|TOPIC|WHEN|NEXT|LAST JOB", row, "no schedules")
