"""`station streams`: making, filling and reading streams, and working through a group's jobs."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta
from time import monotonic
from typing import Annotated

from broker.cli import jsonlines, pipes, tables, terminal
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.plain import confirms, lists, shows
from broker.cli.programs import failure_of, program_of, running
from broker.cli.quantities import counted, show_duration, show_size
from broker.cli.topics import payloads
from broker.cli.topics.payloads import Form, PayloadClient, record_line
from broker.client.streams.consumer import Consumer, Job
from broker.client.streams.stream import Stream
from broker.client.tasks import until_first
from station_protocol.errors import Conflict, InvalidRequest, StationError, Unavailable, Unreachable
from station_protocol.operations import streams as ops
from station_protocol.operations.groups import DeleteGroup, DiscardDeadLetters, Redrive, too_late
from station_protocol.operations.streams import GroupInfo, StreamInfo
from station_protocol.uplinks import StreamUplink

_LINES_AT_ONCE = 512

REJECT_STATUS = 65
"""EX_DATAERR: the input was wrong, so trying again is no use."""
_PREFETCH = 256
_LOOK_SECONDS = 0.2
_SEQS = "[SEQ…]  Default: all."


@lists(
    ops.ListStreams,
    "NAME|TOPICS|>RECORDS|>SIZE|>LAST SEQ|LAG",
    "no streams; `station streams open` makes one",
)
def _row(info: StreamInfo) -> list[object]:
    """List the streams on whose topics your key has a right."""
    lag = ", ".join(f"{group.name} {group.lag:,}" for group in info.groups)
    counts = ("-", "-") if info.partial else (info.records, show_size(info.bytes))
    return [info.name, " ".join(info.patterns), *counts, info.last_seq, lag]


@shows(ops.DescribeStream)
@shows(
    ops.UpdateStream,
    patterns="[PATTERN…]  All its topics from now on.",
    max_age="Or `none`.",
    max_bytes="SIZE  Or `none`.",
    forward="--forward/--no-forward  Also store it over the uplink.",
)
@shows(
    ops.OpenStream,
    patterns="[PATTERN…]  Its topics. Quote them. Default: `STREAM.>`.",
    max_age="Remove older records.",
    max_bytes="SIZE  Past it, remove the oldest.",
    keep_last="Keep only the newest record of each topic.",
    forward="Also store it over the uplink.",
    mirror="Copy the stream of that name above.",
)
def _info(info: StreamInfo) -> None:
    def row(group: GroupInfo) -> list[object]:
        oldest = show_duration(round(group.oldest_held, 1)) if group.held else None
        counts = (group.lag, group.held, oldest, group.dead_letters, group.missed)
        return [group.name, group.pattern, len(group.workers), *counts]

    tables.facts(
        stream=info.name,
        topics=" ".join(info.patterns),
        keeps="the newest record of each topic" if info.keep_last else None,
        max_age=info.max_age and show_duration(info.max_age),
        max_bytes=info.max_bytes and show_size(info.max_bytes),
        records=None if info.partial else f"{info.records:,} ({show_size(info.bytes)})",
        uplink=info.uplink and _crossing(info.uplink),
        seq=f"{info.first_seq:,} to {info.last_seq:,}" if info.records else None,
    )
    if info.groups:
        terminal.out()
        headings = "GROUP|TOPICS|>WORKERS|>LAG|>HELD|>OLDEST|>DEAD|>MISSED"
        tables.draw(tables.table(headings, map(row, info.groups)))


def _crossing(uplink: StreamUplink) -> str:
    counts = f"{uplink.mode}, lag {uplink.lag:,}, missed {uplink.missed:,}"
    return f"{counts}; {uplink.error}" if uplink.error else counts


@command("streams append")
async def append(
    client: Client,
    stream: str,
    topic: str,
    payload: str | None = None,
    lines: Annotated[bool, "-l  Each line of stdin is a record, as it comes."] = False,
    form: Form = "auto",
    key: Annotated[str | None, "A repeat with this key stores nothing."] = None,
    delay: Annotated[float | None, "Groups get it this late."] = None,
    expect_seq: Annotated[int | None, "SEQ  Only if this is the topic's last; 0: none."] = None,
) -> None:
    """Store a record, and print its seq once it is on disk."""
    if lines and (payload not in (None, "-") or key is not None or expect_seq is not None):
        raise InvalidRequest("--lines reads stdin; leave out the payload, --key and --expect-seq")
    async with client.connect() as node:
        handle = node.stream(stream)
        if lines:
            await _append_lines(handle, topic, payloads.lines(form), delay, client.json)
            return
        value = await payloads.given(payload, form)
        seq = await handle.append(
            topic, value, idempotency_key=key, delay=delay, expect_seq=expect_seq
        )
    jsonlines.result(client.json, {"stream": stream, "topic": topic, "seq": seq}, seq)


@command("streams tail")
async def tail(
    client: PayloadClient,
    stream: str,
    pattern: str | None = None,
    after: Annotated[int, "SEQ  Start after this seq."] = 0,
    since: Annotated[float | None, "Start this long ago."] = None,
    follow: Annotated[bool, "Go on with live records."] = True,
    count: int | None = None,
    timeout: float | None = None,
) -> None:
    """Print a stream's records, one a line: its history, then live."""
    ago = None if since is None else timedelta(seconds=min(since, 1e10))
    async with client.connect() as node:
        records = node.stream(stream).records(after, pattern, since=ago, follow=follow)
        await pipes.follow(records, client.line, count, timeout)


