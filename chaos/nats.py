"""One client abuses the NATS port, beside a native client and a NATS client that behave."""

import asyncio
from contextlib import AsyncExitStack, closing
from math import inf
from time import monotonic

from broker import connect
from broker.client.home import local_url
from chaos import nats_abuser
from chaos.abuse import MEMORY, MOST_GROWTH, SLOWEST_SECONDS
from chaos.bystander import watching
from chaos.host import MIB, Host
from chaos.outcome import Outcome, Plan
from chaos.puppet import Puppet
from station_protocol.operations.admin import CreateKey, RevokeKey
from station_protocol.urls import parse_url
from tests.doors.nats.clients import Wire
from tests.servers import free_port

SECONDS = 2
STRANGERS = 1200

WAYS = (*nats_abuser.WAYS, nats_abuser.STRANGERS)


async def run(plan: Plan) -> list[Outcome]:
    return [await endure(plan, way) for way in WAYS if plan.wants(way)]


async def endure(plan: Plan, way: str, *, timed: bool = True) -> Outcome:
    outcome, address = Outcome(way), f"127.0.0.1:{free_port()}"
    slowest = SLOWEST_SECONDS if timed else inf
    async with AsyncExitStack() as stack:
        directory = plan.new_directory()
        host = await stack.enter_async_context(Host(directory, nats=address, memory=MEMORY))
        owner_url = local_url(directory / "data", "owner").reveal()
        owner = await stack.enter_async_context(connect(owner_url))
        guarded = await owner.subscribe("guarded")
        rights = {"publish": ("abuse.>",)} if way == nats_abuser.FORBIDDEN else {}
        key = await owner._connection.call(CreateKey("culprit", **rights))
        idle = await host.ask("vitals")
        culprit = Puppet("chaos.nats_abuser", url=f"nats://{key.secret}@{address}")
        async with culprit, watching(host.url, "quic", outcome, slowest):
            await culprit.ask("begin", way, plan.count(STRANGERS))
            end = monotonic() + SECONDS * plan.size
            while monotonic() < end or not await culprit.ask("connections"):
                took = await _visit(f"nats://{parse_url(host.url).key}@{address}")
                outcome.peak("slowest NATS visit, ms", round(1000 * took))
                outcome.require(took <= slowest, f"a bystander's visit took {took:.1f} s")
                await asyncio.sleep(0.1)
            outcome.figures["its connections"] = await culprit.ask("connections")
            if way == nats_abuser.FORBIDDEN:
                await owner._connection.call(RevokeKey("culprit"))
                thrown_out = await culprit.ask("is_thrown_out")
                outcome.require(thrown_out, "a revoked key kept its connection")
        growth = max(await host.ask("peak_memory") - idle["memory"], 0)
        outcome.figures["station grew, MiB"] = growth // MIB
        outcome.require(growth <= MOST_GROWTH, f"the station grew by {growth // MIB} MiB")
        await owner.flush()
        outcome.require(not guarded.pending, "an event got past its key's rights")
        extra = await host.settled(idle)
        outcome.require(not extra, f"the station still holds {extra}")
        host.check_log(outcome)
    return outcome


async def _visit(url: str) -> float:
    """How long it takes to connect, log in and hear an echo."""
    began = monotonic()
    with closing(await Wire.open(url)) as wire:
        heard = await wire.say(wire.connect() + b"SUB visit 1\r\nPUB visit 2\r\nhi\r\n")
    assert heard == b"MSG visit 1 2\r\nhi\r\n", heard
    return monotonic() - began
