"""Churn for a long time. Between rounds, a station and its clients must hold what they held."""

import asyncio

from chaos.disk import SHORTEST_SECONDS, level_off
from chaos.host import MIB, Host
from chaos.outcome import Outcome, Plan
from chaos.puppet import Puppet

SECONDS = 20 * 60
FEWEST_ROUNDS, ROUNDS = 2, 20
MEMORY_SLACK = 8 * MIB
OBJECT_SLACK = 10_000
"""The station's cache of rosters fills and empties by about 8,000."""

_LIMITS = {"heartbeat_seconds": 0.5, "silence_seconds": 3, "resume_seconds": 1}


async def run(plan: Plan) -> list[Outcome]:
    seconds = SECONDS * plan.size
    if plan.cases == ("disk",):
        return [await level_off(plan, seconds)]
    if seconds < SHORTEST_SECONDS:
        return await _churn(plan)
    churned, disk = await asyncio.gather(_churn(plan), level_off(plan, seconds))
    return [*churned, disk]


async def _churn(plan: Plan) -> list[Outcome]:
    rounds = max(FEWEST_ROUNDS, min(ROUNDS, plan.count(SECONDS) // 10))
    station, clients = Outcome("station"), Outcome("clients")
    samples: dict[str, list[dict[str, int]]] = {"station": [], "clients": []}
    async with (
        Host(plan.new_directory(), limits=_LIMITS) as host,
        Puppet("chaos.churn", url=host.url, seed=plan.seed) as churn,
    ):
        idle = await host.ask("vitals")
        for _ in range(rounds):
            visits = await churn.ask("churn", SECONDS * plan.size / rounds)
            left = await host.settled(idle)
            station.require(not left, f"after {visits} visits it was left with {left}")
            samples["station"].append(await host.ask("vitals"))
            samples["clients"].append(await churn.ask("vitals"))
            memory = {who: each[-1]["memory"] // MIB for who, each in samples.items()}
            print(f"soak: {visits} visits; MiB: {memory}", flush=True)
        host.check_log(station)
    for outcome in (station, clients):
        outcome.figures |= {"minutes": round(SECONDS * plan.size / 60, 1), "visits": visits}
        judge(outcome, samples[outcome.case])
    return [station, clients]


def judge(outcome: Outcome, samples: list[dict[str, int]]) -> None:
    """The first quarter fills caches. What is held at its end is the level to stay at."""
    warm, last = samples[(len(samples) - 1) // 4], samples[-1]
    slack = {"memory": MEMORY_SLACK, "objects": OBJECT_SLACK, "tasks": 0, "descriptors": 0}
    for what, allowed in slack.items():
        name, unit = ("memory, MiB", MIB) if what == "memory" else (what, 1)
        outcome.figures[f"{name} warm"] = warm[what] // unit
        outcome.figures[f"{name} at end"] = last[what] // unit
        rise = [each[what] // unit for each in samples]
        outcome.require(last[what] <= warm[what] + allowed, f"{name} rose: {rise}")