@command("streams latest")
async def latest(client: PayloadClient, stream: str, pattern: str | None = None) -> None:
    """Print the newest record of each topic."""
    async with client.connect() as node:
        found = await node.stream(stream).latest(pattern)
    terminal.write(b"".join(map(client.line, found)))


@command("streams purge", before_seq="--before SEQ  Keep from this seq on.")
async def purge(client: Client, op: ops.Purge) -> None:
    """Remove a stream's records, and free their space."""
    removed = await client.call(op)
    words = f"removed {counted(removed, 'record')} from {op.stream}"
    jsonlines.done(client.json, words, stream=op.stream, removed=removed)


@command("streams delete")
async def delete(
    client: Client, stream: str, group: Annotated[str | None, "-g NAME  Only this group."] = None
) -> None:
    """Remove a stream with its records and groups, or one group."""
    await client.call(ops.DeleteStream(stream) if group is None else DeleteGroup(stream, group))
    what = stream if group is None else f"the group {group} of {stream}"
    jsonlines.done(client.json, f"deleted {what}", stream=stream, group=group)


async def _append_lines(
    stream: Stream, topic: str, values: AsyncIterator[object], delay: float | None, json: bool
) -> None:
    """Lines are stored in order, and the first that fails ends it."""
    waiting: asyncio.Queue[object] = asyncio.Queue(_LINES_AT_ONCE)
    stored = last_seq = 0

    async def read() -> None:
        try:
            async for value in values:
                await waiting.put(value)
        except StationError:
            await waiting.join()
            raise
        await waiting.join()

    async def store() -> None:
        nonlocal stored, last_seq
        while True:
            batch = [await waiting.get(), *(waiting.get_nowait() for _ in range(waiting.qsize()))]
            last_seq = (await stream.append_many(topic, batch, delay=delay))[-1]
            stored += len(batch)
            for _ in batch:
                waiting.task_done()

    try:
        await until_first(store(), read())
    except StationError as error:
        stored += error.details.get("stored", 0)
        before = f" (the first {counted(stored, 'record')} had been stored)" * bool(stored)
        raise type(error)(error.message + before) from None
    words = f"appended {counted(stored, 'record')} to {stream.name}"
    jsonlines.done(json, words, stream=stream.name, topic=topic, appended=stored, last_seq=last_seq)


