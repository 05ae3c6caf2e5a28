"""One client floods, never reads or never authenticates, beside one that behaves."""

import asyncio
from contextlib import AsyncExitStack
from math import inf
from time import monotonic

from broker import Node, connect
from chaos import abuser
from chaos.bystander import watching
from chaos.host import MIB, Host
from chaos.outcome import TRANSPORTS, Outcome, Plan
from chaos.puppet import Puppet

SECONDS = 2
SLOWEST_SECONDS = 3
MOST_GROWTH = 256 * MIB
MEMORY = 128 * MIB
"""The station's budget for waiting events."""

WAYS = dict.fromkeys(abuser.WAYS, TRANSPORTS) | {
    abuser.EMPTY_RECORDS: ("tcp", "local"),
    abuser.IDLE_STRANGERS: TRANSPORTS,
    abuser.HOARDING_STRANGERS: ("quic",),
    abuser.HALF_HANDSHAKES: ("tcp",),
}
_WORST = ("median", "slowest", "station grew")


async def run(plan: Plan) -> list[Outcome]:
    outcomes = [Outcome(way) for way in WAYS]
    for outcome in outcomes:
        for transport in WAYS[outcome.case]:
            if plan.wants(f"{outcome.case}, on {transport}"):
                trial = await endure(plan, outcome.case, transport)
                outcome.include(transport, trial, worst=_WORST)
    return [outcome for outcome in outcomes if outcome.figures]


async def endure(plan: Plan, way: str, transport: str, *, timed: bool = True) -> Outcome:
    outcome = Outcome(way)
    # Of the two engines, only aioquic makes room for the bytes that a gap stands for.
    engine = "aioquic" if way == abuser.HOARDING_STRANGERS else None
    async with AsyncExitStack() as stack:
        host = Host(plan.new_directory(), engine=engine, memory=MEMORY)
        await stack.enter_async_context(host)
        node = await stack.enter_async_context(connect(host.url, timeout=1, transport="local"))
        artifact = await _furnish(node, way)
        before = (await host.ask("vitals"))["memory"]
        culprit = Puppet("chaos.abuser", url=host.url, artifact=artifact, transport=transport)
        slowest = SLOWEST_SECONDS if timed else inf
        async with culprit, watching(host.url, transport, outcome, slowest):
            await culprit.ask("begin", way, min(plan.size, 1))
            end = monotonic() + SECONDS * plan.size
            while monotonic() < end or not await culprit.ask("connections"):
                await node.publish("bulk", bytes(MIB if "acknowledges" in way else 0))
                await asyncio.sleep(0.01)
            outcome.figures["its connections"] = await culprit.ask("connections")
        growth = max(await host.ask("peak_memory") - before, 0)
        outcome.figures["station grew, MiB"] = growth // MIB
        outcome.require(growth <= MOST_GROWTH, f"the station grew by {growth // MIB} MiB")
        host.check_log(outcome)
    return outcome


async def _furnish(node: Node, way: str) -> str:
    """Store what is worth asking for, and return an artifact's id."""
    await node.open_room("flood")
    room = await node.open_room(abuser.ROOM)
    if "pages" in way:
        await asyncio.gather(*(room.say("x" * 16_000) for _ in range(70)))
    return await node.put(bytes(40 * MIB if "downloads" in way else 1))
