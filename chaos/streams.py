"""Streams under SIGKILL and SIGSTOP for stations and workers, alone and in a mesh of three."""

import asyncio
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from time import monotonic

from broker import Stream, connect
from chaos.fsync_order import trace
from chaos.journal import Notes, read_journals
from chaos.kills import LIMITS, Client, stations, strike, url_of_all
from chaos.outcome import TRANSPORTS, Outcome, Plan
from chaos.stream_worker import GROUP, STREAM, is_poison

SHARE_OF_FAULTS = 0.5
"""Of as many as the scenario `kills` has."""
_DRAIN_SECONDS = 90
_FSYNC = "the ack follows the fsync"


async def run(plan: Plan) -> list[Outcome]:
    plan = replace(plan, size=plan.size * SHARE_OF_FAULTS)
    cases = {"alone": 1, "mesh of three": 3}
    outcomes = await asyncio.gather(
        *(_run(plan, case, size) for case, size in cases.items() if plan.wants(case))
    )
    return outcomes + ([await trace(plan, _FSYNC)] if plan.wants(_FSYNC) else [])


async def _run(plan: Plan, case: str, size: int) -> Outcome:
    outcome, journals = Outcome(case), plan.new_directory()
    async with AsyncExitStack() as stack:
        hosts, _ = await stations(stack, plan, size, LIMITS)
        url = url_of_all(hosts)
        async with connect(url) as node:
            await node.open_stream(STREAM)
        clients = [Client("chaos.stream_worker", url, each, journals) for each in TRANSPORTS]
        for client in clients:
            await stack.enter_async_context(client)
        await strike(plan, outcome, hosts, clients)
        await asyncio.gather(*(client.ask("hush") for client in clients))
        async with connect(url) as node:
            await _drain(outcome, node.stream(STREAM))
            await asyncio.gather(*(client.ask("finish") for client in clients))
            await _audit(outcome, node.stream(STREAM), journals)
        for host in hosts:
            host.check_log(outcome)
    return outcome


async def _drain(outcome: Outcome, stream: Stream) -> None:
    deadline = monotonic() + _DRAIN_SECONDS
    while (lags := [group.lag for group in (await stream.info()).groups]) != [0]:
        if monotonic() > deadline:
            outcome.require(False, f"the group never finished: its lag stayed at {lags}")
            return
        await asyncio.sleep(0.2)


async def _audit(outcome: Outcome, stream: Stream, directory: Path) -> None:
    log = {record.seq: record.payload async for record in stream.records(follow=False)}
    dead = {letter.seq for letter in await stream.dead_letters(GROUP)}
    for name, count in judge(log, dead, list(read_journals(directory).values())).items():
        outcome.add(name, count)
        outcome.require(not (count and name in _FAULTS), f"{name}: {count:,}")
    outcome.require(outcome.figures["acks flushed"], "no job was done, so nothing was tested")


_FAULTS = ("lost", "doubled", "gaps", "misread", "undone", "came after its ack")


def judge(log: dict[int, str], dead: set[int], journals: list[Notes]) -> dict[str, int]:
    """Set what the clients were told against what the stream holds in the end."""

    def notes(kind: str) -> list[list]:
        return [fields for journal in journals for fields in journal.get(kind, ())]

    stored, present = notes("stored"), set(log.values())
    deliveries = defaultdict(list)
    for seq, *delivery in notes("got"):
        deliveries[seq].append(delivery)
    done = {seq for (seq,) in notes("done")}
    return {
        "appends acked": len(stored),
        "lost": sum(
            log.get(seq) != value if seq else value not in present for seq, value in stored
        ),
        "doubled": sum(count - 1 for count in Counter(log.values()).values()),
        "gaps": max(log, default=0) - len(log),
        "misread": sum(_misread(log, journal.get("read", [])) for journal in journals),
        "redelivered": sum(len(each) > 1 for each in deliveries.values()),
        "dead letters": len(dead),
        "undone": sum(seq not in dead and (is_poison(log[seq]) or seq not in done) for seq in log),
        "acks flushed": len(flushed := notes("flushed")),
        # A delivery is its number and its time. A kill can come before a number has been stored.
        "came after its ack": sum(
            seq in dead or max(deliveries[seq]) > delivery for seq, *delivery in flushed
        ),
    }


def _misread(log: dict[int, str], read: list[list]) -> int:
    start = read[0][0] if read else 0
    return sum([seq, log.get(seq)] != got for seq, got in enumerate(read, start))
