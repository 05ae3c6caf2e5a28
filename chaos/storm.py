"""A station restarts, and all its clients redial at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from time import monotonic

from broker import Limits, Node, Subscription, connect
from chaos.host import MIB, Host
from chaos.outcome import STATIONS, Outcome, Plan
from chaos.puppet import Puppet

CLIENTS = 2000
PROMISED_SECONDS = 30
_PROCESSES = 2
_PATIENCE = 60
_TOPIC = "roll.call"


async def run(plan: Plan) -> list[Outcome]:
    return [await _run(plan, case, *STATIONS[case]) for case in filter(plan.wants, STATIONS)]


async def _run(plan: Plan, case: str, engine: str | None, transport: str) -> Outcome:
    each = plan.count(CLIENTS // _PROCESSES)
    clients = each * _PROCESSES
    outcome = Outcome(case, {"clients": clients})
    async with AsyncExitStack() as stack:
        # It is a heartbeat that tells an idle client of a kill.
        limits = {"heartbeat_seconds": Limits().heartbeat_seconds * min(plan.size * 4, 1)}
        host = Host(plan.new_directory(), engine=engine, limits=limits)
        await stack.enter_async_context(host)
        swarms = [
            Puppet("chaos.storm", url=host.url, size=each, transport=transport)
            for _ in range(_PROCESSES)
        ]
        for swarm in swarms:
            await stack.enter_async_context(swarm)
        for how in ("a kill", "a stop"):
            await asyncio.gather(*(swarm.ask("mark") for swarm in swarms))
            if how == "a stop":
                await host.ask("stop")
            await host.kill()
            await host.start()
            began = monotonic()
            back = sum(await asyncio.gather(*(swarm.ask("returned") for swarm in swarms)))
            seconds = outcome.figures[f"all back after {how}, s"] = round(monotonic() - began, 1)
            outcome.require(back == clients, f"only {back} were back after {how}")
            outcome.require(seconds <= PROMISED_SECONDS, f"it took {seconds} s after {how}")
            async with connect(host.url) as node:
                await node.publish(_TOPIC, how)
            heard = sum(await asyncio.gather(*(swarm.ask("heard", how) for swarm in swarms)))
            outcome.require(heard == clients, f"only {heard} heard the first event after {how}")
            outcome.peak("station's peak, MiB", await host.ask("peak_memory") // MIB)
        host.check_log(outcome)
    return outcome


class _Swarm:
    def __init__(self) -> None:
        self.members: dict[Node, Subscription] = {}
        self._marks: dict[Node, int] = {}

    async def mark(self) -> None:
        self._marks = {node: events.interruptions for node, events in self.members.items()}

    async def returned(self) -> int:
        """How many have lost their link since the mark, and have another."""
        deadline = monotonic() + _PATIENCE
        while True:
            back = sum(
                node.connected and events.interruptions > self._marks[node]
                for node, events in self.members.items()
            )
            if back == len(self.members) or monotonic() > deadline:
                return back
            await asyncio.sleep(0.05)

    async def heard(self, payload: str) -> int:
        deadline, heard = monotonic() + 20, 0
        for events in self.members.values():
            with suppress(TimeoutError):
                heard += (await events.get(deadline - monotonic())).payload == payload
        return heard


@asynccontextmanager
async def play(url: str, size: int) -> AsyncIterator[_Swarm]:
    swarm, slots = _Swarm(), asyncio.Semaphore(16)

    async def join() -> None:
        async with slots:
            node = await connect(url, timeout=60)
            swarm.members[node] = await node.subscribe(_TOPIC)

    await asyncio.gather(*(join() for _ in range(size)))
    yield swarm