@command("streams consume")
async def consume(
    client: PayloadClient,
    stream: str,
    group: str,
    command: Annotated[
        str | None,
        "PROGRAM  Run it for each job, with the payload on stdin, and STATION_TOPIC, STATION_SEQ "
        f"and STATION_DELIVERIES. Status 0 acks, {REJECT_STATUS} rejects, and others retry.",
    ] = None,
    pattern: str | None = None,
    ack_wait: Annotated[float | None, "How soon a silent worker's job goes to another."] = None,
    max_deliveries: Annotated[int | None, "N  Set the group's: then it is a dead letter."] = None,
    retry_delay: Annotated[float | None, "After a failure. Default: 1s, and doubling."] = None,
    count: int | None = None,
    timeout: float | None = None,
) -> None:
    """Work through a group's jobs: print and acknowledge each, or run a program for it."""
    program = None if command is None else program_of(command)
    deadline = None if timeout is None else monotonic() + timeout
    async with client.connect() as node:
        consumer = node.stream(stream).consume(
            group,
            ack_wait=ack_wait,
            max_deliveries=max_deliveries,
            prefetch=1 if program else _PREFETCH,
            pattern=pattern,
        )
        left = count or math.inf
        while left and (jobs := await _next(consumer, int(min(left, _PREFETCH)), deadline)):
            left -= len(jobs)
            try:
                if program is None:
                    await _print(jobs, client)
                else:
                    await _work(program, jobs[0], ack_wait, retry_delay)
                await node.flush()
            except (Conflict, Unavailable, Unreachable) as error:  # The node goes on sending.
                await pipes.warn(error.message)
                for job in jobs:
                    await job.retry(0, error.message)


@command("streams dead-letters")
async def dead_letters(client: Client, stream: str, group: str, count: int | None = None) -> None:
    """Print the jobs that a group gave up on, and why."""
    async with client.connect() as node:
        letters = await node.stream(stream).dead_letters(group, limit=count)
    for each in letters:
        line = record_line(each, client.json, deliveries=each.deliveries, reason=each.reason)
        terminal.write(line)
    if not (letters or client.json):
        terminal.note("no dead letters")


def redriven(_: object, count: int) -> tuple[str, dict[str, object]]:
    return f"redrove {counted(count, 'dead letter')}", {"redriven": count}


def discarded(_: object, count: int) -> tuple[str, dict[str, object]]:
    return f"discarded {counted(count, 'dead letter')}", {"discarded": count}


confirms(Redrive, redriven, "Give a group its dead letters again, as new jobs.", seqs=_SEQS)
confirms(DiscardDeadLetters, discarded, "Take dead letters off a group's list.", seqs=_SEQS)


async def _next(consumer: Consumer, limit: int, deadline: float | None) -> list[Job]:
    left = None if deadline is None else deadline - monotonic()
    try:
        return await consumer.get_many(limit, left) if left is None or left > 0 else []
    except TimeoutError:
        return []


async def _print(jobs: list[Job], client: PayloadClient) -> None:
    """A job is done once stdout has taken it."""
    printer = pipes.Printer()
    await printer.run(printer.print(b"".join(map(client.line, jobs))))
    for job in jobs:
        await job.ack()


async def _work(program: list[str], job: Job, ack_wait: float | None, delay: float | None) -> None:
    """It holds the job for as long as the program runs. Cancelling, or losing the job, ends it."""
    env = {
        "STATION_TOPIC": job.topic,
        "STATION_SEQ": str(job.seq),
        "STATION_DELIVERIES": str(job.deliveries),
    }
    async with running(program, payloads.exact(job.payload), env) as process:
        await until_first(process.wait(), _hold(job, ack_wait))
    if (status := process.returncode or 0) == 0:
        await job.ack()
        return
    reason = failure_of(status)
    await (job.reject(reason) if status == REJECT_STATUS else job.retry(delay, reason))
    await pipes.warn(f"job {job.seq}, delivery {job.deliveries}: {reason}")


async def _hold(job: Job, ack_wait: float | None) -> None:
    """Until it is lost."""
    while not job.cancelled:
        await asyncio.sleep(ack_wait / 3 if ack_wait else _LOOK_SECONDS)
        if ack_wait:
            with suppress(Unavailable, Unreachable):
                await job.extend()
    raise too_late([job.seq], 1)
