"""Two clients and a station, with a faulty relay between them, on QUIC and on TCP."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from time import monotonic

from broker import Limits, Node, StationError, connect
from chaos.host import Host
from chaos.outcome import ENGINES, Outcome, Plan
from chaos.relay import Relay, Weather
from chaos.workload import Workload, audit

PATHS = (*product(ENGINES, repeat=2), ("tcp", "qh3"))
"""What the client dials with, and the engine of the station."""
SECONDS = 12
HANDSHAKES = 25
_AT_ONCE = 26
_PATIENCE = 90

Script = Callable[[Relay, float], Awaitable[None]]
"""Changes the weather while the clients work. Its second argument scales time."""


async def _steady(_: Relay, scale: float) -> None:
    await asyncio.sleep(SECONDS * scale)


async def _outage(seconds: float, relay: Relay, scale: float) -> None:
    await asyncio.sleep(3 * scale)
    relay.weather = Weather(loss=1)
    await asyncio.sleep(seconds * scale)
    relay.weather = Weather()
    await asyncio.sleep(5 * scale)


async def _moves(relay: Relay, scale: float) -> None:
    for _ in range(8):
        await asyncio.sleep(5 * scale)
        relay.change_address()


async def _narrows(relay: Relay, scale: float) -> None:
    await asyncio.sleep(3 * scale)
    relay.weather = Weather(largest=1200)
    await _steady(relay, scale)


@dataclass(frozen=True)
class Fault:
    weather: Weather = field(default_factory=Weather)
    script: Script = _steady
    link_holds: bool = True
    """If so, a lost link breaks a promise too. The session must hold in any case."""
    on_tcp: bool = True
    """False if the kernel hides it from TCP."""
    handshake_loss: float = 0


FAULTS = {
    "30 s outage": Fault(script=partial(_outage, 30), link_holds=False),
    "address change every 5 s": Fault(script=_moves, link_holds=False),
    "1200 B from mid-connection": Fault(script=_narrows, link_holds=False, on_tcp=False),
    "1200 B from the start": Fault(Weather(largest=1200), on_tcp=False),
    "750 ms delay": Fault(Weather(delay=0.75)),
    "30% handshake loss": Fault(handshake_loss=0.3),
    "2% loss": Fault(Weather(loss=0.02)),
    "reordering": Fault(Weather(reordering=0.25), on_tcp=False),
    "duplication": Fault(Weather(duplication=0.25), on_tcp=False),
    "corruption": Fault(Weather(corruption=0.05)),
    "2 s outage": Fault(script=partial(_outage, 2)),
}


async def run(plan: Plan) -> list[Outcome]:
    """A smaller size shortens the script, and the heartbeat with it."""
    scale, usual = min(plan.size, 1), Limits()
    limits = {
        "heartbeat_seconds": usual.heartbeat_seconds * scale,
        "silence_seconds": usual.silence_seconds * scale,
    }
    outcomes = {name: Outcome(name) for name in FAULTS}
    slots = asyncio.Semaphore(_AT_ONCE)

    async def trial(name: str, client: str, station: str) -> None:
        found = Outcome(f"{name}, {client} to {station}")
        if not plan.wants(found.case) or (client == "tcp" and not FAULTS[name].on_tcp):
            return
        async with slots:
            try:
                await _try(plan, found, FAULTS[name], client, hosts[station].url)
            except (StationError, TimeoutError) as error:
                found.broken.append(f"a client was left with {error!r}")
        outcomes[name].include(f"{client} to {station}", found, worst=("slowest",))

    async with AsyncExitStack() as stack:
        hosts = {each: Host(plan.new_directory(), engine=each, limits=limits) for each in ENGINES}
        for host in hosts.values():
            await stack.enter_async_context(host)
        await asyncio.gather(*(trial(name, *path) for name, path in product(FAULTS, PATHS)))
        done = [outcome for outcome in outcomes.values() if outcome.figures]
        for host, outcome in product(hosts.values(), done[:1]):
            host.check_log(outcome)
    return done


async def _try(plan: Plan, outcome: Outcome, fault: Fault, client: str, url: str) -> None:
    chance, journals = plan.chance(outcome.case), plan.new_directory()
    way = {"transport": "tcp"} if client == "tcp" else {"transport": "quic", "engine": client}
    place, scale = f"r{chance.getrandbits(48):x}", min(plan.size, 1)
    async with AsyncExitStack() as stack:
        relay = stack.enter_context(closing(Relay(url, chance)))

        async def dial(name: str) -> Node:
            began = monotonic()
            node = await connect(relay.url, name=f"{name}-{place}", timeout=60, **way)
            outcome.peak("slowest connect, s", round(monotonic() - began, 1))
            return node

        relay.weather = replace(fault.weather, loss=fault.handshake_loss or fault.weather.loss)
        spare = plan.count(HANDSHAKES) if fault.handshake_loss else 0
        nodes = await asyncio.gather(*map(dial, ["ada", "bob", *["spare"] * spare]))
        relay.weather = fault.weather
        await asyncio.gather(*(node.close() for node in nodes[2:]))
        loads, links = [], [(await node._connection.ready()).link for node in nodes[:2]]
        for node in nodes[:2]:
            stack.push_async_callback(node.close)
            load = Workload(node, place, node.name[:3], journals, pause=0.2)
            loads.append(await stack.enter_async_context(aclosing(load)))
        async with asyncio.timeout(_PATIENCE):
            await asyncio.gather(*(load.listen() for load in loads))
            for load in loads:
                load.send()
            await fault.script(relay, scale)
        async with asyncio.timeout(_PATIENCE):
            await asyncio.gather(*(load.hush() for load in loads))
            content = chance.randbytes(40_000)
            copy = await nodes[1].get(await nodes[0].put(content))
            outcome.require(copy == content, "an artifact changed on the way")
            await asyncio.gather(*(load.finish() for load in loads))
        async with connect(url, name=nodes[0].name) as direct:
            await audit(outcome, direct, place, journals)
        interruptions = sum(load.events.interruptions for load in loads)
        lost = sum(link.closed for link in links)
        outcome.figures |= {"faults": relay.harmed.total(), "clients that redialled": lost}
        outcome.figures["interruptions"] = interruptions
    outcome.require(not outcome.figures["messages unknown"], "a send failed")
    outcome.require(not outcome.figures["events unknown"], "some events were not accounted for")
    outcome.require(not interruptions, "a session was not resumed")
    # A shortened heartbeat may give up on a busy machine, and TLS ends a link at a flipped bit.
    excused = scale < 1 or (client == "tcp" and fault.weather.corruption)
    outcome.require(not (lost and fault.link_holds) or excused, "the link was lost")
