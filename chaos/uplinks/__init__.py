"""Three levels of stations under faults, simulated and as real processes; and uplinks at scale."""

import asyncio

from chaos.outcome import Outcome, Plan
from chaos.uplinks import namespaces, scale, simulated

WORLDS = 20


async def run(plan: Plan) -> list[Outcome]:
    outcomes = []
    if worlds := list(filter(plan.wants, (f"world {n:02}" for n in range(plan.count(WORLDS))))):
        outcomes.append(together := Outcome("in memory"))
        for world in worlds:
            found = await asyncio.to_thread(simulated.simulate, plan, world)
            together.include(world, found, worst=())
    for case, play in {
        "network namespaces": namespaces.play,
        "many leaves": scale.many_leaves,
        "a long backlog": scale.long_backlog,
    }.items():
        if plan.wants(case):
            outcomes.append(outcome := Outcome(case))
            await play(plan, outcome)
    return outcomes
