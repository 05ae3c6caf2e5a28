"""`station streams`: working through a group's jobs, and its dead letters."""

import asyncio
import math
from contextlib import suppress
from time import monotonic
from typing import Annotated

from broker.cli import pipes, terminal
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.plain import confirms
from broker.cli.programs import failure_of, program_of, running
from broker.cli.quantities import counted
from broker.cli.topics import payloads
from broker.cli.topics.payloads import record_line
from broker.client.streams.consumer import Consumer, Job
from broker.client.tasks import until_first
from station_protocol.errors import Conflict, Unavailable, Unreachable
from station_protocol.operations.groups import DiscardDeadLetters, Redrive, too_late

REJECT_STATUS = 65
"""EX_DATAERR: the input was wrong, so trying again is no use."""
_PREFETCH = 256
_LOOK_SECONDS = 0.2
_SEQS = "[SEQ…]  Default: all."


@command("streams consume")
async def consume(
    client: Client,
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
    raw: bool = False,
) -> None:
    """Work through a group's jobs: print and acknowledge each, or run a program for it."""
    payloads.check_one_format(client.json, raw)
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
                    await _print(jobs, client.json, raw)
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


async def _print(jobs: list[Job], json: bool, raw: bool) -> None:
    """A job is done once stdout has taken it."""
    printer = pipes.Printer()
    await printer.run(printer.print(b"".join(record_line(job, json, raw) for job in jobs)))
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
