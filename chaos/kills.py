"""SIGKILL and SIGSTOP for stations and clients under load, alone and in a mesh of three."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from broker import connect
from chaos.host import Host
from chaos.outcome import TRANSPORTS, Outcome, Plan
from chaos.puppet import Puppet
from chaos.worker import PLACE
from chaos.workload import audit
from station_protocol.urls import parse_url
from tests.servers import Nats, Postgres, Server

FAULTS = 100
LIMITS = {"heartbeat_seconds": 0.5, "silence_seconds": 2}
_PAUSES = (0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 3)
"""The last one outlasts a link."""
_SHAKY_MESH = "mesh, and its servers too"


class Client(Puppet):
    def __init__(self, module: str, url: str, transport: str, directory: Path) -> None:
        options = {"url": url, "name": f"on-{transport}", "directory": str(directory)}
        super().__init__(module, transport=transport, **options)
        self._lives = 0

    async def start(self) -> None:
        self._lives += 1
        self.options["life"] = self._lives
        await super().start()


async def run(plan: Plan) -> list[Outcome]:
    cases = {"alone": 1, "mesh of three": 3, _SHAKY_MESH: 3}
    return await asyncio.gather(
        *(_run(plan, case, size) for case, size in cases.items() if plan.wants(case))
    )


async def stations(
    stack: AsyncExitStack, plan: Plan, size: int, limits: dict[str, float]
) -> tuple[list[Host], tuple[Postgres, Nats] | tuple[()]]:
    """One on SQLite, or a mesh with its servers."""
    shared, servers = {}, ()
    if size > 1:
        postgres = stack.enter_context(await asyncio.to_thread(Postgres))
        nats = stack.enter_context(Nats())
        shared, servers = (
            {"store": postgres.new_database(), "backplane": nats.url},
            (postgres, nats),
        )
    hosts = [Host(plan.new_directory(), limits=limits, **shared) for _ in range(size)]
    return [await stack.enter_async_context(host) for host in hosts], servers


async def _run(plan: Plan, case: str, size: int) -> Outcome:
    outcome, journals = Outcome(case), plan.new_directory()
    async with AsyncExitStack() as stack:
        hosts, servers = await stations(stack, plan, size, LIMITS)
        url = url_of_all(hosts)
        clients = [Client("chaos.worker", url, each, journals) for each in TRANSPORTS]
        for client in clients:
            await stack.enter_async_context(client)
        async with asyncio.TaskGroup() as faults:
            striking = faults.create_task(strike(plan, outcome, hosts, clients))
            if case == _SHAKY_MESH:
                await _shake(plan, outcome, *servers, until=striking)
        for step in ("hush", "finish"):
            await asyncio.gather(*(client.ask(step) for client in clients))
        async with connect(url, name="on-quic") as node:
            await audit(outcome, node, PLACE, journals)
        for host in hosts:
            host.check_log(outcome)
    return outcome


def url_of_all(hosts: list[Host]) -> str:
    urls = [parse_url(host.url) for host in hosts]
    addresses = tuple(url.addresses[0] for url in urls)
    return replace(urls[0], addresses=addresses, pins=tuple(url.pins[0] for url in urls)).reveal()


async def strike(plan: Plan, outcome: Outcome, hosts: list[Host], clients: list[Client]) -> None:
    """Faults overlap, but each process suffers one at a time."""
    chance = plan.chance(outcome.case)
    latest: dict[Puppet, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as faults:
        for number in range(plan.count(FAULTS)):
            victim: Puppet = chance.choice(clients) if number % 2 else chance.choice(hosts)
            kills = number % 4 < 2
            if victim in latest:
                await latest[victim]
            await asyncio.sleep(chance.uniform(0, 0.6))
            fault = _kill(victim) if kills else _pause(victim, chance.choice(_PAUSES))
            latest[victim] = faults.create_task(fault)
            who = "client" if number % 2 else "station"
            outcome.add(f"{who} {'kills' if kills else 'pauses'}", 1)


async def _shake(
    plan: Plan, outcome: Outcome, postgres: Postgres, nats: Nats, until: asyncio.Task[None]
) -> None:
    """PostgreSQL is only paused, because no station starts while it is down."""
    chance = plan.chance("servers")
    for fault in cycle(("NATS kills", "NATS pauses", "PostgreSQL pauses")):
        seconds = chance.choice(_PAUSES)
        if fault == "NATS kills":
            await asyncio.to_thread(nats.kill)
            await asyncio.sleep(seconds)
            await asyncio.to_thread(nats.start)
        else:
            await _pause(nats if fault == "NATS pauses" else postgres, seconds)
        outcome.add(fault, 1)
        if (await asyncio.wait([until], timeout=chance.uniform(1, 5)))[0]:
            return


async def _kill(victim: Puppet) -> None:
    await victim.kill()
    await victim.start()


async def _pause(victim: Puppet | Server, seconds: float) -> None:
    victim.freeze()
    await asyncio.sleep(seconds)
    victim.thaw()
